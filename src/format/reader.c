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

#include "format/json/json.h"
#include "format/reader.h"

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
	if (options->documents && field == RECORD_VALUE && format != FORMAT_CSV &&
		format != FORMAT_TEXT)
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

/* Returns the size of the framing: 0 when a header holds the id, and -1 if there is no id. */
static int
find_schema_id(const Reader *reader, const Record *record, Span bytes, SchemaId *id)
{
	const char *name = reader->source.field == RECORD_KEY ? "__key_schema_id" : "__value_schema_id";
	RecordHeader header;
	int size;

	if (record->headers_size > 0 && reader_find_header(record, name, &header) && header.value &&
		registry_read_id(header.value, header.value_size, id) == header.value_size &&
		header.value_size > 0)
		return 0;
	size = registry_read_id(bytes.bytes, bytes.size, id);
	return size > 0 ? size : -1;
}

bool
reader_find_header(const Record *record, const char *name, RecordHeader *result)
{
	RecordHeader header;
	uint32 cursor = 0;
	bool found = false;

	while (record_next_header(record, &cursor, &header))
	{
		if (header.name_size == (int) strlen(name) &&
			memcmp(header.name, name, header.name_size) == 0)
		{
			*result = header;
			found = true;
		}
	}
	return found;
}

static const char *
json_hint(const Document *document, Span text)
{
	if (strstr(document->error, "UTF-8"))
		return ENCODING_HINT;
	if (strstr(document->error, "more follows"))
		return "Send one JSON value a record, or check the stream's format.";
	if (text.size == 0)
		return "Zero bytes are not a tombstone, which has a null value.";
	return document->error_offset == 0 ? "Check the stream's format." : NULL;
}

static void
read_json(Reader *reader, const Record *record, Span bytes)
{
	Source *source = &reader->source;
	Envelope envelope = source->options->envelope;
	SchemaId id;
	int framing = find_schema_id(reader, record, bytes, &id);
	Span text = document_text(source->options, skip(bytes, Max(framing, 0)));
	bool parsed;

	if (envelope != ENVELOPE_NONE && envelope_parse_known(&reader->connect, source, text))
		return;
	parsed = json_parse(&source->document, text.bytes, text.size);

	/* An Avro integer can look like a JSON number: 24 is written as the byte "0". */
	if (framing >= 0 &&
		(parsed ? source->document.values->kind == VALUE_NUMBER : !starts_with(text, "{\"")))
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("the bytes carry a schema registry's id, and hold no JSON document"),
				errhint("If schema %s is an Avro schema, set %s => 'avro'.", registry_id_text(&id),
						source->field == RECORD_KEY ? "key_format" : "format"));
	if (!parsed)
		refuse_document(source, "JSON", json_hint(&source->document, text));

	if (envelope != ENVELOPE_NONE && envelope_unwrap(&reader->connect, source, text))
		return;
	if (envelope == ENVELOPE_CONNECT && source->field == RECORD_VALUE)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("the value is not an object of just \"schema\" and \"payload\""),
				errhint("If the converter has schemas.enable=false, set envelope => 'none'."));
	reader->json = text;
}

/*
 * Parses with the writer's schema.  Recent schemas are kept in the reader, because a lookup in the
 * registry's cache hashes the credentials.
 */
static void
read_avro(Reader *reader, const Record *record, Span bytes)
{
	SchemaId id;
	int framing = find_schema_id(reader, record, bytes, &id);
	KnownSchema *known;

	if (framing < 0)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
			errmsg("invalid Avro: neither the first bytes nor a header hold a schema id"),
			errhint("Check the stream's format, and that the producer uses a schema registry."));
	known = &reader->schemas[id.bytes[id.bytes[0] ? 16 : 4] % lengthof(reader->schemas)];
	if (!known->type || memcmp(&id, &known->id, sizeof(id)) != 0)
		*known = (KnownSchema){id, registry_schema(reader->source.options, &id)};
	bytes = skip(bytes, framing);
	if (!avro_parse(&reader->source.document, known->type, bytes.bytes, bytes.size))
		refuse_document(&reader->source, "Avro",
						psprintf("Check that it was written with schema %s of this registry.",
								 registry_id_text(&id)));
}

/* Makes the whole text one value without a type, as a CSV cell is. */
static void
read_text(Reader *reader, Span bytes)
{
	Document *document = &reader->source.document;
	Span text = to_utf8(reader->source.options, bytes);
	Value *value;

	value_reset(document);
	if (!value_check_text(document, text.bytes, text.size))
		ereport(ERROR, errcode(ERRCODE_CHARACTER_NOT_IN_REPERTOIRE),
				errmsg("\"%s\" is not valid UTF-8", convert_printable(text.bytes, text.size)),
				errhint("Take binary data as bytea. " ENCODING_HINT));
	value = value_append(document, NULL, 0);
	value->kind = VALUE_CELL;
	value->bytes = text.bytes;
	value->size = text.size;
}

static void
parse(Reader *reader, const Record *record, Span bytes)
{
	reader->json.size = 0;
	switch (reader->format)
	{
		case FORMAT_JSON:
			read_json(reader, record, bytes);
			break;
		case FORMAT_CSV:
			lines_open(reader->lines, document_text(reader->source.options, bytes));
			break;
		case FORMAT_AVRO:
			read_avro(reader, record, bytes);
			break;
		case FORMAT_TEXT:
			read_text(reader, bytes);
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

	size = document->count * sizeof(Value);
	*entry = (CachedDocument){record, memcpy(palloc(size), document->values, size), document->count,
							  document->has_nul, reader->json};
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

	reader->unread = true;
	entry = reader->cache ? document_cache_find(reader->cache, record) : NULL;
	if (!entry)
		parse(reader, record, bytes);
	else if (!entry->record)
		parse_into_cache(reader, record, bytes, entry);
	else
		copy_from_cache(reader, entry);

	/* Connect reads a null payload as it does a null record. */
	return reader->format != FORMAT_JSON || reader->json.size > 0 ||
		   reader->source.document.values->kind != VALUE_NULL;
}

const Value *
reader_next(Reader *reader)
{
	Source *source = &reader->source;

	source->current = NULL;
	if (reader->lines ? !lines_next(reader->lines, &source->document) : !reader->unread)
		return NULL;
	reader->unread = false;
	source->text_needs_care = source->document.has_nul || GetDatabaseEncoding() != PG_UTF8;
	return source->document.values;
}
