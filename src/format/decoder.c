/*
 * decoder.c
 *		A record's key or value, from bytes to a Datum of a given type.
 *
 * A decoder joins a reader (reader.c), which parses the bytes, to a converter (convert/convert.c),
 * which makes the Datum.  Decoders serve a processor's parameters, the variables of expressions
 * such as order_by, and a target's kafka_key and kafka_value columns.
 *
 * The type decides how much is parsed.  A bytea is the record's bytes.  A scalar such as text or
 * bigint is read from the whole text, unless the format is binary.  A composite, json or jsonb is
 * parsed in the stream's format.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "format/convert/jsonb.h"
#include "format/convert/pick.h"
#include "format/decoder.h"
#include "format/event.h"
#include "format/json/json.h"
#include "format/names.h"
#include "format/outer.h"
#include "format/placeholder.h"
#include "format/reader.h"

struct Decoder
{
	Reader *reader;
	Converter *converter;
	bool wants_row; /* of a change event, rather than the event */
	OuterPaths *outer;
	Picks *picks;
	const Value *parsed; /* what the last run made a jsonb of or picked from, or NULL */
	bool may_skim;		 /* a value that starts with a brace is JSON in UTF-8, and nothing more */
	Span skimmed;		 /* what the last run picked from without a full parse, or empty */
};

void
decoder_check_settings(const FormatSettings *settings)
{
	FormatOptions *options = options_parse(settings);

	writer_schema_check(options);
}

bool
decoder_type_has_column(Oid type, const char *name)
{
	Oid element = get_base_element_type(type);
	TupleDesc desc;

	check_stack_depth();
	type = getBaseType(OidIsValid(element) ? element : type);
	if (!type_is_rowtype(type))
		return false;

	desc = lookup_rowtype_tupdesc_copy(type, -1);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		if (!column->attisdropped && (strcmp(NameStr(column->attname), name) == 0 ||
									  decoder_type_has_column(column->atttypid, name)))
			return true;
	}
	return false;
}

void
decoder_check_paths(const FormatSettings *settings, List *types)
{
	const FormatOptions *options = options_parse(settings);

	if (!options->paths)
		return;
	value_foreach (path, options->paths)
	{
		const char *name =
			pg_any_to_server(pnstrdup(path->name, path->name_size), path->name_size, PG_UTF8);
		bool found = false;
		ListCell *cell;

		foreach (cell, types)
			found = found || decoder_type_has_column(lfirst_oid(cell), name);
		if (!found)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("\"paths\" in format_options names \"%s\", which is no column of the "
						   "processor's types",
						   name),
					errhint("Write the column's exact name, and then the path to its field. If the "
							"column was renamed, change format_options with alter_stream."));
	}
}

static bool
is_json(const Converter *converter)
{
	return converter->type == JSONBOID || converter->type == JSONOID;
}

static bool
has_field(const Fields *fields, const char *name)
{
	return fields_find(fields, name, strlen(name)) >= 0;
}

/* Whether a composite is for the row in a change event, and does not describe the event itself. */
static bool
is_for_row(const FormatOptions *options, const Fields *fields)
{
	switch (options->envelope)
	{
		case ENVELOPE_DEBEZIUM:
			return !has_field(fields, "op") ||
				   (!has_field(fields, "after") && !has_field(fields, "before"));
		case ENVELOPE_FLATTENED:
			for (int i = 0; i < fields->desc->natts; i++)
			{
				const char *name = fields->columns[i].name;

				if (name && (strcmp(name, "__deleted") == 0 || strcmp(name, "__op") == 0))
					return false;
			}
			return true;
		case ENVELOPE_MAXWELL:
		case ENVELOPE_CANAL:
			return !has_field(fields, "type") || !has_field(fields, "data");
		case ENVELOPE_NONE:
		case ENVELOPE_CONNECT:
			break;
	}
	return false;
}

