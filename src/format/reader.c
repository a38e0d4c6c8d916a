/*
 * reader.c
 *		A record's key or value to parsed values: framing, encoding, format and Connect's envelope.
 *
 * A reader takes off one layer after another.  For example, a JSON value may be a registry's
 * five-byte schema id, then a byte-order mark, then {"schema": ..., "payload": {"id": 1}}.  The
 * caller gets the object {"id": 1}, in UTF-8, with the schema's logical types on its fields.
 *
 * Call reader_open() for a record, and then reader_next() until it returns NULL.  A reader knows
 * nothing of SQL types: decoder.c and table/change.c convert the values that it returns.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "format/framing.h"
#include "format/json/json.h"
#include "format/reader.h"
#include "format/registry_client.h"

#define ENCODING_HINT "If the producer does not write UTF-8, set \"encoding\" in format_options."

Reader *
reader_create(const FormatOptions *options, RecordField field, Format format, const Fields *fields)
{
	Reader *reader = palloc0(sizeof(Reader));

	reader->source.options = options;
	reader->source.field = field;
	reader->source.document.allocator = convert_allocator();
	reader->format = format;
	reader->connect.parent = CurrentMemoryContext;
	if (format == FORMAT_CSV)
		reader->lines = lines_create(options, field, fields);
	writer_schema_init(&reader->schema, options, field, format);
	reader->protobuf.allocator = convert_allocator();
	reader->protobuf.refuses_unknown =
		field == RECORD_VALUE && options->unknown_fields != UNKNOWN_FIELDS_IGNORE;
	if (options->documents && field == RECORD_VALUE &&
		(format == FORMAT_JSON || options_needs_schema(format)))
	{
		reader->cache = options->documents;
		reader->cache->readers++;
		(void) value_grow(&reader->source.document);
	}
	return reader;
}

static Span
skip(Span text, int count)
{
	return (Span){text.bytes + count, text.size - count};
}

static bool
starts_with(Span text, const char *prefix)
{
	return text.size >= (int) strlen(prefix) && memcmp(text.bytes, prefix, strlen(prefix)) == 0;
}

/*
 * Reports a parser's failure.  The error names the field at which the parser stopped, unless the
 * document was already complete and the fault lies in what follows it.
 */
static _Noreturn void
refuse_document(Source *source, const char *format, const char *hint)
{
	Document *document = &source->document;

	if (document->over_limit)
		convert_refuse_limit(document);
	if (document->count > 0 && document->values->span == 0)
		source->current = &document->values[document->count - 1];
	ereport(
		ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
		errmsg("invalid %s at byte %zu: %s", format, document->error_offset + 1, document->error),
		hint ? errhint("%s", hint) : 0);
}

/* Converts text with a byte-order mark, as Excel's "Unicode text" and PowerShell write it. */
static Span
from_utf16(Span text)
{
	const uint8 *bytes = (const uint8 *) text.bytes;
	int high = bytes[0] == 0xFF;
	char *result = palloc((Size) text.size * 2);
	char *out = result;
	pg_wchar first = 0;
	bool valid = text.size % 2 == 0;

	for (int i = 2; valid && i < text.size; i += 2)
	{
		pg_wchar code = bytes[i + high] << 8 | bytes[i + 1 - high];

		valid = (first != 0) == is_utf16_surrogate_second(code);
		if (first)
			code = surrogate_pair_to_codepoint(first, code);
		first = is_utf16_surrogate_first(code) ? code : 0;
		if (!first)
			out += pg_utf_mblen(unicode_to_utf8(code, (unsigned char *) out));
	}
	if (!valid || first)
		ereport(ERROR, errcode(ERRCODE_CHARACTER_NOT_IN_REPERTOIRE),
				errmsg("the text starts as UTF-16 does, but is not valid UTF-16"));
	return (Span){result, (int) (out - result)};
}

static Span
to_utf8(const FormatOptions *options, Span text)
{
	const char *converted;

	if (options->encoding == PG_UTF8)
		return text;
	converted = (char *) pg_do_encoding_conversion((unsigned char *) text.bytes, text.size,
												   options->encoding, PG_UTF8);
	return converted == text.bytes ? text : (Span){converted, (int) strlen(converted)};
}

/* Returns the text in UTF-8.  A byte-order mark overrides the option "encoding". */
static Span
document_text(const FormatOptions *options, Span text)
{
	if (starts_with(text, "\xEF\xBB\xBF"))
		return skip(text, 3);
	if (starts_with(text, "\xFF\xFE") || starts_with(text, "\xFE\xFF"))
		return from_utf16(text);
	return to_utf8(options, text);
}

