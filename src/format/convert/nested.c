/*
 * nested.c
 *		Values to the structured types: JSON, arrays, composites, ranges, hstore and point.
 *
 * Such a value can arrive in three forms: as an array or an object, as a string that holds JSON
 * (from a CSV cell, say), or as a string in PostgreSQL's own syntax.  We try them in that order, so
 * an int[] column takes [1, 2], "[1, 2]" and "{1,2}".
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/memutils.h"

#include "format/convert/datetime_text.h"
#include "format/convert/exponent.h"
#include "format/convert/fields.h"
#include "format/convert/jsonb.h"
#include "format/convert/nested.h"
#include "format/convert/render.h"
#include "format/embedded.h"
#include "format/json/json.h"

/* A few bytes can stand for a wide element, such as {} for a row of nulls. */
#define ARRAY_MEMORY_MB 512

/* A literal of an array, range or row may hold dates, which must not follow the session's style. */
Datum
nested_from_literal(Converter *converter, Source *source, const Value *value)
{
	const FormatOptions *options = source->options;
	int date_order = DateOrder;
	int interval_style = IntervalStyle;
	pg_tz *timezone = session_timezone;
	volatile Datum result = 0;

	if (!value_is_text(value))
		convert_refuse(converter, value, NULL);
	PG_TRY();
	{
		DateOrder = options->date_order == OPTION_UNSET ? DATEORDER_YMD : options->date_order;
		IntervalStyle = INTSTYLE_POSTGRES;
		session_timezone = options->timezone ? options->timezone : pg_tzset("GMT");
		result = convert_by_input(converter, source, value);
	}
	PG_FINALLY();
	{
		DateOrder = date_order;
		IntervalStyle = interval_style;
		session_timezone = timezone;
	}
	PG_END_TRY();

	if (!converter->element || converter->element->category != TYPCATEGORY_STRING)
		exponent_count_in_literal(source, (Span){value->bytes, (int) value->size});
	return result;
}

/* The JSON that a string holds, or NULL if it holds none. */
static const Value *
try_embedded(Source *source, const Value *value)
{
	Document document = {.allocator = convert_allocator()};

	if (!json_parse(&document, value->bytes, value->size))
		return NULL;
	source->text_needs_care |= document.has_nul;
	return document.values;
}

/* Debezium sends a json column as a string, with or without a schema that says so. */
static bool
holds_json(Source *source, const Value *value)
{
	return value->kind == VALUE_CELL ||
		   (value->kind == VALUE_STRING &&
			(value->logical == LOGICAL_JSON ||
			 (value->logical == LOGICAL_NONE && source->options->envelope == ENVELOPE_DEBEZIUM)));
}

Datum
nested_to_jsonb(Converter *converter, Source *source, const Value *value)
{
	if (holds_json(source, value))
		value = embedded_parse(source, value);
	return PointerGetDatum(jsonb_from_value(source, value));
}

Datum
nested_to_json(Converter *converter, Source *source, const Value *value)
{
	bool embedded = holds_json(source, value);
	const Value *parsed = embedded ? embedded_parse(source, value) : value;
	Span text;

	if (embedded && !source->text_needs_care && !json_has_non_finite(parsed))
		text = (Span){value->bytes, value->size};
	else
		text = render_json(source, parsed);
	return PointerGetDatum(cstring_to_text_with_len(text.bytes, text.size));
}

Datum
nested_to_point(Converter *converter, Source *source, const Value *value)
{
	const Value *x = value_member(value, "x");
	const Value *y = value_member(value, "y");
	Span first;
	Span second;

	if (!x || !y)
		return convert_by_input(converter, source, value);
	first = convert_as_text(source, x);
	second = convert_as_text(source, y);
	return convert_string(
		converter, psprintf("(%.*s,%.*s)", first.size, first.bytes, second.size, second.bytes));
}

static void
append_hstore_string(StringInfo literal, Span text)
{
	appendStringInfoChar(literal, '"');
	for (int i = 0; i < text.size; i++)
	{
		if (text.bytes[i] == '"' || text.bytes[i] == '\\')
			appendStringInfoChar(literal, '\\');
		appendStringInfoChar(literal, text.bytes[i]);
	}
	appendStringInfoChar(literal, '"');
}

Datum
nested_to_hstore(Converter *converter, Source *source, const Value *value)
{
	const Value *object = value_is_text(value) ? try_embedded(source, value) : value;
	StringInfoData literal;

	if (!object || object->kind != VALUE_OBJECT)
		return convert_by_input(converter, source, value);
	initStringInfo(&literal);
	value_foreach (member, object)
	{
		appendStringInfoString(&literal, literal.len ? "," : "");
		append_hstore_string(&literal, convert_text(source, member->name, member->name_size));
		appendStringInfoString(&literal, member->kind == VALUE_NULL ? "=>NULL" : "=>");
		if (member->kind != VALUE_NULL)
			append_hstore_string(&literal, convert_as_text(source, member));
	}
	return convert_string(converter, literal.data);
}

