/*
 * outline.c
 *		The names and SQL types that would hold a value, from its schema or from the value itself.
 *
 * A parsed value keeps only what its conversion needs: a null has no type, and every integer has 64
 * bits.  So we go back to the schema, which the reader still has, and walk it beside the value.  A
 * Connect or Protobuf schema is first restated as an Avro type, so that one walk serves all.
 *
 * Where the schema does not describe the value, the value speaks for itself.  That also covers
 * MongoDB's events, whose schema says "string" where mongodb.c has since put a document.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "datatype/timestamp.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "format/convert/epoch.h"
#include "format/names.h"
#include "format/outline.h"

/*
 * Avro's records can refer to themselves and to each other, so a short schema can have endless
 * fields.  Past these limits, a struct that is null or absent is described without its fields.
 */
#define MAX_ABSENT_DEPTH 8
#define MAX_ABSENT_FIELDS 10000

/* Bounds the search for a name among a struct's fields.  No table has this many columns. */
#define MAX_SEARCHED_FIELDS 4096

static Oid
type_of_logical(Logical logical, int scale)
{
	switch (logical)
	{
		case LOGICAL_NONE:
			break;
		case LOGICAL_TEXT:
			return scale == TEXT_LOCAL_DATE		   ? DATEOID
				   : scale == TEXT_LOCAL_TIME	   ? TIMEOID
				   : scale == TEXT_LOCAL_TIMESTAMP ? TIMESTAMPOID
				   : scale == TEXT_SET			   ? TEXTARRAYOID
												   : TEXTOID;
		case LOGICAL_JSON:
			return JSONBOID;
		case LOGICAL_DECIMAL:
		case LOGICAL_SCALED:
			return NUMERICOID;
		case LOGICAL_UUID:
			return UUIDOID;
		case LOGICAL_BITS:
			/* Only a column of type bit gets back the leading zeros that Debezium leaves out. */
			return scale > 0 ? BITOID : VARBITOID;
		case LOGICAL_INTERVAL:
		case LOGICAL_DURATION:
			return INTERVALOID;
		case LOGICAL_DATE:
			return DATEOID;
		case LOGICAL_TIME:
			return TIMEOID;
		case LOGICAL_TIMESTAMP:
			return TIMESTAMPTZOID;
		case LOGICAL_LOCAL_TIMESTAMP:
			return TIMESTAMPOID;
		case LOGICAL_YEAR:
			return INT4OID;
	}
	return InvalidOid;
}

bool
outline_exceeds_day(const Value *value)
{
	return value->kind != VALUE_NULL && value->logical == LOGICAL_TIME &&
		   (uint64) epoch_logical_microseconds(value) > USECS_PER_DAY;
}

Oid
outline_type_of(const Value *value)
{
	int64_t integer;

	if (value->kind != VALUE_NULL && value->logical != LOGICAL_NONE)
		return type_of_logical(value->logical, value->scale);
	switch ((ValueKind) value->kind)
	{
		case VALUE_NULL:
			break;
		case VALUE_BOOLEAN:
			return BOOLOID;
		case VALUE_INTEGER:
		case VALUE_NUMBER:
			return value_to_integer(value, &integer) ? INT8OID : NUMERICOID;
		case VALUE_FLOAT:
			return FLOAT4OID;
		case VALUE_DOUBLE:
			return FLOAT8OID;
		case VALUE_STRING:
		case VALUE_CELL:
			return TEXTOID;
		case VALUE_BYTES:
			return BYTEAOID;
		case VALUE_ARRAY:
		case VALUE_OBJECT:
			return JSONBOID;
	}
	return InvalidOid;
}

/* The types of numbers from the narrowest, counting from 1.  Returns 0 for any other type. */
static int
number_rank(Oid type)
{
	static const Oid numbers[] = {INT2OID, INT4OID, INT8OID, FLOAT4OID, FLOAT8OID, NUMERICOID};

	for (int i = 0; i < (int) lengthof(numbers); i++)
	{
		if (numbers[i] == type)
			return i + 1;
	}
	return 0;
}

Oid
outline_common_type(Oid a, Oid b)
{
	if (a == b || !OidIsValid(a) || !OidIsValid(b))
		return OidIsValid(a) ? a : b;
	if (number_rank(a) > number_rank(b))
		return outline_common_type(b, a);
	if ((a == TIMEOID && b == INTERVALOID) || (a == INTERVALOID && b == TIMEOID))
		return INTERVALOID;
	if (number_rank(a) == 0)
		return (a == TEXTOID && b == UUIDOID) || (a == UUIDOID && b == TEXTOID) ? TEXTOID
																				: JSONBOID;

	/* A float would round a large integer. */
	return b == FLOAT4OID || (b == FLOAT8OID && a != FLOAT4OID) ? NUMERICOID : b;
}