static const char *
json_hint(const Document *document, Span text)
{
	if (strstr(document->error, "UTF-8"))
		return ENCODING_HINT;
	if (strstr(document->error, "more follows"))
		return "Send one JSON value a record, or check the stream's format. Only a target that "
			   "does "
			   "not take the whole value reads several objects from one record.";
	if (text.size == 0)
		return "Zero bytes are not a tombstone, which has a null value.";
	return document->error_offset == 0 ? "Check the stream's format." : NULL;
}

/*
 * Parses the JSON value that the text starts with.  If another object follows, and that is allowed,
 * shortens `text` to the first value and leaves the others in reader->rest.
 */
static bool
parse_first(Reader *reader, Span *text)
{
	Document *document = &reader->source.document;
	int end;

	reader->rest.size = 0;
	if (json_parse(document, text->bytes, text->size))
		return true;
	end = (int) document->error_offset;
	document->error_offset += text->bytes - reader->start;

	/* An object has a span once it is closed, so the parser's only complaint is what follows. */
	if (!reader->takes_several || document->over_limit || document->values->kind != VALUE_OBJECT ||
		document->values->span == 0 || text->bytes[end] != '{')
		return false;
	reader->rest = skip(*text, end);
	text->size = end;
	return true;
}

/* Takes Connect's schema and payload off the value that was just parsed from `text`. */
static void
unwrap(Reader *reader, Span text)
{
	Source *source = &reader->source;
	Envelope envelope = source->options->envelope;

	if (envelope != ENVELOPE_NONE && envelope_unwrap(&reader->connect, source, text))
		return;
	if (envelope == ENVELOPE_CONNECT && source->field == RECORD_VALUE)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("the value is not an object of just \"schema\" and \"payload\""),
				errhint("If the converter has schemas.enable=false, set envelope => 'none'."));
	reader->json = text;
}

/*
 * Whether a number after a registry's id was written as JSON.  It could be Avro, in which 24 is the
 * byte "0".  A key is JSON because key_format says so, unless the registry knows better.
 */
static bool
is_json_number(const Source *source, const SchemaId *id)
{
	if (source->field != RECORD_KEY)
		return false;

	/* Every byte of an Avro integer but the last is outside ASCII. */
	return source->document.values->size > 1 || !registry_client_is_named(source->options) ||
		   registry_has_json_schema(source->options, id);
}

static void
read_json(Reader *reader, const Record *record, Span bytes)
{
	Source *source = &reader->source;
	SchemaId id;
	int framing = framing_find_schema_id(record, source->field, bytes, &id);
	Span text = document_text(source->options, skip(bytes, Max(framing, 0)));
	bool parsed;

	if (source->options->envelope != ENVELOPE_NONE &&
		envelope_parse_known(&reader->connect, source, text))
		return;
	reader->start = text.bytes;
	if (!(parsed = parse_first(reader, &text)))
		framing_refuse_foreign(source, bytes);

	if (framing >= 0 &&
		(parsed ? source->document.values->kind == VALUE_NUMBER && !is_json_number(source, &id)
				: !starts_with(text, "{\"")))
	{
		const char *setting = source->field == RECORD_KEY ? "key_format" : "format";
		bool may_be_number = bytes.size == sizeof(int64);

		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("the bytes carry a schema registry's id, and hold no JSON document"),
				errhint("If schema %s is an Avro schema, set %s => 'avro'; if it is a Protobuf "
						"schema, 'protobuf'.%s",
						registry_id_text(&id), setting,
						may_be_number
							? " If the bytes are from Kafka's LongSerializer, set it to 'long'."
							: ""));
	}
	if (!parsed)
	{
		const char *binary = bytes.size > 0 && memchr(bytes.bytes, '\0', Min(bytes.size, 8))
								 ? framing_binary_hint(source->field, bytes)
								 : NULL;

		refuse_document(source, "JSON", binary ? binary : json_hint(&source->document, text));
	}
	unwrap(reader, text);
}

/*
 * A producer that hands JSON text to a serializer sends it as a string: "{\"id\": 1}".  So do
 * Connect's sources that read text.  Under "parse_json", what the string holds takes its place.
 */
static void
parse_whole_string(Reader *reader)
{
	Source *source = &reader->source;
	const Value *root = source->document.values;
	Span text;

	if (source->field != RECORD_VALUE || root->kind != VALUE_STRING ||
		options_for_column(source->options, NULL).parse_json != true)
		return;
	text = convert_trim(root->bytes, (int) root->size);
	if (!starts_with(text, "{") && !starts_with(text, "["))
		return;

	/* The string may lie in the document's scratch space, which the parser reuses. */
	text.bytes = memcpy(palloc(text.size), text.bytes, text.size);
	if (!json_parse(&source->document, text.bytes, text.size))
		refuse_document(source, "JSON in the string", NULL);
	reader->json = text;
}