Datum
nested_to_composite(Converter *converter, Source *source, const Value *value)
{
	Fields *fields = converter->fields;
	const Value *object = value_is_text(value) ? try_embedded(source, value) : value;

	if (!object || object->kind != VALUE_OBJECT)
		return nested_from_literal(converter, source, value);
	fields_match(fields, source, object);
	return fields_to_composite(fields, source);
}

typedef struct Elements
{
	int dimensions;
	int sizes[MAXDIM];
	int count;
	Datum *values;
	bool *nulls;
	Size memory_limit;
} Elements;

/* Converts the elements in storage order, and checks that the array is rectangular. */
static void
collect_elements(Converter *converter, Source *source, const Value *array, int depth,
				 Elements *elements)
{
	if (array->kind != VALUE_ARRAY || array->size != (uint32) elements->sizes[depth])
		ereport(ERROR, errcode(ERRCODE_ARRAY_SUBSCRIPT_ERROR),
				errmsg("the arrays inside an array must all have the same length"),
				errhint("Use a jsonb column for such a value."));
	value_foreach (member, array)
	{
		int i = elements->count;

		CHECK_FOR_INTERRUPTS();
		if (depth + 1 < elements->dimensions)
		{
			collect_elements(converter, source, member, depth + 1, elements);
			continue;
		}
		elements->values[i] =
			convert_value(converter->element, source, member, &elements->nulls[i]);
		elements->count++;
		if (MemoryContextMemAllocated(CurrentMemoryContext, false) > elements->memory_limit)
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("the array needs more than %d MB of memory", ARRAY_MEMORY_MB),
					errhint("Use a jsonb column for such a value."));
	}
}

/*
 * Debezium sends MySQL's SET as "a,b".  It sends a true array as an array, so without a schema we
 * still know a set by its column, unless the string starts as JSON or an array literal does.
 */
static bool
is_set(const Converter *converter, const Source *source, const Value *value)
{
	char category = converter->element->category;
	Span text;

	if (value_text_form(value) == TEXT_SET)
		return true;
	if (value->kind != VALUE_STRING || value->logical != LOGICAL_NONE ||
		!options_is_from_connect(source->options) ||
		(category != TYPCATEGORY_STRING && category != TYPCATEGORY_ENUM))
		return false;
	text = convert_trim(value->bytes, (int) value->size);
	return text.size == 0 || (text.bytes[0] != '{' && text.bytes[0] != '[');
}

/* The labels of a set, as an array of strings.  A label cannot hold a comma. */
static const Value *
split_set(const Value *set)
{
	Document document = {.allocator = convert_allocator()};
	const char *end = set->bytes + set->size;

	value_append(&document, NULL, 0)->kind = VALUE_ARRAY;
	for (const char *at = set->bytes; set->size > 0 && at <= end;)
	{
		const char *comma = memchr(at, ',', end - at);
		Value *label = value_append(&document, NULL, 0);

		if (!label)
			convert_refuse_limit(&document);
		label->kind = VALUE_STRING;
		label->logical = LOGICAL_TEXT;
		label->bytes = at;
		label->size = (uint32) ((comma ? comma : end) - at);
		at += label->size + 1;
	}
	document.values->span = document.count;
	document.values->size = document.count - 1;
	return document.values;
}

Datum
nested_to_array(Converter *converter, Source *source, const Value *value)
{
	Converter *element = converter->element;
	const Value *array = value;
	bool element_takes_arrays =
		element->type == JSONBOID || element->type == JSONOID || element->element;
	int lower_bounds[MAXDIM];
	Elements elements = {0};

	if (value_is_text(value))
		array = is_set(converter, source, value) ? split_set(value) : try_embedded(source, value);
	if (!array || array->kind != VALUE_ARRAY)
		return nested_from_literal(converter, source, value);

	/* The first element at each depth gives the dimensions. */
	for (const Value *first = array; first->kind == VALUE_ARRAY; first++)
	{
		if (first > array && datetime_text_is_fields(element, first))
			break;
		if (elements.dimensions == MAXDIM)
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("an array has more than %d dimensions", MAXDIM));
		lower_bounds[elements.dimensions] = 1;
		elements.sizes[elements.dimensions++] = (int) first->size;
		if (first->size == 0 || element_takes_arrays)
			break;
	}
	elements.memory_limit = MemoryContextMemAllocated(CurrentMemoryContext, false) +
							(Size) ARRAY_MEMORY_MB * 1024 * 1024;
	elements.values = palloc(array->span * sizeof(Datum));
	elements.nulls = palloc(array->span * sizeof(bool));
	collect_elements(converter, source, array, 0, &elements);
	return PointerGetDatum(construct_md_array(
		elements.values, elements.nulls, elements.dimensions, elements.sizes, lower_bounds,
		element->declared_type, element->length, element->by_value, element->alignment));
}
