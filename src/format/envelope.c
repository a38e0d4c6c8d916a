/*
 * envelope.c
 *		Kafka Connect's schema around a JSON value.
 *
 * The converter repeats the schema in every record, where it is often ten times the size of the
 * payload.  So a record that starts with the same bytes as the last record is parsed from its
 * payload onwards, and reuses the compiled schema.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "format/convert/render.h"
#include "format/envelope.h"
#include "format/json/json.h"
#include "format/names.h"

/* A Connect schema, reduced to what changes the meaning of a JSON value or its column's type. */
typedef struct ConnectType
{
	Span field;	  /* its name in a struct */
	int position; /* in that struct */
	uint8 kind;	  /* an AvroKind; AVRO_NULL if the type is not known */
	uint8 logical;
	uint8 refinement;
	int16 scale;
	int field_count;
	struct ConnectType *fields;	   /* sorted by name */
	struct ConnectType **in_order; /* the same fields, by their position */
	struct ConnectType *members;   /* of an array or a map */
	uint64 hash;				   /* of all the above */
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

static AvroKind
kind_of(const Value *name)
{
	static const struct
	{
		const char *name;
		AvroKind kind;
	} kinds[] = {
		{"string", AVRO_STRING},  {"int64", AVRO_LONG},		 {"int32", AVRO_INT},
		{"struct", AVRO_RECORD},  {"boolean", AVRO_BOOLEAN}, {"bytes", AVRO_BYTES},
		{"double", AVRO_DOUBLE},  {"float", AVRO_FLOAT},	 {"int16", AVRO_INT},
		{"int8", AVRO_INT},		  {"array", AVRO_ARRAY},	 {"map", AVRO_MAP},
		{"float64", AVRO_DOUBLE}, {"float32", AVRO_FLOAT},
	};

	for (size_t i = 0; i < lengthof(kinds); i++)
	{
		if (value_equals(name, kinds[i].name))
			return kinds[i].kind;
	}
	return AVRO_NULL;
}

/* Fills `type`, which starts as zeros.  The result shares no memory with the record. */
static void
compile(ConnectType *type, const Value *schema)
{
	const Value *kind = value_member(schema, "type");
	const Value *meaning = value_member(schema, "name");
	const Value *fields = value_member(schema, "fields");
	const Value *members = value_member(schema, value_equals(kind, "map") ? "values" : "items");

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	type->kind = kind_of(kind);
	type->refinement = value_connect_refinement(meaning, kind);
	type->logical =
		value_connect_logical(meaning, value_member(schema, "parameters"), &type->scale);
	if (type->logical == LOGICAL_NONE && type->kind == AVRO_STRING)
		type->logical = LOGICAL_TEXT;
	type->hash = hash_bytes_extended((const unsigned char *) type->field.bytes, type->field.size,
									 (uint64) (uint16) type->scale << 24 | type->refinement << 16 |
										 type->logical << 8 | type->kind);

	if (members)
	{
		compile(type->members = palloc0(sizeof(ConnectType)), members);
		type->hash = hash_combine64(type->hash, type->members->hash);
	}
	if (!fields || fields->kind != VALUE_ARRAY)
		return;
	type->fields = palloc0(fields->size * sizeof(ConnectType));
	value_foreach (field, fields)
	{
		const Value *name = value_member(field, "field");
		ConnectType *inner = &type->fields[type->field_count];

		if (!name || name->kind != VALUE_STRING)
			ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
					errmsg("a field in the Connect schema has no name"));
		inner->field = copy_span(name->bytes, name->size);
		inner->position = type->field_count++;
		compile(inner, field);
		type->hash = hash_combine64(type->hash, inner->hash);
	}
	qsort(type->fields, type->field_count, sizeof(ConnectType), compare_fields);
	type->in_order = palloc(type->field_count * sizeof(ConnectType *));
	for (int i = 0; i < type->field_count; i++)
		type->in_order[type->fields[i].position] = &type->fields[i];
}

/* The converter writes a struct's fields in the schema's order, so we try that position first. */
static inline const ConnectType *
find_field(const ConnectType *type, const Value *member, int position)
{
	Span name = names_of_field(member);

	if (position < type->field_count && names_equal(type->in_order[position]->field, name))
		return type->in_order[position];
	return bsearch(&(ConnectType){.field = name}, type->fields, type->field_count,
				   sizeof(ConnectType), compare_fields);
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

	if (value->kind == VALUE_STRING && type->kind == AVRO_BYTES)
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
	else if (value->kind == VALUE_NUMBER && (type->kind == AVRO_LONG || type->kind == AVRO_INT) &&
			 value_to_integer(value, &integer))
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

/* Connect writes a map whose keys are not strings as [[key, value], ...]. */
static Value *
value_of_pair(Value *pair)
{
	return pair->kind == VALUE_ARRAY && pair->size == 2 ? pair + 1 + pair[1].span : pair;
}

/* Marks the value and its members with their logical types, and decodes base64 into bytes. */
static void
apply(const ConnectType *type, Source *source, Value *value)
{
	bool has_pairs = type->kind == AVRO_MAP && value->kind == VALUE_ARRAY;
	int position = 0;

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
		const ConnectType *inner =
			type->fields && member->name ? find_field(type, member, position++) : type->members;

		CHECK_FOR_INTERRUPTS();
		if (inner)
			apply(inner, source, has_pairs ? value_of_pair(member) : member);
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

static const AvroType *
as_avro(const ConnectType *type)
{
	AvroType *result;

	check_stack_depth();
	if (!type || type->kind == AVRO_NULL)
		return NULL;
	result = palloc(sizeof(AvroType));
	*result = (AvroType){type->kind, type->logical, type->refinement, type->scale};
	result->members = palloc0(Max(type->field_count, 1) * sizeof(AvroMember));
	if (type->kind != AVRO_RECORD)
	{
		result->members->type = as_avro(type->members);
		return result;
	}
	for (; (int) result->size < type->field_count; result->size++)
	{
		const ConnectType *field = &type->fields[result->size];

		result->members[field->position] =
			(AvroMember){field->field.bytes, field->field.size, as_avro(field)};
	}
	return result;
}

const AvroType *
envelope_as_avro(const ConnectSchema *schema)
{
	return as_avro(schema->type);
}

uint64
envelope_schema_hash(const ConnectSchema *schema)
{
	return schema->type && schema->type->kind != AVRO_NULL ? schema->type->hash | 1 : 0;
}
