/*
 * render.c
 *		Values as text, spelled as PostgreSQL's to_json() would spell their types.
 */
#include "postgres.h"

#include <math.h>

#include "common/shortest_dec.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/json.h"

#include "format/convert/epoch.h"
#include "format/convert/number.h"
#include "format/convert/render.h"

/* Writes the highest bit first, padded with zeros to the length in `scale`. */
static Span
render_bits(const Value *value)
{
	const uint8 *bytes = (const uint8 *) value->bytes;
	int count = (int) value->size * 8;
	char *text;

	while (count > Max(value->scale, 0) && !(bytes[(count - 1) / 8] >> (count - 1) % 8 & 1))
		count--;
	count = Max(count, value->scale);
	text = palloc(count);
	for (int bit = 0; bit < count; bit++)
		text[count - 1 - bit] =
			bit / 8 < (int) value->size && bytes[bit / 8] >> bit % 8 & 1 ? '1' : '0';
	return (Span){text, count};
}

static Span
render_bytes(const Value *value)
{
	char *text;

	switch (value->logical)
	{
		case LOGICAL_DECIMAL:
			return number_render_decimal(value);
		case LOGICAL_UUID:
			return span_of_string(
				DatumGetCString(DirectFunctionCall1(uuid_out, PointerGetDatum(value->bytes))));
		case LOGICAL_BITS:
			return render_bits(value);
		case LOGICAL_INTERVAL:
			return span_of_string(epoch_render(value));
		default:
			text = palloc(2 + (Size) value->size * 2);
			text[0] = '\\';
			text[1] = 'x';
			return (Span){text, 2 + (int) hex_encode(value->bytes, value->size, text + 2)};
	}
}

Span
render_scalar(const Value *value)
{
	char *text;

	switch (value->kind)
	{
		case VALUE_NULL:
			return span_of_string("null");
		case VALUE_BOOLEAN:
			return span_of_string(value->integer ? "true" : "false");
		case VALUE_INTEGER:
			if (!render_is_number(value))
				return span_of_string(epoch_render(value));
			text = palloc(MAXINT8LEN + 1);
			return (Span){text, pg_lltoa(value->integer, text)};
		case VALUE_FLOAT:
			return span_of_string(float_to_shortest_decimal((float) value->real));
		case VALUE_DOUBLE:
			return span_of_string(double_to_shortest_decimal(value->real));
		case VALUE_BYTES:
			return render_bytes(value);
		case VALUE_OBJECT:
			return number_render_decimal(value);
		default:
			return (Span){value->bytes, (int) value->size};
	}
}

bool
render_is_number(const Value *value)
{
	if (value->kind == VALUE_FLOAT || value->kind == VALUE_DOUBLE)
		return isfinite(value->real);
	return value->kind == VALUE_NUMBER || value->logical == LOGICAL_DECIMAL ||
		   value->logical == LOGICAL_SCALED || value->logical == LOGICAL_YEAR ||
		   (value->kind == VALUE_INTEGER && value->logical == LOGICAL_NONE);
}

void
render_check_size(int64 size)
{
	if (size > JENTRY_OFFLENMASK)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("as JSON the value would take more than %d bytes", JENTRY_OFFLENMASK));
}

static void
append_string(StringInfo json, Source *source, const char *bytes, int size)
{
	Span text = convert_text(source, bytes, size);
	char *string = pnstrdup(text.bytes, text.size);

	escape_json(json, string);
	pfree(string);
}

static void
append_value(StringInfo json, Source *source, const Value *value)
{
	bool object = value->kind == VALUE_OBJECT;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	render_check_size(json->len);
	if (!value_is_container(value) || value->logical == LOGICAL_SCALED)
	{
		Span text = render_scalar(value);

		if (value->kind <= VALUE_BOOLEAN || render_is_number(value))
			appendBinaryStringInfo(json, text.bytes, text.size);
		else
			append_string(json, source, text.bytes, text.size);
		return;
	}

	appendStringInfoChar(json, object ? '{' : '[');
	value_foreach (member, value)
	{
		if (member > value + 1)
			appendStringInfoChar(json, ',');
		if (object)
		{
			append_string(json, source, member->name, (int) member->name_size);
			appendStringInfoChar(json, ':');
		}
		append_value(json, source, member);
	}
	appendStringInfoChar(json, object ? '}' : ']');
}

Span
render_json(Source *source, const Value *value)
{
	StringInfoData json;

	initStringInfo(&json);
	append_value(&json, source, value);
	return (Span){json.data, json.len};
}