Decoder *
decoder_create_with_typmod(const FormatSettings *settings, RecordField field, Oid type,
						   int32 typmod)
{
	FormatOptions *options = options_parse(settings);
	Format format = field == RECORD_KEY ? options->key_format : options->format;
	Decoder *decoder = palloc0(sizeof(Decoder));
	Converter *converter;
	bool is_text;

	if (get_typtype(type) == TYPTYPE_PSEUDO)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("a record cannot be decoded into the pseudo-type %s", format_type_be(type)),
				errhint("Use bytea, text, jsonb, or a composite or table type."));
	converter = convert_create(options, type, typmod, options_for_column(options, NULL));

	if (converter->fields && options_is_scalar_format(format))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("format '%s' has no fields to fill type %s with",
					   options_format_name(format), format_type_be(type)),
				errhint("Set %s to 'json', 'csv', 'avro' or 'protobuf'.",
						field == RECORD_KEY ? "key_format" : "format"));
	if (converter->fields && field == RECORD_VALUE)
	{
		converter->fields =
			fields_create(options, converter->fields->desc, FIELDS_ROW, converter->column);
		decoder->wants_row = is_for_row(options, converter->fields);
		decoder->outer = outer_create(options, converter->fields);
	}
	is_text = !converter->fields && !is_json(converter) &&
			  (format == FORMAT_JSON || format == FORMAT_CSV);

	decoder->converter = converter;
	decoder->reader =
		reader_create(options, field, is_text ? FORMAT_TEXT : format, converter->fields);

	/* Such a decoder opens each record twice, which the cache must know to keep the first parse. */
	if (decoder_avoids_notices(decoder) && decoder->reader->cache)
		decoder->reader->cache->readers++;
	if (field == RECORD_KEY)
	{
		decoder->reader->may_be_framed = is_text && format == FORMAT_JSON;

		/* Without its NULs, the long 49 would be the text "1". */
		decoder->reader->refuses_nul = converter->category != TYPCATEGORY_STRING;
	}
	return decoder;
}

void
decoder_refuse_nul(Decoder *decoder)
{
	decoder->reader->refuses_nul = true;
}

Decoder *
decoder_create(const FormatSettings *settings, RecordField field, Oid type)
{
	return decoder_create_with_typmod(settings, field, type, -1);
}

Decoder *
decoder_create_for_notices(const FormatSettings *settings)
{
	Decoder *decoder = decoder_create(options_unshared(settings), RECORD_VALUE, JSONBOID);

	decoder->reader->takes_several = true;
	return decoder;
}

void
decoder_pick(Decoder *decoder, Picks *picks)
{
	const Reader *reader = decoder->reader;
	const FormatOptions *options = reader->source.options;

	Assert(reader->source.field == RECORD_VALUE && decoder->converter->type == JSONBOID);
	decoder->picks = picks;
	decoder->may_skim = reader->format == FORMAT_JSON && options->envelope == ENVELOPE_NONE &&
						options->encoding == PG_UTF8 && GetDatabaseEncoding() == PG_UTF8;
}

/* Tries to answer the picks without a full parse, unless another reader will need one anyway. */
static bool
skim(Decoder *decoder, const bytea *value)
{
	Reader *reader = decoder->reader;
	Span text = {VARDATA(value), (int) VARSIZE(value) - VARHDRSZ};

	if (reader->cache && reader->cache->readers > 1)
		return false;

	/* The batch's next record follows this one. */
	for (int line = 1; line <= 6; line++)
		__builtin_prefetch(text.bytes + text.size + line * 64);
	if (!pick_from_json(&reader->source.document, text, decoder->picks))
		return false;
	decoder->skimmed = text;
	return decoder->picks->found = true;
}

/* Makes the jsonb, unless the caller wants only some fields and they can be had without it. */
static Datum
make_jsonb_or_pick(Decoder *decoder, const Value *value)
{
	Source *source = &decoder->reader->source;

	decoder->parsed = value;
	if (!decoder->picks || !pick_accepts(source, value) || !pick_texts(value, decoder->picks))
		return PointerGetDatum(jsonb_from_value(source, value));
	decoder->picks->found = true;
	return 0;
}

