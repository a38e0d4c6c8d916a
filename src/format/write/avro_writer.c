/*
 * avro_writer.c
 *		A document to Avro's binary encoding.
 *
 * A value does not say which branch of a union it is meant for.  We try the branches that are most
 * like it first, and take the first that holds it without loss.  In ["string", "double", "long"],
 * the number 5 is a long and 5.5 is a double.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/uuid.h"

#include "format/convert/render.h"
#include "format/names.h"
#include "format/write/avro_writer.h"
#include "format/write/exact.h"

/* How much a branch of a union is like a value. */
typedef enum Likeness
{
	LIKE_NOT,
	LIKE_IN_KIND,
	LIKE_IN_MEANING
} Likeness;

static bool write_value(Encoder *encoder, const AvroType *type, const Value *value);

/* Of a record's field or an enum's symbol.  It is not terminated. */
static Span
member_name(const void *type, int index)
{
	const AvroMember *member = &((const AvroType *) type)->members[index];

	return (Span){member->name, (int) member->name_size};
}

static void
append_sized(Encoder *encoder, Span bytes)
{
	encoder_zigzag(encoder, bytes.size);
	encoder_append(encoder, bytes);
}

static bool
write_integer(Encoder *encoder, const AvroType *type, const Value *value)
{
	int bits = type->kind == AVRO_LONG ? 64 : type->refinement == REFINED_SMALL ? 16 : 32;
	int64 integer;

	if (type->logical == LOGICAL_NONE || type->logical == LOGICAL_YEAR)
	{
		if (!exact_integer(encoder, value, bits, true, &integer))
			return false;
	}
	else if (!exact_count(encoder, value, type->logical, type->scale, &integer))
		return false;
	else if (type->kind == AVRO_INT && integer != (int32) integer)
		return encoder_refuse(encoder, value, "it is out of range for an integer of 32 bits");
	encoder_zigzag(encoder, integer);
	return true;
}

static bool
write_string(Encoder *encoder, const AvroType *type, const Value *value)
{
	char uuid[UUID_LEN];
	Span text;

	if (!exact_text(encoder, value, type->logical == LOGICAL_JSON, &text))
		return false;
	if (type->refinement == REFINED_UUID && !encoder->in_default && !exact_parse_uuid(text, uuid))
		return encoder_mismatch(encoder, value, "a UUID");
	append_sized(encoder, text);
	return true;
}

static bool
write_symbol(Encoder *encoder, const AvroType *type, const Value *value)
{
	if (value->kind != VALUE_STRING)
		return encoder_mismatch(encoder, value, "a symbol of an enum");
	for (uint32 i = 0; i < type->size; i++)
	{
		if (names_equal(span_of_value(value), member_name(type, (int) i)))
		{
			encoder_zigzag(encoder, i);
			return true;
		}
	}
	return encoder_refuse(encoder, value, "the schema's enum has no symbol \"%s\"",
						  convert_printable(value->bytes, value->size));
}

/* A schema spells a default's bytes as the characters U+0000 to U+00FF. */
static bool
bytes_of_default(Encoder *encoder, const Value *value, Span *result)
{
	const unsigned char *at = (const unsigned char *) value->bytes;
	const unsigned char *end = at + value->size;
	char *bytes = palloc(value->size);
	int size = 0;

	for (; at < end; at += pg_utf_mblen(at))
	{
		if (utf8_to_unicode(at) > 0xFF)
			return encoder_mismatch(encoder, value, "bytes");
		bytes[size++] = (char) utf8_to_unicode(at);
	}
	*result = (Span){bytes, size};
	return true;
}

/* A fixed decimal is filled up with its sign. */
static bool
bytes_of_decimal(Encoder *encoder, const AvroType *type, const Value *value, Span *result)
{
	int padding;
	char *padded;

	if (!exact_unscaled(encoder, value, type->precision, type->scale, result))
		return false;
	if (type->kind != AVRO_FIXED)
		return true;
	if ((padding = (int) type->size - result->size) < 0)
		return encoder_refuse(encoder, value, "it is too large for a decimal of %u bytes",
							  type->size);
	padded = palloc(type->size);
	memset(padded, IS_HIGHBIT_SET(result->bytes[0]) ? 0xFF : 0, padding);
	memcpy(padded + padding, result->bytes, result->size);
	*result = (Span){padded, (int) type->size};
	return true;
}

