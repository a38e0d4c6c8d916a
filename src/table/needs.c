/*
 * needs.c
 *		Which columns a table must gain or widen to take a row with nothing left out.
 *
 * Under "evolve" every row is checked, so the usual answer, none, must be cheap:
 *
 *	- only a row with a field that fills no column can need a new one;
 *	- only the columns that a value could overflow are compared with their values (widen.c);
 *	- the types that a schema declares are compared with the table's once for each schema.
 *
 * A null without a schema needs nothing, since its type is not clear, and leaving it out loses
 * nothing.  The field gets its column with its first value.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "format/names.h"
#include "format/unused.h"
#include "table/needs.h"
#include "table/widen.h"

Needs *
table_needs_create(const char *table, const TableOptions *options, Fields *fields, Reader *reader)
{
	Needs *needs = palloc0(sizeof(Needs));

	*needs = (Needs){.table = pstrdup(table),
					 .options = options,
					 .fields = fields,
					 .reader = reader,
					 .context = CurrentMemoryContext};
	for (int i = 0; i < fields->desc->natts; i++)
	{
		ColumnLimit *limit = table_widen_limit(reader->source.options, fields, i);

		needs->column_count += !TupleDescAttr(fields->desc, i)->attisdropped;
		if (limit)
			needs->limits = lappend(needs->limits, limit);
	}

	/* A shared document does not say which schema it had. */
	if (reader->cache)
		reader->cache->readers--;
	reader->cache = NULL;
	return needs;
}

Needs *
table_needs_create_alone(const char *table, const TableOptions *options,
						 const FormatOptions *format, TupleDesc desc)
{
	Fields *fields = fields_create(format, desc, FIELDS_TABLE, options_for_column(format, NULL));

	for (int i = 0; i < desc->natts; i++)
		fields->may_match_nothing |=
			record_field_by_name(NameStr(TupleDescAttr(desc, i)->attname)) == RECORD_VALUE;
	return table_needs_create(table, options, fields,
							  reader_create(format, RECORD_VALUE, format->format, fields));
}

NeededColumn *
table_needs_find(const Needs *needs, Span field)
{
	ListCell *cell;

	foreach (cell, needs->added)
	{
		if (names_alike(((const NeededColumn *) lfirst(cell))->field, field))
			return lfirst(cell);
	}
	return NULL;
}

static NeededColumn *
append_column(const Needs *needs, List **list, Span field, const char *name)
{
	MemoryContext caller = MemoryContextSwitchTo(needs->context);
	NeededColumn *column = palloc0(sizeof(NeededColumn));

	column->name = pstrdup(name);
	column->field = (Span){memcpy(palloc(field.size), field.bytes, field.size), field.size};
	*list = lappend(*list, column);
	MemoryContextSwitchTo(caller);
	return column;
}

/*
 * A number is a time if "epoch_unit" names its column.  One unit for all columns does not say which
 * of them are times.
 */
static Oid
type_for_column(const Needs *needs, const char *name, Oid type)
{
	const FormatOptions *format = needs->reader->source.options;
	int unit;

	if (!format->epoch_unit || format->epoch_unit->kind != VALUE_OBJECT ||
		(type != INT4OID && type != INT8OID && type != NUMERICOID && type != FLOAT8OID))
		return type;
	unit =
		options_for_column(format, pg_server_to_any(name, (int) strlen(name), PG_UTF8)).epoch_unit;
	if (unit == OPTION_UNSET)
		return type;
	return unit == UNIT_DAYS ? DATEOID : TIMESTAMPTZOID;
}

NeededColumn *
table_needs_add(Needs *needs, Span field, const char *name, Oid type)
{
	NeededColumn *column;

	if (!name && !(name = names_for_sql(field)))
		ereport(ERROR, errcode(ERRCODE_KS_BAD_RECORD),
				errmsg("no column can be named after field \"%s\"",
					   convert_printable(field.bytes, field.size)),
				errdetail("A name must have 1 to %d bytes, in the database's encoding.",
						  NAMEDATALEN - 1),
				errhint("Give the field a column of another name with \"paths\" in "
						"format_options."));
	if (needs->column_count + list_length(needs->added) >= needs->options->max_columns)
		ereport(
			ERROR, errcode(ERRCODE_KS_BAD_RECORD),
			errmsg("field \"%s\" would take table \"%s\" past its limit of %d columns",
				   convert_printable(field.bytes, field.size), needs->table,
				   needs->options->max_columns),
			errhint("Raise \"max_columns\" in target_options. If the fields' names are data, "
					"set \"evolve\": \"none\", and keep the whole value in a jsonb column named "
					"kafka_value."));
	column = append_column(needs, &needs->added, field, name);
	column->type = type_for_column(needs, name, type);
	return column;
}

/* Notes the column for an unused field.  Under "flatten", a struct gets one for each of its own. */
static void
add_outline(Needs *needs, Span name, const Outline *outline)
{
	NeededColumn *column;
	ListCell *cell;

	check_stack_depth();
	if (fields_find(needs->fields, name.bytes, name.size) >= 0)
		return;
	if (needs->fields->flatten && outline->type == JSONBOID && outline->fields != NIL)
	{
		foreach (cell, outline->fields)
		{
			const Outline *inner = lfirst(cell);

			add_outline(needs, names_join(name, inner->name), inner);
		}
	}
	else if ((column = table_needs_find(needs, name)))
		column->type =
			outline_common_type(column->type, type_for_column(needs, column->name, outline->type));
	else if (OidIsValid(outline->type))
		(void) table_needs_add(needs, name, NULL, outline->type);
}

