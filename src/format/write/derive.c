/*
 * derive.c
 *		A schema for the values of a PostgreSQL type.
 *
 * Every column becomes an optional field, except an array in Protobuf, since a row can hold NULL
 * whatever its table says.  That also makes a new column a compatible change.  A type with no exact
 * equivalent becomes a string.
 *
 * The same type must always give the same text, or each release would register new versions.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "format/write/derive.h"
#include "format/write/exact.h"

#define AVRO_LOGICAL(type, name) "{\"type\":\"" type "\",\"logicalType\":\"" name "\"}"
#define AVRO_STRING_TYPE "\"string\""
#define AVRO_JSON_TYPE "{\"type\":\"string\",\"sqlType\":\"JSON\"}"

typedef struct Scalar
{
	const char *avro;
	const char *protobuf;
	const char *json;		 /* NULL for any JSON */
	const char *json_format; /* or NULL */
	const char *import;		 /* the file that has the Protobuf type, or NULL */
} Scalar;

typedef struct Deriver
{
	StringInfoData text;
	List *rows;	 /* the shapes that have a record or a message, in order */
	List *names; /* theirs */
} Deriver;

static const Scalar scalars[] = {
	[SHAPE_BOOLEAN] = {"\"boolean\"", "bool", "boolean"},
	[SHAPE_SMALLINT] = {"\"int\"", "int32", "integer"},
	[SHAPE_INTEGER] = {"\"int\"", "int32", "integer"},
	[SHAPE_BIGINT] = {"\"long\"", "int64", "integer"},
	[SHAPE_REAL] = {"\"float\"", "float", "number"},
	[SHAPE_DOUBLE] = {"\"double\"", "double", "number"},
	[SHAPE_NUMERIC] = {AVRO_STRING_TYPE, ".confluent.type.Decimal", "number", NULL,
					   "confluent/type/decimal.proto"},
	[SHAPE_TEXT] = {AVRO_STRING_TYPE, "string", "string"},
	[SHAPE_BYTEA] = {"\"bytes\"", "bytes", "string"},
	[SHAPE_UUID] = {AVRO_LOGICAL("string", "uuid"), "string", "string", "uuid"},
	[SHAPE_DATE] = {AVRO_LOGICAL("int", "date"), ".google.type.Date", "string", "date",
					"google/type/date.proto"},
	[SHAPE_TIME] = {AVRO_LOGICAL("long", "time-micros"), ".google.type.TimeOfDay", "string", NULL,
					"google/type/timeofday.proto"},
	[SHAPE_TIMESTAMP] = {AVRO_LOGICAL("long", "local-timestamp-micros"), "string", "string"},
	[SHAPE_TIMESTAMPTZ] = {AVRO_LOGICAL("long", "timestamp-micros"), ".google.protobuf.Timestamp",
						   "string", "date-time", "google/protobuf/timestamp.proto"},
	[SHAPE_INTERVAL] = {AVRO_STRING_TYPE, "string", "string"},
	[SHAPE_JSON] = {AVRO_JSON_TYPE, "string"},
	[SHAPE_JSONB] = {AVRO_JSON_TYPE, "string"},
	[SHAPE_OTHER] = {AVRO_STRING_TYPE, "string", "string"},
};

static bool
is_name_byte(char c, bool is_first)
{
	return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' ||
		   (c >= '0' && c <= '9' && !is_first);
}

/* Avro and Protobuf allow the same names. */
static const char *
column_name(const ShapeColumn *column)
{
	for (int i = 0; i < column->name.size; i++)
	{
		if (!is_name_byte(column->name.bytes[i], i == 0))
			ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
					errmsg("cannot derive a schema: column \"%s\" has no valid name for a field",
						   convert_printable(column->name.bytes, column->name.size)),
					errhint("Use AS to give it a name of ASCII letters, digits and underscores."));
	}
	return column->name.bytes;
}

