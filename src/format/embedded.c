/*
 * embedded.c
 *		Strings that hold JSON, as in {"doc": "{\"a\": 1}"}.
 *
 * A JSON string in a jsonb column is normally stored as a string.  It is parsed instead if the user
 * sets "parse_json", or if it comes from Debezium, which sends every json column as a string.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "format/convert/nested.h"
#include "format/embedded.h"
#include "format/json/json.h"

const Value *
embedded_parse(Source *source, const Value *string)
{
	Document document = {.allocator = convert_allocator()};

	if (!json_parse(&document, string->bytes, string->size))
	{
		convert_point_at(source, string);
		if (document.over_limit)
			convert_refuse_limit(&document);
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("invalid JSON at byte %zu: %s", document.error_offset + 1, document.error));
	}
	source->text_needs_care |= document.has_nul;
	return document.values;
}

/* Without "parse_json", a schema that calls the string plain text has the last word. */
static Datum
into_parsed_json(Converter *converter, Source *source, const Value *value)
{
	Value marked;

	if (value->kind == VALUE_STRING &&
		(converter->column.parse_json == true || value->logical == LOGICAL_NONE))
	{
		marked = *value;
		marked.logical = LOGICAL_JSON;
		value = &marked;
	}
	return converter->type == JSONBOID ? nested_to_jsonb(converter, source, value)
									   : nested_to_json(converter, source, value);
}

void
embedded_prepare(const FormatOptions *options, Converter *converter)
{
	while (converter->element)
		converter = converter->element;
	if ((converter->type == JSONBOID || converter->type == JSONOID) &&
		(converter->column.parse_json == true || options->envelope == ENVELOPE_FLATTENED))
		converter->convert = into_parsed_json;
}
