/*
 * protobuf_writer.c
 *		A document to Protobuf's binary encoding.
 *
 * Like Google's libraries, we write fields in the order of their numbers, and leave out a zero in a
 * field that has no presence.  Such a field cannot hold NULL, which would be read as zero, so NULL
 * does not fit it.  Nor does NULL fit a list or a map, which would be read as empty.
 *
 * A time or a decimal for a well-known message is first made into an object with that message's
 * fields, and then written as any other object is.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/datetime.h"

#include "format/convert/render.h"
#include "format/protobuf/known.h"
#include "format/write/exact.h"
#include "format/write/protobuf_writer.h"

/* Google's parsers refuse more. */
#define MAX_DEPTH 100

/* The fields of a google.protobuf.Value. */
typedef enum ValueField
{
	FIELD_NULL,
	FIELD_NUMBER,
	FIELD_STRING,
	FIELD_BOOL,
	FIELD_STRUCT,
	FIELD_LIST
} ValueField;

static bool write_message(Encoder *encoder, const ProtobufMessage *message,
						  const ProtobufField *field, const Value *value);

static void
write_tag(Encoder *encoder, const ProtobufField *field, ProtobufWire wire)
{
	encoder_varint(encoder, (uint64) field->number << 3 | wire);
}

/* Leaves one byte for a length, and returns where the contents start. */
static int
begin_sized(Encoder *encoder)
{
	encoder_varint(encoder, 0);
	return encoder->out.len;
}

/* Fills in the length, and moves the contents if that takes more than one byte. */
static void
end_sized(Encoder *encoder, int start)
{
	int size = encoder->out.len - start;
	char length[VARINT_MAX_BYTES];
	int more = encoder_write_varint(length, size) - 1;

	if (more > 0)
	{
		encoder_reserve(encoder, more);
		memmove(encoder->out.data + start + more, encoder->out.data + start, size);
		encoder->out.len += more;
	}
	memcpy(encoder->out.data + start - 1, length, more + 1);
}

static bool
write_integer(Encoder *encoder, const ProtobufField *field, const Value *value)
{
	ProtobufType type = field->type;
	bool is_wide = type == PROTOBUF_INT64 || type == PROTOBUF_UINT64 || type == PROTOBUF_SINT64 ||
				   field->wire == WIRE_FIXED64;
	bool is_unsigned = type == PROTOBUF_UINT32 || type == PROTOBUF_UINT64 ||
					   type == PROTOBUF_FIXED32 || type == PROTOBUF_FIXED64;
	int64 integer;

	if (!exact_integer(encoder, value,
					   is_wide			 ? 64
					   : field->is_small ? 16
										 : 32,
					   !is_unsigned, &integer))
		return false;
	if (field->wire != WIRE_VARINT)
		encoder_little_endian(encoder, integer, is_wide ? 8 : 4);
	else if (type == PROTOBUF_SINT32 || type == PROTOBUF_SINT64)
		encoder_zigzag(encoder, integer);
	else
		encoder_varint(encoder, integer);
	return true;
}

static bool
write_symbol(Encoder *encoder, const ProtobufEnum *enumeration, const Value *value)
{
	bool by_name = value->kind == VALUE_STRING;
	bool is_known = !by_name && !enumeration->is_closed;
	int64 number = 0;

	if (!by_name && !(enumeration->is_null && value->kind == VALUE_NULL) &&
		!exact_integer(encoder, value, 32, true, &number))
		return encoder_mismatch(encoder, value, "a symbol of an enum");
	for (uint32 i = 0; i < enumeration->symbol_count && !is_known; i++)
	{
		const ProtobufSymbol *symbol = &enumeration->symbols[i];

		if ((is_known = by_name ? value_equals(value, symbol->name) : symbol->number == number))
			number = symbol->number;
	}
	if (!is_known)
	{
		Span name = render_scalar(value);

		return encoder_refuse(encoder, value, "the schema's enum has no symbol \"%s\"",
							  convert_printable(name.bytes, name.size));
	}
	encoder_varint(encoder, number);
	return true;
}