static void
read_next_json(Reader *reader)
{
	Span text = reader->rest;

	reader->json.size = 0;
	if (!parse_first(reader, &text))
		refuse_document(&reader->source, "JSON", json_hint(&reader->source.document, text));
	unwrap(reader, text);
	parse_whole_string(reader);
}

static void
read_avro(Reader *reader, const Record *record, Span bytes)
{
	WriterSchema *schema = &reader->schema;
	Document *document = &reader->source.document;

	bytes = writer_schema_find_avro(schema, &reader->source, record, bytes);
	if (!(schema->is_given ? avro_parse : avro_parse_framed)(document, schema->avro, bytes.bytes,
															 bytes.size))
		refuse_document(&reader->source, "Avro",
						writer_schema_hint(schema, &reader->source, record));
}

static void
read_protobuf(Reader *reader, const Record *record, Span bytes)
{
	WriterSchema *schema = &reader->schema;
	Source *source = &reader->source;

	bytes = writer_schema_find_protobuf(schema, source, record, bytes);
	if (protobuf_parse(&reader->protobuf, &source->document, schema->message, bytes.bytes,
					   bytes.size))
		return;
	if (reader->protobuf.unknown_number == 0)
		refuse_document(source, "Protobuf", writer_schema_hint(schema, source, record));
	source->current = &source->document.values[source->document.count - 1];
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("the schema has no field with the number %u", reader->protobuf.unknown_number),
			errhint("Use the producer's schema, or set \"unknown_fields\": \"ignore\" in "
					"format_options."));
}

/* Refuses bytes that are not text, or that hold a NUL which must not be stripped. */
static _Noreturn void
refuse_text(const Reader *reader, Span bytes, bool is_utf8)
{
	const char *binary = framing_binary_hint(reader->source.field, bytes);
	const char *other = "Take binary data as bytea. " ENCODING_HINT;

	framing_refuse_foreign(&reader->source, bytes);
	if (is_utf8 && reader->refuses_nul)
		other = "The option \"nul\" does not apply to a key that finds a row or holds a number.";
	else if (is_utf8)
		other = "For text, set \"nul\": \"strip\" in format_options to remove it.";
	ereport(
		ERROR,
		errcode(is_utf8 ? ERRCODE_UNTRANSLATABLE_CHARACTER : ERRCODE_CHARACTER_NOT_IN_REPERTOIRE),
		is_utf8
			? errmsg("\"%s\" holds the NUL character", convert_printable(bytes.bytes, bytes.size))
			: errmsg("\"%s\" is not valid UTF-8", convert_printable(bytes.bytes, bytes.size)),
		binary ? errhint("%s %s", binary, other) : errhint("%s", other));
}

/* Makes the whole text one value without a type, as a CSV cell is. */
static void
read_text(Reader *reader, Span bytes)
{
	const FormatOptions *options = reader->source.options;
	Document *document = &reader->source.document;
	Span text = to_utf8(options, bytes);
	Value *value;

	value_reset(document);
	if (!value_check_text(document, text.bytes, text.size))
		refuse_text(reader, bytes, false);

	if (document->has_nul)
		framing_refuse_foreign(&reader->source, bytes);

	/* A NUL at the start is a sign of binary data, so stripping it must not be the only advice. */
	if (document->has_nul &&
		(reader->refuses_nul || (text.bytes[0] == '\0' && !options->strip_nul)))
		refuse_text(reader, bytes, true);
	value = value_append(document, NULL, 0);
	value->kind = VALUE_CELL;
	value->bytes = text.bytes;
	value->size = text.size;
}

/* Reads what Kafka's LongSerializer, IntegerSerializer or DoubleSerializer writes. */
static void
read_number(Reader *reader, Span bytes)
{
	Document *document = &reader->source.document;
	int size = reader->format == FORMAT_INTEGER ? sizeof(int32) : sizeof(int64);
	uint64 bits = 0;
	Value *value;

	if (bytes.size != size)
	{
		const char *hint = framing_binary_hint(reader->source.field, bytes);

		ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
				errmsg("format '%s' takes %d bytes, not %d", options_format_name(reader->format),
					   size, bytes.size),
				errhint("%s", hint ? hint : "A number that is written in digits needs 'text'."));
	}
	for (int i = 0; i < size; i++)
		bits = bits << 8 | (uint8) bytes.bytes[i];

	value_reset(document);
	value = value_append(document, NULL, 0);
	value->kind = reader->format == FORMAT_DOUBLE ? VALUE_DOUBLE : VALUE_INTEGER;
	if (reader->format == FORMAT_DOUBLE)
		memcpy(&value->real, &bits, sizeof(bits));
	else
		value->integer = reader->format == FORMAT_INTEGER ? (int32) bits : (int64) bits;
}

