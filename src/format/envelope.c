/*
 * envelope.c
 *		Kafka Connect's schema around a JSON value, and Debezium's placeholder for unsent values.
 *
 * The converter repeats the schema in every record, where it is often ten times the size of the
 * payload.  So a record that starts with the same bytes as the last record is parsed from its
 * payload onwards, and reuses the compiled schema.
 */
#include "postgres.h"

#include "common/md5.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "format/convert/render.h"
#include "format/envelope.h"
#include "format/json/json.h"

/* A Connect schema, reduced to what changes the meaning of a JSON value. */
typedef struct ConnectType
{
	Span field; /* its name in a struct */
	bool is_bytes;
	bool is_integer;
	uint8 logical;
	int16 scale;
	int field_count;
	struct ConnectType *fields;	 /* sorted by name */
	struct ConnectType *members; /* of an array or a map */
} ConnectType;

static int
compare_fields(const void *left, const void *right)
{
	const Span *a = &((const ConnectType *) left)->field;
	const Span *b = &((const ConnectType *) right)->field;

	return a->size != b->size ? a->size - b->size : memcmp(a->bytes, b->bytes, a->size);
}

static Span
copy_span(const char *bytes, size_t size)
{
	return (Span){memcpy(palloc(size), bytes, size), (int) size};
}

/* Fills `type`, which starts as zeros.  The result shares no memory with the record. */
static void
compile(ConnectType *type, const Value *schema)
{
	const Value *kind = value_member(schema, "type");
	const Value *fields = value_member(schema, "fields");
	const Value *members = value_member(schema, value_equals(kind, "map") ? "values" : "items");

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	type->is_bytes = value_equals(kind, "bytes");
	type->is_integer = value_equals(kind, "int64") || value_equals(kind, "int32");
	type->logical = value_connect_logical(value_member(schema, "name"),
										  value_member(schema, "parameters"), &type->scale);
	if (type->logical == LOGICAL_NONE && value_equals(kind, "string"))
		type->logical = LOGICAL_TEXT;

	if (members)
		compile(type->members = palloc0(sizeof(ConnectType)), members);
	if (!fields || fields->kind != VALUE_ARRAY)
		return;
	type->fields = palloc0(fields->size * sizeof(ConnectType));
	value_foreach (field, fields)
	{
		const Value *name = value_member(field, "field");

		if (!name || name->kind != VALUE_STRING)
			ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
					errmsg("a field in the Connect schema has no name"));
		type->fields[type->field_count].field = copy_span(name->bytes, name->size);
		compile(&type->fields[type->field_count++], field);
	}
	qsort(type->fields, type->field_count, sizeof(ConnectType), compare_fields);
}

static _Noreturn void
refuse_mismatch(Source *source, const Value *value, const char *expected)
{
	source->current = value;
	ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
			errmsg("the value is not %s, as its Connect schema says", expected));
}

static void
apply_to_scalar(const ConnectType *type, Source *source, Value *value)
{
	int64_t integer;

	if (value->kind == VALUE_STRING && type->is_bytes)
	{
		if (!convert_base64(value, value))
			refuse_mismatch(source, value, "base64");
		if (type->logical != LOGICAL_DECIMAL && type->logical != LOGICAL_BITS)
			return;
	}
	else if (value->kind == VALUE_NUMBER && type->logical >= LOGICAL_DATE)
	{
		if (!value_to_integer(value, &integer))
			refuse_mismatch(source, value, "an integer");
		value->kind = VALUE_INTEGER;
		value->integer = integer;
	}
	else if (value->kind == VALUE_NUMBER && type->is_integer && value_to_integer(value, &integer))
	{
		/* Only a number without a schema may be taken for one of Debezium's wall clocks. */
		value->kind = VALUE_INTEGER;
		value->integer = integer;
		return;
	}
	else if (value->kind != VALUE_STRING ||
			 (type->logical != LOGICAL_TEXT && type->logical != LOGICAL_JSON))
		return;
	value->logical = type->logical;
	value->scale = type->scale;
}

/* Marks the value and its members with their logical types, and decodes base64 into bytes. */
static void
apply(const ConnectType *type, Source *source, Value *value)
{
	if (!value_is_container(value))
	{
		apply_to_scalar(type, source, value);
		return;
	}

	check_stack_depth();
	if (type->logical == LOGICAL_SCALED && value->kind == VALUE_OBJECT)
		value->logical = LOGICAL_SCALED;
	value_foreach (member, value)
	{
		ConnectType wanted = {.field = {member->name, (int) member->name_size}};
		const ConnectType *inner = type->members;

		CHECK_FOR_INTERRUPTS();
		if (type->fields && member->name)
			inner =
				bsearch(&wanted, type->fields, type->field_count, sizeof(wanted), compare_fields);
		if (inner)
			apply(inner, source, member);
	}
}

bool
envelope_parse_known(ConnectSchema *schema, Source *source, Span text)
{
	int start = schema->prefix.size;

	while (text.size > 0 && json_is_space(text.bytes[text.size - 1]))
		text.size--;
	if (start == 0 || text.size <= start || text.bytes[text.size - 1] != '}' ||
		memcmp(text.bytes, schema->prefix.bytes, start) != 0 ||
		!json_parse(&source->document, text.bytes + start, text.size - 1 - start))
		return false;
	apply(schema->type, source, source->document.values);
	return true;
}

/* Compiles the schema, and keeps the text before the payload to recognize it next time. */
static void
remember(ConnectSchema *schema, const Value *description, const Value *payload, Span text)
{
	uintptr_t name_offset = (uintptr_t) payload->name - (uintptr_t) text.bytes;
	MemoryContext caller;
	ConnectType *type;

	schema->prefix.size = 0;
	if (schema->context)
		MemoryContextReset(schema->context);
	else
		schema->context = AllocSetContextCreate(schema->parent, "kafkastream connect schema",
												ALLOCSET_SMALL_SIZES);

	caller = MemoryContextSwitchTo(schema->context);
	schema->type = type = palloc0(sizeof(ConnectType));
	compile(type, description);

	/* A name with escapes in it is a copy, and says nothing about where the payload starts. */
	if (description < payload && name_offset < (uintptr_t) text.size)
	{
		const char *colon = memchr(payload->name, ':', text.size - name_offset);

		schema->prefix = copy_span(text.bytes, colon + 1 - text.bytes);
	}
	MemoryContextSwitchTo(caller);
}

bool
envelope_unwrap(ConnectSchema *schema, Source *source, Span text)
{
	Document *document = &source->document;
	const Value *description = value_member(document->values, "schema");
	const Value *payload = value_member(document->values, "payload");

	if (!description || !payload || document->values->size != 2 ||
		(description->kind != VALUE_NULL && description->kind != VALUE_OBJECT))
		return false;
	remember(schema, description, payload, text);

	document->count = payload->span;
	memmove(document->values, payload, document->count * sizeof(Value));
	document->values->name = NULL;
	document->values->name_size = 0;
	apply(schema->type, source, document->values);
	return true;
}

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
envelope_is_unavailable(const FormatOptions *options, const Value *value)
{
	const char *placeholder = options->unavailable_value;
	size_t size = strlen(placeholder);
	Value decoded;

	if (value_is_container(value) && value->span == 2)
		return value->kind == VALUE_OBJECT
				   ? value_is_named(value + 1, placeholder) && value_equals(value + 1, placeholder)
				   : envelope_is_unavailable(options, value + 1) ||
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