/* Writes what follows a tag. */
static bool
write_payload(Encoder *encoder, const ProtobufField *field, const Value *value)
{
	Span bytes;
	int start;

	switch (field->type)
	{
		case PROTOBUF_DOUBLE:
			return exact_append_float(encoder, value, sizeof(double));
		case PROTOBUF_FLOAT:
			return exact_append_float(encoder, value, sizeof(float));
		case PROTOBUF_BOOL:
			if (value->kind != VALUE_BOOLEAN)
				return encoder_mismatch(encoder, value, "a boolean");
			encoder_varint(encoder, value->integer);
			return true;
		case PROTOBUF_STRING:
		case PROTOBUF_BYTES:
			if (field->type == PROTOBUF_STRING ? !exact_text(encoder, value, false, &bytes)
											   : !exact_bytes(encoder, value, &bytes))
				return false;
			encoder_varint(encoder, bytes.size);
			encoder_append(encoder, bytes);
			return true;
		case PROTOBUF_ENUM:
			return write_symbol(encoder, field->enumeration, value);
		case PROTOBUF_GROUP:
			if (!write_message(encoder, field->message, field, value))
				return false;
			write_tag(encoder, field, WIRE_GROUP_END);
			return true;
		case PROTOBUF_MESSAGE:
			start = begin_sized(encoder);
			if (!write_message(encoder, field->message, field, value))
				return false;
			end_sized(encoder, start);
			return true;
		default:
			return write_integer(encoder, field, value);
	}
}

static bool
write_tagged(Encoder *encoder, const ProtobufField *field, const Value *value)
{
	write_tag(encoder, field, field->wire);
	return write_payload(encoder, field, value);
}

static bool
write_list(Encoder *encoder, const ProtobufField *field, const Value *array)
{
	bool is_packed = field->is_packed && array->size > 0;
	int start = 0;

	if (array->kind != VALUE_ARRAY)
		return encoder_mismatch(encoder, array, "an array");
	if (is_packed)
	{
		write_tag(encoder, field, WIRE_SIZED);
		start = begin_sized(encoder);
	}
	value_foreach (element, array)
	{
		CHECK_FOR_INTERRUPTS();
		if (!is_packed)
			write_tag(encoder, field, field->wire);
		if (!write_payload(encoder, field, element))
			return false;
	}
	if (is_packed)
		end_sized(encoder, start);
	return true;
}

/* Only the plain spelling of a number is a key, so that "1" and "01" cannot become one entry. */
static bool
spells_integer(Span name)
{
	int first = name.size > 0 && name.bytes[0] == '-';

	for (int i = first; i < name.size; i++)
	{
		if (!isdigit((unsigned char) name.bytes[i]))
			return false;
	}
	return name.size > first && (name.bytes[first] != '0' || name.size == 1);
}

static bool
write_key(Encoder *encoder, const ProtobufField *field, const Value *member)
{
	Value key = {VALUE_STRING, .size = member->name_size, .span = 1, .bytes = member->name};

	if (field->type == PROTOBUF_BOOL && (value_equals(&key, "true") || value_equals(&key, "false")))
		key = (Value){VALUE_BOOLEAN, .span = 1, .integer = value_equals(&key, "true")};
	else if (field->type != PROTOBUF_STRING && spells_integer(span_of_value(&key)))
		key.kind = VALUE_NUMBER;
	return write_tagged(encoder, field, &key) ||
		   encoder_refuse(encoder, member, "its name is no key of the schema's map: %s",
						  encoder_explain(&encoder->misfit));
}

static bool
descend(Encoder *encoder, const Value *value)
{
	CHECK_FOR_INTERRUPTS();
	return ++encoder->depth <= MAX_DEPTH ||
		   encoder_refuse(encoder, value, "it is nested more than %d messages deep", MAX_DEPTH);
}

static bool
write_map(Encoder *encoder, const ProtobufField *field, const Value *object)
{
	const ProtobufField *entry = field->message->fields;

	if (object->kind != VALUE_OBJECT)
		return encoder_mismatch(encoder, object, "a map");
	value_foreach (member, object)
	{
		int start;

		write_tag(encoder, field, WIRE_SIZED);
		start = begin_sized(encoder);
		if (!descend(encoder, member) || !write_key(encoder, &entry[0], member) ||
			!write_tagged(encoder, &entry[1], member))
			return false;
		encoder->depth--;
		end_sized(encoder, start);
	}
	return true;
}

static bool
write_field(Encoder *encoder, const ProtobufField *field, const Value *value)
{
	int start = encoder->out.len;
	int at;

	if (field->is_repeated)
		return field->is_map ? write_map(encoder, field, value) : write_list(encoder, field, value);
	write_tag(encoder, field, field->wire);
	at = encoder->out.len;
	if (!write_payload(encoder, field, value))
		return false;
	if (field->has_presence || field->is_required)
		return true;
	while (at < encoder->out.len && encoder->out.data[at] == 0)
		at++;
	if (at == encoder->out.len)
		encoder->out.len = start;
	return true;
}