/* Raises an error unless every column has a name of its own and a known type. */
static void
check_columns(const Shape *row)
{
	for (int i = 0; i < row->column_count; i++)
	{
		const ShapeColumn *column = &row->columns[i];
		const Shape *inner = column->shape;
		const char *name = convert_printable(column->name.bytes, column->name.size);

		while (inner->kind == SHAPE_ARRAY)
			inner = inner->element;
		if (inner->kind == SHAPE_ANY_ROW)
			ereport(ERROR, errcode(ERRCODE_INDETERMINATE_DATATYPE),
					errmsg("cannot derive a schema: column \"%s\" has the type record", name),
					errhint("Cast it to a composite type."));
		for (int j = 0; j < i; j++)
		{
			if (strcmp(row->columns[j].name.bytes, column->name.bytes) == 0)
				ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
						errmsg("cannot derive a schema: two columns are named \"%s\"", name),
						errhint("Use AS to rename one of them."));
		}
	}
}

/* The type's name as a class would have it: order_line gives OrderLine, and a query's row Row. */
static char *
class_name(const Shape *row)
{
	const char *at = row->type == RECORDOID ? "row" : get_rel_name(get_typ_typrelid(row->type));
	StringInfoData name;
	bool starts_word = true;

	initStringInfo(&name);
	for (; at && *at; at++)
	{
		bool is_kept = *at != '_' && is_name_byte(*at, name.len == 0);

		if (is_kept)
			appendStringInfoChar(&name, (char) (starts_word ? pg_ascii_toupper(*at) : *at));
		starts_word = !is_kept;
	}
	return name.len > 0 ? name.data : "Row";
}

/* The name of a row's record or message.  `is_new` says whether it has yet to be defined. */
static const char *
row_name(Deriver *deriver, const Shape *row, bool *is_new)
{
	char *name = class_name(row);
	bool is_taken = false;

	check_stack_depth();
	*is_new = false;
	for (int i = 0; i < list_length(deriver->rows); i++)
	{
		const Shape *other = list_nth(deriver->rows, i);

		if (other->type == row->type && other->typmod == row->typmod)
			return list_nth(deriver->names, i);
		is_taken |= strcmp(list_nth(deriver->names, i), name) == 0;
	}
	check_columns(row);
	*is_new = true;
	deriver->rows = lappend(deriver->rows, unconstify(Shape *, row));
	deriver->names = lappend(deriver->names,
							 is_taken ? psprintf("%s_%d", name, list_length(deriver->rows)) : name);
	return llast(deriver->names);
}

static void
append_avro(Deriver *deriver, const Shape *shape)
{
	StringInfo text = &deriver->text;
	int precision = (shape->typmod - (int32) VARHDRSZ) >> 16;
	int scale = (shape->typmod - (int32) VARHDRSZ) & 0xFFFF; /* a negative one reads as large */
	const char *name;
	bool is_new;

	if (shape->kind == SHAPE_NUMERIC && scale <= precision)
		appendStringInfo(
			text, "{\"type\":\"bytes\",\"logicalType\":\"decimal\",\"precision\":%d,\"scale\":%d}",
			precision, scale);
	else if (shape->kind <= SHAPE_OTHER)
		appendStringInfoString(text, scalars[shape->kind].avro);
	else if (shape->kind == SHAPE_ARRAY)
	{
		appendStringInfoString(text, "{\"type\":\"array\",\"items\":[\"null\",");
		append_avro(deriver, shape->element);
		appendStringInfoString(text, "]}");
	}
	else
	{
		name = row_name(deriver, shape, &is_new);
		appendStringInfo(
			text, is_new ? "{\"type\":\"record\",\"name\":\"%s\",\"fields\":[" : "\"%s\"", name);
		for (int i = 0; is_new && i < shape->column_count; i++)
		{
			appendStringInfo(text, "%s{\"name\":\"%s\",\"type\":[\"null\",", i > 0 ? "," : "",
							 column_name(&shape->columns[i]));
			append_avro(deriver, shape->columns[i].shape);
			appendStringInfoString(text, "],\"default\":null}");
		}
		appendStringInfoString(text, is_new ? "]}" : "");
	}
}