bool
decoder_pick_again(const Decoder *decoder, Picks *picks)
{
	bool was_accepted = decoder->picks && decoder->picks->found;

	if (decoder->skimmed.size > 0)
		return picks->found =
				   pick_from_json(&decoder->reader->source.document, decoder->skimmed, picks);
	picks->found = decoder->parsed &&
				   (was_accepted || pick_accepts(&decoder->reader->source, decoder->parsed)) &&
				   pick_texts(decoder->parsed, picks);
	return picks->found;
}

/* The row after the change.  NULL if there is none, as for a tombstone. */
static const Value *
row_of_event(const Event *event)
{
	const char *hint = "Take the value as jsonb, or as a type with the fields of the event.";

	if (event->kind == EVENT_TRUNCATE)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("a truncate event holds no row"),
				errhint("%s", hint));
	if (event->remaining > 0)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("the change event holds %u rows, and the parameter takes one",
					   event->remaining + 1),
				errhint("%s", hint));
	if (event->after_omits == OMISSION_UNCHANGED)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("the change event holds only the fields that changed"), errhint("%s", hint));
	return event->kind == EVENT_WRITE ? event->after : NULL;
}

/* As fields_to_composite(), where some columns have paths that lead out of the row. */
static Datum
compose_with_outer(Decoder *decoder, const Record *record, const Value *event)
{
	Source *source = &decoder->reader->source;
	Fields *fields = decoder->converter->fields;
	int count = fields->desc->natts;
	OuterRow row = {palloc0(count * sizeof(Datum)), memset(palloc(count), true, count),
					palloc0(count)};

	outer_fill(decoder->outer, record, source, event, row);
	for (int i = 0; i < count; i++)
	{
		if (!row.present[i] && fields->columns[i].converter)
			row.values[i] = convert_value(fields->columns[i].converter, source, fields->matched[i],
										  &row.nulls[i]);
	}
	return HeapTupleGetDatum(heap_form_tuple(fields->desc, row.values, row.nulls));
}

/* `event` is the value that holds the row, and may be the row itself. */
static Datum
decode_composite(Decoder *decoder, const Record *record, const Value *event, const Value *row)
{
	Source *source = &decoder->reader->source;
	Fields *fields = decoder->converter->fields;

	fields_match(fields, source, row);
	for (int i = 0; decoder->wants_row && i < fields->desc->natts; i++)
	{
		source->current = fields->matched[i];
		if (fields->matched[i] && placeholder_matches(source->options, fields->matched[i]))
			ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
					errmsg("Debezium did not send the value, which the update left unchanged"),
					errhint("Set REPLICA IDENTITY FULL on the source table, or take the value as "
							"jsonb."));
	}
	source->current = NULL;
	return decoder->outer ? compose_with_outer(decoder, record, event)
						  : fields_to_composite(fields, source);
}

/* Decodes a key or value that is not null.  The caller checks a domain's constraints. */
static Datum
decode(Decoder *decoder, const Record *record, bool *isnull)
{
	Reader *reader = decoder->reader;
	Converter *converter = decoder->converter;
	const Value *whole;
	const Value *value;
	Datum result;

	*isnull = true;
	if (!reader_open(reader, record))
		return 0;
	if (!(value = reader_next(reader)))
		ereport(ERROR, errcode(ERRCODE_BAD_COPY_FILE_FORMAT),
				errmsg("the record holds a CSV header line and no data"));
	whole = value;
	if (decoder->wants_row)
	{
		Event event = event_first(&reader->source, record, value);

		whole = event.whole;
		if (!(value = row_of_event(&event)))
			return 0;
	}
	if (value->kind == VALUE_NULL && options_needs_schema(reader->format) && !is_json(converter))
		return 0;

	*isnull = false;
	if (converter->fields)
		result = decode_composite(decoder, record, whole, value);
	else if (converter->type == JSONOID && reader->json.size > 0 &&
			 !reader->source.document.has_nul && !json_has_non_finite(value))
	{
		Span text = convert_text(&reader->source, reader->json.bytes, reader->json.size);

		result = PointerGetDatum(cstring_to_text_with_len(text.bytes, text.size));
	}
	else if (converter->type == JSONBOID && reader->format != FORMAT_TEXT)
		result = make_jsonb_or_pick(decoder, value);
	else
		result = converter->convert(converter, &reader->source, value);

	if (reader->lines && reader_next(reader))
		ereport(
			ERROR, errcode(ERRCODE_BAD_COPY_FILE_FORMAT),
			errmsg("the record holds more than one CSV line"),
			errhint("Only a target takes several lines from one record. If the first is a header "
					"line, set \"header\" in format_options."));
	return result;
}

