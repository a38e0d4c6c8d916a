/*
 * placeholder.c
 *		Debezium's placeholder for a large value that an update left alone, and that it did not
 * send.
 */
#include "postgres.h"

#include "common/md5.h"

#include "format/convert/render.h"
#include "format/placeholder.h"

/* Whether an array of integers spells the placeholder, one byte in each element. */
static bool
is_placeholder_bytes(const Value *array, const char *placeholder)
{
	int64_t integer;

	value_foreach (member, array)
	{
		if (!value_to_integer(member, &integer) || integer != (int8) *placeholder++)
			return false;
	}
	return true;
}

/*
 * In an array of UUIDs, Debezium writes the version 3 UUID of the placeholder, with no namespace.
 */
static bool
is_placeholder_uuid(const Value *value, const char *placeholder)
{
	uint8 digest[MD5_DIGEST_LENGTH];
	Value uuid = {.kind = VALUE_BYTES, .logical = LOGICAL_UUID, .bytes = (char *) digest};
	const char *error;

	if (value->kind != VALUE_STRING || value->size != 36 || value->bytes[14] != '3' ||
		!pg_md5_binary(placeholder, strlen(placeholder), digest, &error))
		return false;
	digest[6] = (digest[6] & 0x0F) | 0x30;
	digest[8] = (digest[8] & 0x3F) | 0x80;
	return memcmp(render_scalar(&uuid).bytes, value->bytes, value->size) == 0;
}

/*
 * The placeholder's form depends on the column's type: the text itself, its bytes, or an array or a
 * map that holds nothing else.
 */
bool
placeholder_matches(const FormatOptions *options, const Value *value)
{
	const char *placeholder = options->unavailable_value;
	size_t size = strlen(placeholder);
	Value decoded;

	if (value_is_container(value) && value->span == 2)
		return value->kind == VALUE_OBJECT
				   ? value_is_named(value + 1, placeholder) && value_equals(value + 1, placeholder)
				   : placeholder_matches(options, value + 1) ||
						 is_placeholder_uuid(value + 1, placeholder);
	if (value->kind == VALUE_ARRAY)
		return value->size == size && is_placeholder_bytes(value, placeholder);
	if (value->size == size)
		return value_equals(value, placeholder);
	if (value->kind != VALUE_STRING)
		return false;
	if (value->size == (size + 2) / 3 * 4 && convert_base64(value, &decoded))
		return value_equals(&decoded, placeholder);
	return value->size == 2 * size + 7 &&
		   value_equals(value, psprintf("{\"%s\":\"%s\"}", placeholder, placeholder));
}