static Oid
type_of_string(const AvroType *type)
{
	switch (type->refinement)
	{
		case REFINED_UUID:
			return UUIDOID;
#ifdef USE_LIBXML
		case REFINED_XML:
			return XMLOID;
#endif
		case REFINED_ZONED_TIME:
			return TIMETZOID;
		case REFINED_ZONED_TIMESTAMP:
			return TIMESTAMPTZOID;
		case REFINED_INTERVAL:
			return INTERVALOID;
		default:
			return type_of_logical(type->logical, type->scale);
	}
}

/* A union stands for its branches, and any other type for itself. */
static uint32
branch_count(const AvroType *type)
{
	return !type ? 0 : (type->kind == AVRO_UNION ? type->size : 1);
}

static const AvroType *
branch_at(const AvroType *type, uint32 index)
{
	return type->kind == AVRO_UNION ? type->members[index].type : type;
}

static Oid declared_type(const AvroType *type);

/* An array of structs or of arrays is jsonb, since the inner arrays may differ in length. */
static Oid
type_of_array(const AvroType *items)
{
	Oid element = declared_type(items);
	Oid array = OidIsValid(element) ? get_array_type(element) : InvalidOid;

	for (uint32 i = 0; element == JSONBOID && i < branch_count(items); i++)
	{
		if (branch_at(items, i)->kind != AVRO_NULL && branch_at(items, i)->logical != LOGICAL_JSON)
			return JSONBOID;
	}
	return OidIsValid(array) ? array : JSONBOID;
}

static Oid
declared_type(const AvroType *type)
{
	Oid common = InvalidOid;

	check_stack_depth();
	if (!type)
		return InvalidOid;
	if (type->logical != LOGICAL_NONE && type->kind != AVRO_STRING)
		return type_of_logical(type->logical, type->scale);
	switch ((AvroKind) type->kind)
	{
		case AVRO_NULL:
			break;
		case AVRO_BOOLEAN:
			return BOOLOID;
		case AVRO_INT:
			return type->refinement == REFINED_SMALL ? INT2OID : INT4OID;
		case AVRO_LONG:
			return INT8OID;
		case AVRO_FLOAT:
			return FLOAT4OID;
		case AVRO_DOUBLE:
			return FLOAT8OID;
		case AVRO_BYTES:
		case AVRO_FIXED:
			return BYTEAOID;
		case AVRO_STRING:
		case AVRO_ENUM:
			return type_of_string(type);
		case AVRO_BIG_DECIMAL:
			return NUMERICOID;
		case AVRO_RECORD:
		case AVRO_MAP:
			return JSONBOID;
		case AVRO_ARRAY:
			return type_of_array(type->members->type);
		case AVRO_UNION:
			for (uint32 i = 0; i < type->size; i++)
				common = outline_common_type(common, declared_type(type->members[i].type));
			break;
	}
	return common;
}

static Span
name_of_member(const AvroMember *member)
{
	return (Span){member->name, (int) member->name_size};
}

/* Finds a record's field.  Values mostly follow the schema's order, so `guess` is tried first. */
static const AvroMember *
find_member(const AvroType *record, Span name, uint32 guess)
{
	for (uint32 i = 0; i < Min(record->size, MAX_SEARCHED_FIELDS); i++)
	{
		const AvroMember *member = &record->members[(guess + i) % record->size];

		if (names_equal(name_of_member(member), name))
			return member;
	}
	return NULL;
}

/* How many of the object's fields the record declares. */
static uint32
count_declared(const AvroType *record, const Value *object)
{
	uint32 position = 0;
	uint32 count = 0;

	value_foreach (field, object)
	{
		CHECK_FOR_INTERRUPTS();
		count += find_member(record, names_of_field(field), position++) != NULL;
	}
	return count;
}

/*
 * The branch that describes an array or an object, or NULL.  The parser does not say which of a
 * union's records it read, so we take the one with the object's fields.
 */
static const AvroType *
branch_for(const AvroType *type, const Value *container)
{
	const AvroType *best = NULL;

	for (uint32 i = 0; i < branch_count(type); i++)
	{
		const AvroType *branch = branch_at(type, i);

		if (branch->kind == (container->kind == VALUE_ARRAY ? AVRO_ARRAY : AVRO_MAP))
			best = branch;
		else if (branch->kind == AVRO_RECORD && container->kind == VALUE_OBJECT)
		{
			uint32 count = count_declared(branch, container);

			if (count == container->size && count == branch->size)
				return branch;
			if (!best && (count > 0 || container->size == 0))
				best = branch;
		}
	}
	return best;
}