/* Appends the bytes of the two logical types that have a structure of their own. */
static bool
append_structure(Encoder *encoder, const AvroType *type, const Value *value)
{
	Interval interval;
	Span unscaled;
	int scale;

	if (type->kind == AVRO_BIG_DECIMAL)
	{
		if (!exact_scaled(encoder, value, &scale, &unscaled))
			return false;
		append_sized(encoder, unscaled);
		encoder_zigzag(encoder, scale);
		return true;
	}
	if (!exact_interval(encoder, value, &interval))
		return false;
	if (interval.month < 0 || interval.day < 0 || interval.time < 0)
		return encoder_refuse(encoder, value, "Avro's duration cannot be negative");
	if (interval.time % 1000 != 0 || interval.time / 1000 > PG_UINT32_MAX)
		return encoder_refuse(
			encoder, value, "beyond its days, Avro's duration holds whole milliseconds up to 2^32");
	encoder_little_endian(encoder, interval.month, 4);
	encoder_little_endian(encoder, interval.day, 4);
	encoder_little_endian(encoder, interval.time / 1000, 4);
	return true;
}

/* The contents of a bytes or a fixed. */
static bool
to_bytes(Encoder *encoder, const AvroType *type, const Value *value, Span *result)
{
	if (encoder->in_default && value->kind == VALUE_STRING)
		return bytes_of_default(encoder, value, result);
	if (type->logical == LOGICAL_DECIMAL)
		return bytes_of_decimal(encoder, type, value, result);
	if (type->logical == LOGICAL_UUID)
	{
		char *uuid = palloc(UUID_LEN);

		*result = (Span){uuid, UUID_LEN};
		return (value->kind == VALUE_STRING && exact_parse_uuid(span_of_value(value), uuid)) ||
			   encoder_mismatch(encoder, value, "a UUID");
	}
	if (type->logical == LOGICAL_INTERVAL || type->kind == AVRO_BIG_DECIMAL)
	{
		int start = encoder->out.len;
		bool fits = append_structure(encoder, type, value);

		*result = encoder_take(encoder, start);
		return fits;
	}
	return exact_bytes(encoder, value, result);
}

static bool
write_bytes(Encoder *encoder, const AvroType *type, const Value *value, bool with_length)
{
	Span bytes = {0};

	if (!to_bytes(encoder, type, value, &bytes))
		return false;
	if (type->kind == AVRO_FIXED && bytes.size != (int) type->size)
		return encoder_refuse(encoder, value, "it has %d bytes, and the schema wants %u",
							  bytes.size, type->size);
	if (with_length)
		encoder_zigzag(encoder, bytes.size);
	encoder_append(encoder, bytes);
	return true;
}

static bool
write_collection(Encoder *encoder, const AvroType *type, const Value *value)
{
	bool is_map = type->kind == AVRO_MAP;

	if (value->kind != (is_map ? VALUE_OBJECT : VALUE_ARRAY))
		return encoder_mismatch(encoder, value, is_map ? "a map" : "an array");
	if (!encoder_descend(encoder, value))
		return false;
	if (value->size > 0)
		encoder_zigzag(encoder, value->size);
	value_foreach (member, value)
	{
		CHECK_FOR_INTERRUPTS();
		if (is_map)
			append_sized(encoder, (Span){member->name, (int) member->name_size});
		if (!write_value(encoder, type->members->type, member))
			return false;
	}
	encoder_zigzag(encoder, 0);
	encoder->depth--;
	return true;
}

static bool
is_nullable(const AvroType *type)
{
	for (uint32 i = 0; type->kind == AVRO_UNION && i < type->size; i++)
	{
		if (type->members[i].type->kind == AVRO_NULL)
			return true;
	}
	return type->kind == AVRO_NULL;
}

/* Writes a field that the object lacks: its default, or else null. */
static bool
write_absent(Encoder *encoder, const AvroMember *field, const Value *object)
{
	static const Value null = {.span = 1};
	bool was_in_default = encoder->in_default;
	bool fits;

	if (!field->fallback && !is_nullable(field->type))
		return encoder_refuse(encoder, object, "it lacks the field \"%s\", which has no default",
							  convert_printable(field->name, field->name_size));
	encoder->in_default = true;
	fits = write_value(encoder, field->type, field->fallback ? field->fallback : &null);
	encoder->in_default = was_in_default;
	return fits ||
		   encoder_refuse(encoder, object, "it lacks the field \"%s\", whose default is not valid",
						  convert_printable(field->name, field->name_size));
}

static bool
write_record(Encoder *encoder, const AvroType *type, const Value *value)
{
	const Value **members;

	if (value->kind != VALUE_OBJECT)
		return encoder_mismatch(encoder, value, "a record");
	if (!encoder_descend(encoder, value) ||
		!(members = encoder_match(encoder, value, (int) type->size, member_name, type)))
		return false;
	for (uint32 i = 0; i < type->size; i++)
	{
		if (members[i] ? !write_value(encoder, type->members[i].type, members[i])
					   : !write_absent(encoder, &type->members[i], value))
			return false;
	}
	encoder->depth--;
	return true;
}