Datum
decoder_run(Decoder *decoder, const Record *record, bool *isnull)
{
	MemoryContext context = CurrentMemoryContext;
	Converter *converter = decoder->converter;
	Source *source = &decoder->reader->source;
	volatile Datum result =
		PointerGetDatum(source->field == RECORD_KEY ? record->key : record->value);

	if (decoder->picks)
		decoder->picks->found = false;
	decoder->parsed = NULL;
	decoder->skimmed.size = 0;
	*isnull = DatumGetPointer(result) == NULL;
	if (!*isnull && decoder->may_skim && skim(decoder, record->value))
		return 0;
	if (!*isnull && converter->type != BYTEAOID)
	{
		PG_TRY();
		{
			result = decode(decoder, record, isnull);
		}
		PG_CATCH();
		{
			convert_rethrow(source, context);
		}
		PG_END_TRY();
	}
	convert_check_domain(converter, result, *isnull);
	return result;
}

bool
decoder_avoids_notices(const Decoder *decoder)
{
	const Source *source = &decoder->reader->source;

	return source->field == RECORD_VALUE && decoder->converter->fields &&
		   options_has_change_events(source->options);
}

/* Whether the decoder is for a composite that describes the event, and takes some of this value. */
static bool
fills_event_column(const Decoder *decoder, const Value *value)
{
	if (decoder->wants_row || !decoder->converter->fields)
		return false;
	value_foreach (field, value)
	{
		CHECK_FOR_INTERRUPTS();
		if (fields_reads(decoder->converter->fields, names_of_field(field)))
			return true;
	}
	return false;
}

static bool
holds_only_notices(Decoder *decoder, const Record *record)
{
	Reader *reader = decoder->reader;
	const Value *value;

	if (!options_has_change_events(reader->source.options) || !reader_open(reader, record))
		return false;
	while ((value = reader_next(reader)))
	{
		CHECK_FOR_INTERRUPTS();
		if (value->kind != VALUE_OBJECT || fills_event_column(decoder, value) ||
			event_first(&reader->source, record, value).kind != EVENT_NONE)
			return false;
	}
	return true;
}

bool
decoder_passes_over(Decoder *decoder, const Record *record)
{
	MemoryContext context = CurrentMemoryContext;
	volatile bool result = false;

	PG_TRY();
	{
		result = holds_only_notices(decoder, record);
	}
	PG_CATCH();
	{
		convert_rethrow(&decoder->reader->source, context);
	}
	PG_END_TRY();
	return result;
}

bool
decoder_may_raise(int sqlstate)
{
	/* The input functions of tsvector, jsonpath and others raise syntax errors. */
	return ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_DATA_EXCEPTION ||
		   ERRCODE_TO_CATEGORY(sqlstate) == ERRCODE_PROGRAM_LIMIT_EXCEEDED ||
		   sqlstate == ERRCODE_SYNTAX_ERROR || sqlstate == ERRCODE_KS_BAD_RECORD;
}

bool
decoder_error_is_final(const ErrorData *error)
{
	return decoder_may_raise(error->sqlerrcode) && !registry_lacks_schema(error);
}