/* The name that "flatten" gives the field.  Its `bytes` is NULL inside an array. */
static Span
flat_name(const UnusedField *field)
{
	Span outer;

	if (!field->parent || !field->value->name)
		return names_of_field(field->value);
	outer = flat_name(field->parent);
	return outer.bytes ? names_join(outer, names_of_field(field->value)) : outer;
}

/* One row that is being checked. */
typedef struct RowCheck
{
	Needs *needs;
	bool has_new_schema;
} RowCheck;

static void
add_field(void *argument, const UnusedField *field)
{
	const RowCheck *check = argument;
	Needs *needs = check->needs;
	const Value *value = field->value;
	bool flatten = needs->fields->flatten;
	Span name;

	/* The user has chosen with "paths" what to take from inside a field. */
	if ((field->is_inner && !flatten) || (value->kind == VALUE_NULL && !check->has_new_schema) ||
		(flatten && value->kind == VALUE_OBJECT && value->size == 0))
		return;
	name = flat_name(field);
	if (name.bytes)
		add_outline(needs, name, outline_of(needs->reader, value));
}

static void
widen(Needs *needs, int index, Oid type)
{
	Form_pg_attribute attribute = TupleDescAttr(needs->fields->desc, index);
	NeededColumn *column;
	ListCell *cell;

	if (!OidIsValid(type))
		return;
	foreach (cell, needs->widened)
	{
		column = lfirst(cell);
		if (strcmp(column->name, NameStr(attribute->attname)) == 0)
		{
			Oid wider = table_widen_to(column->type, type);

			column->type = OidIsValid(wider) ? wider : column->type;
			column->rewrites |= OidIsValid(wider);
			return;
		}
	}
	column = append_column(needs, &needs->widened, (Span){"", 0}, NameStr(attribute->attname));
	column->type = type;
	column->rewrites =
		type_is_array(type) || (type != attribute->atttypid && attribute->atttypid != VARCHAROID);
	if (attribute->attcollation != get_typcollation(type))
		column->collation = attribute->attcollation;
}

static void
widen_to_schema(Needs *needs)
{
	const Fields *fields = needs->fields;

	for (int i = 0; i < fields->desc->natts; i++)
	{
		const Value *value = fields->matched[i];
		const Outline *outline =
			value && (value->kind != VALUE_OBJECT || value->logical != LOGICAL_NONE)
				? outline_of(needs->reader, value)
				: NULL;

		if (outline && outline->is_declared)
			widen(needs, i,
				  table_widen_to(TupleDescAttr(fields->desc, i)->atttypid, outline->type));
	}
}

static void
add_row(Needs *needs, const Value *row)
{
	Source *source = &needs->reader->source;
	uint64 schema = outline_schema_id(needs->reader);
	uint64 *known = &needs->schemas[(schema >> 1) % lengthof(needs->schemas)];
	RowCheck check = {needs, schema != 0 && *known != schema};
	ListCell *cell;

	if (needs->fields->may_have_unused)
		unused_visit(needs->fields, source->options, row, add_field, &check);
	if (check.has_new_schema)
		widen_to_schema(needs);
	foreach (cell, needs->limits)
	{
		const ColumnLimit *limit = lfirst(cell);
		const Value *value = needs->fields->matched[limit->column];

		if (value && !table_widen_surely_fits(limit, value))
			widen(needs, limit->column, table_widen_for(limit, source, value));
	}
	if (check.has_new_schema && needs->added == NIL && needs->widened == NIL)
		*known = schema;
}

void
table_needs_check(Needs *needs, const Value *row)
{
	const NeededColumn *first;

	/* The lists go with the record, since an error follows whenever they are not empty. */
	needs->context = CurrentMemoryContext;
	needs->added = needs->widened = NIL;
	add_row(needs, row);
	if (needs->added == NIL && needs->widened == NIL)
		return;
	first = linitial(needs->added != NIL ? needs->added : needs->widened);
	ereport(ERROR, errcode(ERRCODE_KS_MUST_EVOLVE),
			errmsg("column \"%s\" of table \"%s\" must be %s for the record", first->name,
				   needs->table, needs->added != NIL ? "added" : "widened"));
}

void
table_needs_add_event(void *argument, const Event *event)
{
	Needs *needs = argument;
	const Value *row = rows_of_event(event);
	MemoryContext context;
	MemoryContext caller;

	if (!row)
		return;
	context =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream row", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(context);
	(void) fields_match_partial(needs->fields, &needs->reader->source, row);
	add_row(needs, row);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

void
table_needs_visit(Needs *needs, const Record *record, RowsCallback callback, void *argument)
{
	bool keeps_value = needs->fields->may_match_nothing;

	rows_visit(needs->reader, record,
			   rows_choose_splitting(needs->reader, needs->fields, keeps_value), callback,
			   argument);
}