/* An object allows no other properties, or the registry would take a new one for incompatible. */
static void
append_json(StringInfo text, const Shape *shape, bool is_outermost)
{
	const char *type = shape->kind == SHAPE_ROW		? "object"
					   : shape->kind == SHAPE_ARRAY ? "array"
													: scalars[shape->kind].json;

	check_stack_depth();
	appendStringInfoChar(text, '{');
	if (is_outermost)
		appendStringInfo(
			text, "\"$schema\":\"http://json-schema.org/draft-07/schema#\",\"type\":\"%s\"", type);
	else if (type)
		appendStringInfo(text, "\"type\":[\"null\",\"%s\"]", type);

	if (shape->kind == SHAPE_ROW)
	{
		check_columns(shape);
		appendStringInfo(text, ",\"title\":\"%s\",\"additionalProperties\":false,\"properties\":{",
						 class_name(shape));
		for (int i = 0; i < shape->column_count; i++)
		{
			appendStringInfoString(text, i > 0 ? "," : "");
			exact_append_string(text, shape->columns[i].name);
			appendStringInfoChar(text, ':');
			append_json(text, shape->columns[i].shape, false);
		}
		appendStringInfoChar(text, '}');
	}
	else if (shape->kind == SHAPE_ARRAY)
	{
		appendStringInfoString(text, ",\"items\":");
		append_json(text, shape->element, false);
	}
	else if (scalars[shape->kind].json_format)
		appendStringInfo(text, ",\"format\":\"%s\"", scalars[shape->kind].json_format);
	appendStringInfoChar(text, '}');
}

/* A field has its column's number, which stays the same when other columns are dropped. */
static void
append_field(Deriver *deriver, const ShapeColumn *column, bool *is_used)
{
	bool is_repeated = column->shape->kind == SHAPE_ARRAY;
	const Shape *shape = is_repeated ? column->shape->element : column->shape;
	bool is_new;

	if (shape->kind == SHAPE_ARRAY)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("cannot derive a schema: column \"%s\" is an array of arrays",
					   column_name(column)),
				errhint("Put the inner array into a composite type."));
	if (shape->kind != SHAPE_ROW)
		is_used[shape->kind] = true;
	appendStringInfo(&deriver->text, "  %s %s %s = %d;\n", is_repeated ? "repeated" : "optional",
					 shape->kind == SHAPE_ROW ? psprintf(".%s", row_name(deriver, shape, &is_new))
											  : scalars[shape->kind].protobuf,
					 column_name(column), column->number);
}

static char *
derive_protobuf(Deriver *deriver, const Shape *shape)
{
	bool is_used[lengthof(scalars)] = {false};
	StringInfoData file;
	bool is_new;

	if (shape->kind != SHAPE_ROW)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("cannot derive a schema: a Protobuf message must be a row"),
				errhint("Put the value into a row, as in (SELECT r FROM (SELECT 1 AS id) r)."));

	/* The list grows as fields name further rows. */
	(void) row_name(deriver, shape, &is_new);
	for (int i = 0; i < list_length(deriver->rows); i++)
	{
		const Shape *row = list_nth(deriver->rows, i);

		appendStringInfo(&deriver->text, "\nmessage %s {\n", (char *) list_nth(deriver->names, i));
		for (int column = 0; column < row->column_count; column++)
			append_field(deriver, &row->columns[column], is_used);
		appendStringInfoString(&deriver->text, "}\n");
	}

	initStringInfo(&file);
	appendStringInfoString(&file, "syntax = \"proto3\";\n");
	for (size_t kind = 0; kind < lengthof(scalars); kind++)
	{
		if (is_used[kind] && scalars[kind].import)
			appendStringInfo(&file, "import \"%s\";\n", scalars[kind].import);
	}
	appendStringInfoString(&file, deriver->text.data);
	return file.data;
}

char *
derive_schema(WriteFormat format, const Shape *shape)
{
	const Shape *inner = shape;
	Deriver deriver = {0};

	while (inner->kind == SHAPE_ARRAY)
		inner = inner->element;
	if (inner->kind == SHAPE_ANY_ROW || shape->kind == SHAPE_JSON || shape->kind == SHAPE_JSONB)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("cannot derive a schema from type %s", format_type_be(shape->type)),
				errhint("Give a row, or leave \"format\" out to use the subject's latest schema."));

	initStringInfo(&deriver.text);
	if (format == WRITE_PROTOBUF)
		return derive_protobuf(&deriver, shape);
	if (format == WRITE_AVRO)
		append_avro(&deriver, shape);
	else
		append_json(&deriver.text, shape, true);
	return deriver.text.data;
}