/* The record that a null stands for, if the type has just one. */
static const AvroType *
only_record(const AvroType *type)
{
	const AvroType *record = NULL;

	for (uint32 i = 0; i < branch_count(type); i++)
	{
		if (branch_at(type, i)->kind != AVRO_RECORD)
			continue;
		if (record)
			return NULL;
		record = branch_at(type, i);
	}
	return record;
}

static Outline *describe(Span name, const AvroType *type, const Value *value, int absent_depth,
						 int *absent_fields);

/* The record's fields in the schema's order, and then any others that the object has. */
static List *
describe_record(const AvroType *record, const Value *object, int absent_depth, int *absent_fields)
{
	const Value **values = palloc0(record->size * sizeof(Value *));
	List *declared = NIL;
	List *others = NIL;
	uint32 position = 0;

	if (object)
	{
		value_foreach (field, object)
		{
			const AvroMember *member = find_member(record, names_of_field(field), position++);

			if (member)
				values[member - record->members] = field;
			else
				others =
					lappend(others, describe(names_of_field(field), NULL, field, 0, absent_fields));
		}
	}
	for (uint32 i = 0; i < record->size; i++)
		declared =
			lappend(declared, describe(name_of_member(&record->members[i]), record->members[i].type,
									   values[i], absent_depth, absent_fields));
	return list_concat(declared, others);
}

/*
 * `type` is NULL without a schema, and `value` is NULL for a field that is absent.  `absent_depth`
 * counts the null structs around it, and `absent_fields` the fields that all null structs have had.
 */
static Outline *
describe(Span name, const AvroType *type, const Value *value, int absent_depth, int *absent_fields)
{
	Outline *outline = palloc0(sizeof(Outline));
	bool is_absent = !value || value->kind == VALUE_NULL;
	const AvroType *branch = is_absent ? only_record(type) : NULL;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	outline->name = (Span){memcpy(palloc(name.size), name.bytes, name.size), name.size};

	/* Connect writes a map whose keys are not strings as an array. */
	if (!is_absent && value_is_container(value) && !(branch = branch_for(type, value)) &&
		!(type && type->kind == AVRO_MAP))
		type = NULL;
	outline->type = declared_type(type);
	outline->is_declared = OidIsValid(outline->type);
	if (!outline->is_declared && value)
		outline->type = outline_type_of(value);
	if (outline->type == TIMEOID && value && outline_exceeds_day(value))
		outline->type = INTERVALOID;
	if (outline->type != JSONBOID)
		return outline;

	if (is_absent && branch && absent_depth < MAX_ABSENT_DEPTH &&
		*absent_fields < MAX_ABSENT_FIELDS)
	{
		*absent_fields += (int) branch->size;
		outline->fields = describe_record(branch, NULL, absent_depth + 1, absent_fields);
	}
	else if (!is_absent && branch && branch->kind == AVRO_RECORD)
		outline->fields = describe_record(branch, value, 0, absent_fields);
	else if (!is_absent && value->kind == VALUE_OBJECT)
	{
		value_foreach (field, value)
			outline->fields =
				lappend(outline->fields,
						describe(names_of_field(field), branch ? branch->members->type : NULL,
								 field, 0, absent_fields));
	}
	return outline;
}

/* The reader takes a value out of Connect's envelope, and then has no JSON text for it. */
static bool
has_connect_schema(const Reader *reader)
{
	return reader->format == FORMAT_JSON && reader->json.size == 0;
}

/* Follows the schema from the document's root down to the value.  NULL if it has no type there. */
static const AvroType *
find_type(const Reader *reader, const Value *value)
{
	const Value *at = reader->source.document.values;
	const AvroType *type = writer_schema_as_avro(&reader->schema);

	if (!value_is_in(&reader->source.document, value))
		return NULL;
	if (has_connect_schema(reader))
		type = envelope_as_avro(&reader->connect);
	while (type && at < value)
	{
		const AvroMember *member;

		type = branch_for(type, at);
		if (!type)
			break;
		member = type->members;
		for (at++; at + at->span <= value;)
			at += at->span;
		if (type->kind == AVRO_RECORD)
			member = find_member(type, names_of_field(at), 0);
		type = member ? member->type : NULL;
	}
	return type;
}

Outline *
outline_of(const Reader *reader, const Value *value)
{
	int absent_fields = 0;
	Outline *outline = describe(value->name ? names_of_field(value) : (Span){"", 0},
								find_type(reader, value), value, 0, &absent_fields);

	if (reader->format == FORMAT_INTEGER)
		outline->type = INT4OID;
	return outline;
}

uint64
outline_schema_id(const Reader *reader)
{
	if (options_needs_schema(reader->format))
		return writer_schema_hash(&reader->schema);
	return has_connect_schema(reader) ? envelope_schema_hash(&reader->connect) : 0;
}