/* Whether the value is SQL's NULL, or a json column's null in a field that cannot hold JSON. */
static bool
is_null(const ProtobufField *field, const Value *value)
{
	return value->kind == VALUE_NULL &&
		   (value->logical != LOGICAL_JSON || field->is_repeated ||
			(field->type != PROTOBUF_STRING &&
			 !(field->message && field->message->known == KNOWN_VALUE)));
}

static bool
refuse_null(Encoder *encoder, const ProtobufField *field, const Value *value)
{
	if (field->is_required)
		return encoder_refuse(encoder, value, "it is null, and the schema requires it");
	encoder_refuse(encoder, value, "it is null, which the schema's field cannot tell from %s",
				   field->is_repeated ? "an empty one" : "zero or empty");
	return encoder_hint(encoder, "Give it a value with coalesce(), or leave the field out.");
}

static Span
field_name(const void *message, int index)
{
	const ProtobufField *field = &((const ProtobufMessage *) message)->fields[index];

	return (Span){field->name, (int) field->name_size};
}

static bool
write_fields(Encoder *encoder, const ProtobufMessage *message, const Value *object)
{
	const Value **members;
	const Value **chosen; /* for each oneof */

	if (object->kind != VALUE_OBJECT)
		return encoder_mismatch(encoder, object, "a message");
	if (!(members =
			  encoder_match(encoder, object, (int) message->field_count, field_name, message)))
		return false;
	chosen = message->oneof_count ? palloc0(message->oneof_count * sizeof(Value *)) : NULL;
	for (uint32 i = 0; i < message->field_count; i++)
	{
		const ProtobufField *field = &message->fields[i];
		const Value *member = members[i];

		if (!member && field->is_required)
			return encoder_refuse(encoder, object, "it lacks the required field \"%s\"",
								  convert_printable(field->name, field->name_size));
		if (!member)
			continue;
		if (is_null(field, member))
		{
			if (field->is_required || !field->has_presence)
				return refuse_null(encoder, field, member);
			continue;
		}
		if (chosen && field->oneof >= 0)
		{
			const Value *other = chosen[field->oneof];

			if (other)
				return encoder_refuse(encoder, member,
									  "\"%s\" is set too, and is in the same oneof",
									  convert_printable(other->name, other->name_size));
			chosen[field->oneof] = member;
		}
		if (!write_field(encoder, field, member))
			return false;
	}
	return true;
}

/* A google.protobuf.Value holds any JSON. */
static bool
write_any_value(Encoder *encoder, const ProtobufField *fields, const Value *value)
{
	Value text = {VALUE_STRING, .span = 1};
	Span bytes;

	if (value->kind == VALUE_NULL)
		return write_tagged(encoder, &fields[FIELD_NULL], value);
	if (value->kind == VALUE_BOOLEAN)
		return write_tagged(encoder, &fields[FIELD_BOOL], value);
	if (value_is_container(value))
		return write_tagged(encoder,
							&fields[value->kind == VALUE_ARRAY ? FIELD_LIST : FIELD_STRUCT], value);
	if (render_is_number(value))
		return write_tagged(encoder, &fields[FIELD_NUMBER], value);
	bytes = render_scalar(value);
	text.bytes = bytes.bytes;
	text.size = bytes.size;
	return write_tagged(encoder, &fields[FIELD_STRING], &text);
}

/* Fills `members` with a time's fields, and returns how many there are, or 0 after a misfit. */
static int
spell_time(Encoder *encoder, ProtobufKnown known, const Value *value, Value *members)
{
	static const Logical logicals[] = {[KNOWN_TIMESTAMP] = LOGICAL_TIMESTAMP,
									   [KNOWN_DURATION] = LOGICAL_DURATION,
									   [KNOWN_DATE] = LOGICAL_DATE,
									   [KNOWN_TIME] = LOGICAL_TIME};
	Seconds time;
	int year, month, day;

	if (!exact_seconds(encoder, value, logicals[known], &time))
		return 0;
	if (known == KNOWN_DURATION
			? time.seconds < -LONGEST_DURATION || time.seconds > LONGEST_DURATION
			: time.seconds < FIRST_SECOND || time.seconds > LAST_SECOND)
		return encoder_refuse(encoder, value, "it is out of the range of Protobuf's type");

	if (known == KNOWN_DATE)
	{
		j2date((int) (time.seconds / SECS_PER_DAY) + UNIX_EPOCH_JDATE, &year, &month, &day);
		members[0] = encoder_integer_field("year", year);
		members[1] = encoder_integer_field("month", month);
		members[2] = encoder_integer_field("day", day);
		return 3;
	}

	/* A Duration's two fields have the same sign. */
	if (known == KNOWN_DURATION && time.seconds < 0 && time.nanos > 0)
		time = (Seconds){time.seconds + 1, time.nanos - NANOS_PER_SECOND};
	members[0] = encoder_integer_field("nanos", time.nanos);
	members[1] = encoder_integer_field("seconds", time.seconds);
	if (known != KNOWN_TIME)
		return 2;
	members[1].integer %= SECS_PER_MINUTE;
	members[2] = encoder_integer_field("minutes", time.seconds / SECS_PER_MINUTE % MINS_PER_HOUR);
	members[3] = encoder_integer_field("hours", time.seconds / SECS_PER_HOUR);
	return 4;
}