/* Debezium's VariableScaleDecimal is a record of a scale and the unscaled bytes. */
static bool
write_scaled(Encoder *encoder, const AvroType *type, const Value *value)
{
	Value record[3] = {{.kind = VALUE_OBJECT, .size = 2, .span = 3}};
	Span unscaled;
	int scale;

	if (!exact_scaled(encoder, value, &scale, &unscaled))
		return false;
	record[1] = encoder_integer_field("scale", scale);
	record[2] = encoder_bytes_field("value", unscaled);
	return write_record(encoder, type, record) || encoder_mismatch(encoder, value, "a record");
}

static Likeness
likeness(const AvroType *type, const Value *value)
{
	bool is_plain = type->logical == LOGICAL_NONE;
	int64_t integer;

	if (value->logical != LOGICAL_NONE && value->logical == type->logical)
		return LIKE_IN_MEANING;
	switch (value->kind)
	{
		case VALUE_NULL:
			return type->kind == AVRO_NULL;
		case VALUE_BOOLEAN:
			return type->kind == AVRO_BOOLEAN;
		case VALUE_FLOAT:
			return type->kind == AVRO_FLOAT;
		case VALUE_DOUBLE:
			return type->kind == AVRO_DOUBLE;
		case VALUE_INTEGER:
		case VALUE_NUMBER:
			if (!render_is_number(value) || !is_plain)
				return LIKE_NOT;
			return value_to_integer(value, &integer)
					   ? type->kind == AVRO_INT || type->kind == AVRO_LONG
					   : type->kind == AVRO_DOUBLE;
		case VALUE_STRING:
			return type->kind == AVRO_ENUM ? LIKE_IN_MEANING : type->kind == AVRO_STRING;
		case VALUE_ARRAY:
			return type->kind == AVRO_ARRAY;
		case VALUE_OBJECT:
			return type->kind == AVRO_RECORD ? LIKE_IN_MEANING : type->kind == AVRO_MAP;
		default:
			return is_plain && (type->kind == AVRO_BYTES || type->kind == AVRO_FIXED);
	}
}

static bool
write_union(Encoder *encoder, const AvroType *type, const Value *value)
{
	int start = encoder->out.len;
	int depth = encoder->depth;
	Attempts attempts = {0};

	/* Most unions are a type or null, and leave nothing to choose. */
	if (type->size == 2 && value->kind != VALUE_NULL && is_nullable(type))
	{
		int index = type->members[0].type->kind == AVRO_NULL;

		encoder_zigzag(encoder, index);
		return write_value(encoder, type->members[index].type, value);
	}

	for (int wanted = LIKE_IN_MEANING; wanted >= LIKE_NOT; wanted--)
	{
		for (uint32 i = 0; i < type->size; i++)
		{
			/* A default is of the first branch that it fits. */
			if ((encoder->in_default ? LIKE_NOT : (int) likeness(type->members[i].type, value)) !=
				wanted)
				continue;
			encoder_zigzag(encoder, i);
			if (write_value(encoder, type->members[i].type, value))
				return true;
			encoder_note_attempt(encoder, &attempts, value);
			encoder->out.len = start;
			encoder->depth = depth;
		}
	}
	return encoder_refuse_attempts(encoder, &attempts, value);
}

static bool
write_value(Encoder *encoder, const AvroType *type, const Value *value)
{
	switch ((AvroKind) type->kind)
	{
		case AVRO_NULL:
			return value->kind == VALUE_NULL || encoder_mismatch(encoder, value, "null");
		case AVRO_BOOLEAN:
			if (value->kind != VALUE_BOOLEAN)
				return encoder_mismatch(encoder, value, "a boolean");
			encoder_varint(encoder, value->integer);
			return true;
		case AVRO_INT:
		case AVRO_LONG:
			return write_integer(encoder, type, value);
		case AVRO_FLOAT:
			return exact_append_float(encoder, value, sizeof(float));
		case AVRO_DOUBLE:
			return exact_append_float(encoder, value, sizeof(double));
		case AVRO_STRING:
			return write_string(encoder, type, value);
		case AVRO_ENUM:
			return write_symbol(encoder, type, value);
		case AVRO_BYTES:
		case AVRO_BIG_DECIMAL:
		case AVRO_FIXED:
			return write_bytes(encoder, type, value, type->kind != AVRO_FIXED);
		case AVRO_ARRAY:
		case AVRO_MAP:
			return write_collection(encoder, type, value);
		case AVRO_RECORD:
			return type->logical == LOGICAL_SCALED && value->kind != VALUE_OBJECT
					   ? write_scaled(encoder, type, value)
					   : write_record(encoder, type, value);
		case AVRO_UNION:
			return write_union(encoder, type, value);
	}
	pg_unreachable();
}

bool
avro_write(Encoder *encoder, const AvroType *type, const Value *value)
{
	/* Confluent's deserializers expect no length before top-level bytes. */
	if (type->kind == AVRO_BYTES || type->kind == AVRO_BIG_DECIMAL)
		return write_bytes(encoder, type, value, false);
	return write_value(encoder, type, value);
}
