/*
 * exact_text.c
 *		A value as the text, bytes or JSON that a schema's field holds.
 *
 * A string field takes what to_jsonb() would make a string, and also a numeric and the text of a
 * json column, since those have no other form that every schema can hold.  It takes no other number
 * and no boolean: a mistaken column is more likely than a wish for "true".
 */
#include "postgres.h"

#include "format/convert/render.h"
#include "format/write/exact.h"

static inline int
hex_digit(char c)
{
	if (c >= '0' && c <= '9')
		return c - '0';
	c |= 0x20;
	return c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
}

static bool
decode_hex(const char *digits, int count, char *bytes)
{
	for (int i = 0; i < count; i++)
	{
		int high = hex_digit(digits[2 * i]);
		int low = hex_digit(digits[2 * i + 1]);

		if (high < 0 || low < 0)
			return false;
		bytes[i] = (char) (high << 4 | low);
	}
	return true;
}

bool
exact_parse_uuid(Span text, char *bytes)
{
	const char *at = text.bytes;

	return text.size == 36 && at[8] == '-' && at[13] == '-' && at[18] == '-' && at[23] == '-' &&
		   decode_hex(at, 4, bytes) && decode_hex(at + 9, 2, bytes + 4) &&
		   decode_hex(at + 14, 2, bytes + 6) && decode_hex(at + 19, 2, bytes + 8) &&
		   decode_hex(at + 24, 6, bytes + 10);
}

bool
exact_bytes(Encoder *encoder, const Value *value, Span *result)
{
	if (value->kind == VALUE_BYTES)
	{
		*result = span_of_value(value);
		return true;
	}
	if (value->kind == VALUE_STRING && value->size >= 2 && value->size % 2 == 0 &&
		memcmp(value->bytes, "\\x", 2) == 0)
	{
		char *bytes = palloc(value->size / 2);

		*result = (Span){bytes, (int) value->size / 2 - 1};
		if (decode_hex(value->bytes + 2, result->size, bytes))
			return true;
	}
	encoder_mismatch(encoder, value, "bytes");
	if (value->kind == VALUE_STRING)
		encoder_hint(encoder,
					 "Give a bytea. In JSON, write bytes as to_jsonb() does: \"\\\\x00ff\".");
	return false;
}

void
exact_append_string(StringInfo json, Span text)
{
	const char *end = text.bytes + text.size;
	const char *plain = text.bytes;

	appendStringInfoCharMacro(json, '"');
	for (const char *at = plain; at < end; at++)
	{
		if ((unsigned char) *at >= ' ' && *at != '"' && *at != '\\')
			continue;
		appendBinaryStringInfo(json, plain, (int) (at - plain));
		if (*at == '\n')
			appendStringInfoString(json, "\\n");
		else
			appendStringInfo(json, *at < ' ' ? "\\u%04x" : "\\%c", *at);
		plain = at + 1;
	}
	appendBinaryStringInfo(json, plain, (int) (end - plain));
	appendStringInfoCharMacro(json, '"');
}

bool
exact_append_json(Encoder *encoder, const Value *value)
{
	StringInfo json = &encoder->out;
	bool is_object = value->kind == VALUE_OBJECT;

	if (!value_is_container(value))
	{
		if (value->kind <= VALUE_BOOLEAN || render_is_number(value))
			encoder_append(encoder, render_scalar(value));
		else
			exact_append_string(json, render_scalar(value));
		return true;
	}

	if (!encoder_descend(encoder, value))
		return false;
	appendStringInfoCharMacro(json, is_object ? '{' : '[');
	value_foreach (member, value)
	{
		if (member > value + 1)
			appendStringInfoCharMacro(json, ',');
		if (is_object)
		{
			exact_append_string(json, (Span){member->name, (int) member->name_size});
			appendStringInfoCharMacro(json, ':');
		}
		if (!exact_append_json(encoder, member))
			return false;
	}
	appendStringInfoCharMacro(json, is_object ? '}' : ']');
	encoder->depth--;
	return true;
}

bool
exact_text(Encoder *encoder, const Value *value, bool holds_json, Span *result)
{
	if (value->logical == LOGICAL_JSON || (holds_json && value_is_container(value)))
	{
		int start = encoder->out.len;
		bool fits = exact_append_json(encoder, value);

		*result = encoder_take(encoder, start);
		return fits;
	}
	if (value->kind != VALUE_STRING && value->logical == LOGICAL_NONE)
		return encoder_mismatch(encoder, value, "a string");
	*result = render_scalar(value);
	return true;
}