/* The same for a decimal.  `field` is NULL for the outermost message. */
static int
spell_decimal(Encoder *encoder, const ProtobufField *field, const Value *value, Value *members)
{
	bool has_scale = field && field->has_scale;
	int scale = has_scale ? field->scale : 0;
	Span unscaled;

	if (has_scale ? !exact_unscaled(encoder, value, field->precision, scale, &unscaled)
				  : !exact_scaled(encoder, value, &scale, &unscaled))
		return 0;
	members[0] = encoder_bytes_field("value", unscaled);
	members[1] = encoder_integer_field("scale", scale);
	return 2;
}

static bool
write_spelled(Encoder *encoder, const ProtobufMessage *message, const ProtobufField *field,
			  const Value *value)
{
	Value object[5];
	int count = message->known == KNOWN_DECIMAL || message->known == KNOWN_SCALED_DECIMAL
					? spell_decimal(encoder, field, value, object + 1)
					: spell_time(encoder, message->known, value, object + 1);

	object[0] = (Value){VALUE_OBJECT, .size = count, .span = count + 1};
	return count > 0 && (write_fields(encoder, message, object) ||
						 encoder_mismatch(encoder, value, "a message"));
}

/* Whether a string is a number in decimal digits, such as "-2.50" or "1e3". */
static bool
spells_decimal(const Value *value)
{
	char *text = pnstrdup(value->bytes, value->size);
	char *end;

	(void) strtod(text, &end);
	return value->size > 0 && end == text + value->size &&
		   strspn(text, "0123456789+-.eE") == value->size;
}

/* A google.type.Decimal is a string that holds a number. */
static bool
write_digits(Encoder *encoder, const ProtobufField *field, const Value *value)
{
	Span digits;

	if (!render_is_number(value) && (value->kind != VALUE_STRING || !spells_decimal(value)))
		return encoder_mismatch(encoder, value, "a decimal");
	digits = render_scalar(value);
	return write_tagged(encoder, field,
						&(Value){VALUE_STRING, .size = digits.size, .bytes = digits.bytes});
}

static bool
write_message(Encoder *encoder, const ProtobufMessage *message, const ProtobufField *field,
			  const Value *value)
{
	bool fits;

	check_stack_depth();
	if (!descend(encoder, value))
		return false;
	if (message->known == KNOWN_WRAPPER && strcmp(message->name, "google.type.Decimal") == 0)
		fits = write_digits(encoder, message->fields, value);
	else if (message->known == KNOWN_WRAPPER)
		fits = write_field(encoder, message->fields, value);
	else if (message->known == KNOWN_VALUE)
		fits = write_any_value(encoder, message->fields, value);
	else if (message->known != KNOWN_NONE && value->kind != VALUE_OBJECT)
		fits = write_spelled(encoder, message, field, value);
	else
		fits = write_fields(encoder, message, value);
	encoder->depth--;
	return fits;
}

/* Writes the number of indexes, and then the index of each message from the outermost down. */
static void
write_indexes(Encoder *encoder, const ProtobufMessage *message, int count)
{
	if (message->parent)
		write_indexes(encoder, message->parent, count + 1);
	else
		encoder_zigzag(encoder, count);
	encoder_zigzag(encoder, message->index);
}

bool
protobuf_write(Encoder *encoder, const ProtobufMessage *message, const Value *value)
{
	/* The file's first message has a short form. */
	if (!message->parent && message->index == 0)
		encoder_zigzag(encoder, 0);
	else
		write_indexes(encoder, message, 1);
	return write_message(encoder, message, NULL, value);
}
