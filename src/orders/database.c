/*
 * database.c
 *		Rows of the extension's own types, and statements that are planned once.
 *
 * The library reads and builds rows by column number, so it first checks that each type has the
 * columns that it was compiled for.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "database.h"
#include "kafkastream.h"

void
row_refuse_changes(const char *name)
{
	ereport(ERROR, errcode(ERRCODE_KAFKASTREAM_RETRY),
			errmsg("%s.%s does not have the columns that this library expects", SCHEMA, name),
			errhint("Run ALTER EXTENSION kafkastream_orders UPDATE, or undo your changes to it."));
}

void
row_open(RowType *type, const char *name, const Oid *columns, int count)
{
	Oid relation =
		RangeVarGetRelid(makeRangeVar(SCHEMA, pstrdup(name), -1), AccessShareLock, false);
	bool matches;

	type->desc = lookup_rowtype_tupdesc_copy(get_rel_type_id(relation), -1);
	matches = type->desc->natts == count;
	for (int i = 0; matches && i < count; i++)
		matches = TupleDescAttr(type->desc, i)->atttypid == columns[i];
	if (!matches)
		row_refuse_changes(name);
}

void
row_read(RowType *type, Datum row)
{
	HeapTupleData tuple = {.t_data = DatumGetHeapTupleHeader(row)};

	tuple.t_len = HeapTupleHeaderGetDatumLength(tuple.t_data);
	heap_deform_tuple(&tuple, type->desc, type->values, type->nulls);
}

Datum
row_form(RowType *type)
{
	return HeapTupleGetDatum(heap_form_tuple(type->desc, type->values, type->nulls));
}

text *
row_text(const RowType *type, int column)
{
	return type->nulls[column] ? NULL : DatumGetTextPP(type->values[column]);
}

Numeric
row_numeric(const RowType *type, int column)
{
	return type->nulls[column] ? NULL : DatumGetNumeric(type->values[column]);
}

Column
column_create(Oid element, int capacity)
{
	return (Column){element, palloc(capacity * sizeof(Datum)), 0};
}

Argument
column_array(const Column *column)
{
	int16 length;
	bool by_value;
	char alignment;

	get_typlenbyvalalign(column->element, &length, &by_value, &alignment);
	return (Argument){
		get_array_type(column->element),
		PointerGetDatum(construct_array(column->values, column->count, column->element, length,
										by_value, alignment))};
}

/* Plans the statement, unless it has a plan for these argument types. */
static void
prepare(Statement *statement, const Argument *arguments, int count)
{
	Oid types[MOST_PARAMETERS] = {0};

	for (int i = 0; i < count; i++)
		types[i] = arguments[i].type;

	/* Our types get new OIDs when the extension is dropped and created again. */
	if (!statement->plan || memcmp(types, statement->types, sizeof(types)) != 0)
	{
		SPIPlanPtr plan = SPI_prepare(statement->sql, count, types);

		if (!plan || SPI_keepplan(plan) != 0)
			elog(ERROR, "could not prepare \"%s\"", statement->sql);
		if (statement->plan)
			SPI_freeplan(statement->plan);
		statement->plan = plan;
		memcpy(statement->types, types, sizeof(types));
	}
}

bool
statement_modifies_only(Statement *statement, Oid table)
{
	MemoryContext caller = CurrentMemoryContext;
	CachedPlan *cached;
	const PlannedStmt *plan;
	bool is_plain;

	prepare(statement, NULL, 0);
	cached = SPI_plan_get_cached_plan(statement->plan);
	plan = list_length(cached->stmt_list) == 1 ? linitial(cached->stmt_list) : NULL;
	is_plain = plan && plan->planTree && IsA(plan->planTree, ModifyTable) &&
			   list_length(plan->resultRelations) == 1 &&
			   rt_fetch(linitial_int(plan->resultRelations), plan->rtable)->relid == table;
	ReleaseCachedPlan(cached, CurrentResourceOwner);
	MemoryContextSwitchTo(caller);
	return is_plain;
}

uint64
statement_run(Statement *statement, const Argument *arguments, int count)
{
	MemoryContext caller = CurrentMemoryContext;
	Datum values[MOST_PARAMETERS];
	int result;

	for (int i = 0; i < count; i++)
		values[i] = arguments[i].value;
	prepare(statement, arguments, count);

	result = SPI_execute_plan(statement->plan, values, NULL, false, 0);
	if (result < 0)
		elog(ERROR, "could not run \"%s\": %s", statement->sql, SPI_result_code_string(result));
	MemoryContextSwitchTo(caller);
	return SPI_processed;
}

Datum
statement_value(uint64 row, int column)
{
	bool isnull;
	Datum value =
		SPI_getbinval(SPI_tuptable->vals[row], SPI_tuptable->tupdesc, column + 1, &isnull);

	if (isnull)
		elog(ERROR, "unexpected null in column %d", column + 1);
	return value;
}