static void
parse(Reader *reader, const Record *record, Span bytes)
{
	SchemaId id;

	reader->json.size = 0;
	switch (reader->format)
	{
		case FORMAT_JSON:
			read_json(reader, record, bytes);
			parse_whole_string(reader);
			break;
		case FORMAT_CSV:
			framing_refuse_foreign(&reader->source, bytes);
			lines_open(reader->lines, document_text(reader->source.options, bytes));
			break;
		case FORMAT_AVRO:
			read_avro(reader, record, bytes);
			parse_whole_string(reader);
			break;
		case FORMAT_PROTOBUF:
			read_protobuf(reader, record, bytes);
			parse_whole_string(reader);
			break;
		case FORMAT_TEXT:
			if (reader->may_be_framed && registry_read_id(bytes.bytes, bytes.size, &id) > 0)
				read_json(reader, record, bytes);
			else
				read_text(reader, bytes);
			break;
		case FORMAT_LONG:
		case FORMAT_INTEGER:
		case FORMAT_DOUBLE:
			read_number(reader, bytes);
			break;
	}
}

/*
 * Whatever the values point to, other than the record, must last for the batch.  So the parser gets
 * new scratch space, in the cache's memory.  After an error the reader must not be used again.
 */
static void
parse_into_cache(Reader *reader, const Record *record, Span bytes, CachedDocument *entry)
{
	Document *document = &reader->source.document;
	Document own = *document;
	MemoryContext caller = MemoryContextSwitchTo(reader->cache->context);
	Size size;

	document->allocator = convert_allocator();
	document->scratch = NULL;
	document->scratch_capacity = 0;
	parse(reader, record, bytes);
	document->allocator = own.allocator;
	document->scratch = own.scratch;
	document->scratch_capacity = own.scratch_capacity;

	/* An entry holds one value, so a record with several is not shared. */
	size = document->count * sizeof(Value);
	if (reader->rest.size == 0)
		*entry = (CachedDocument){record, memcpy(palloc(size), document->values, size),
								  document->count, document->has_nul, reader->json};
	MemoryContextSwitchTo(caller);
}

static void
copy_from_cache(Reader *reader, const CachedDocument *entry)
{
	Document *document = &reader->source.document;

	value_reset(document);
	while (document->capacity < entry->count)
		(void) value_grow(document);
	memcpy(document->values, entry->values, entry->count * sizeof(Value));
	document->count = entry->count;
	document->has_nul = entry->has_nul;
	reader->json = entry->json;
}

bool
reader_open(Reader *reader, const Record *record)
{
	const bytea *given = reader->source.field == RECORD_KEY ? record->key : record->value;
	CachedDocument *entry;
	Span bytes;

	reader->source.current = NULL;
	if (!given)
		return false;
	bytes = (Span){VARDATA(given), (int) VARSIZE(given) - VARHDRSZ};
	if (bytes.size > VALUE_MAX_BYTES)
		ereport(
			ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("%d bytes are too many to decode; the limit is %d", bytes.size, VALUE_MAX_BYTES),
			errhint("A processor can take the record as bytea."));

	/* A batch's records lie one after another, and a large batch does not fit the CPU's cache. */
	for (int line = 1; line <= 6; line++)
		__builtin_prefetch(bytes.bytes + bytes.size + line * 64);

	reader->unread = true;
	reader->rest.size = 0;
	entry = reader->cache ? document_cache_find(reader->cache, record) : NULL;
	if (!entry)
		parse(reader, record, bytes);
	else if (!entry->record)
		parse_into_cache(reader, record, bytes, entry);
	else
		copy_from_cache(reader, entry);

	/* Connect reads a null payload as it does a null record. */
	return reader->format != FORMAT_JSON || reader->json.size > 0 || reader->rest.size > 0 ||
		   reader->source.document.values->kind != VALUE_NULL;
}

const Value *
reader_next(Reader *reader)
{
	Source *source = &reader->source;

	source->current = NULL;
	if (!reader->unread && reader->rest.size > 0)
		read_next_json(reader);
	else if (reader->lines ? !lines_next(reader->lines, &source->document) : !reader->unread)
		return NULL;
	reader->unread = false;
	source->serial++;
	source->text_needs_care = source->document.has_nul || GetDatabaseEncoding() != PG_UTF8;
	return source->document.values;
}
