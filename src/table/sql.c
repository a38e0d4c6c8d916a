/*
 * sql.c
 *		Changes to any target, through set-based SQL.
 *
 * Consecutive changes of one kind, with the same columns and different keys, form a run, which is
 * one statement.  Nothing is merged or reordered across runs, so constraints and triggers see every
 * record wherever batches split.  A run's rows reach the statement as a named tuplestore, with
 * columns c0, c1, ... and their number n; the text holds only names from the catalog.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/tuplestore.h"

#include "common/clock.h"
#include "table/direct_write.h"
#include "table/sql.h"

#define ROWS "kafkastream_rows"
#define KEPT_PLANS 32

/*
 * A plan that has run for this long in all is made again.  One that was made while the table was
 * empty may scan all of it, and would otherwise last until the table is next analyzed.
 */
#define REPLAN_TIME MILLISECONDS(100)

/* A statement serves all runs of one shape, which is a kind of change and a set of columns. */
typedef struct Statement
{
	ChangeKind kind;
	bool *present;
	SPIPlanPtr plan; /* NULL until it is needed */
	int64 time_spent;
} Statement;

struct SqlWriter
{
	Target *target;
	MemoryContext context;
	MemoryContext batch_context;
	MemoryContextCallback on_reset;
	const char *table;
	const char *only; /* "ONLY " or "" */
	bool *null_by_default;

	EphemeralNamedRelation rows;
	Datum *values;
	bool *nulls;
	Statement statements[KEPT_PLANS];
	int next_statement;

	/* The run that waits. */
	int count;
	Statement run;
	const Record *record; /* NULL if the run has rows from several records */
	const char *unsent;
	KeySet keys;
};

static bool
has_default(Form_pg_attribute attribute)
{
	return attribute->atthasdef || attribute->attidentity || attribute->attgenerated;
}

static TupleDesc
describe_rows(TupleDesc desc)
{
	TupleDesc rows = CreateTemplateTupleDesc(desc->natts + 1);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		TupleDescInitEntry(rows, i + 1, psprintf("c%d", i),
						   attribute->attisdropped ? INT4OID : attribute->atttypid,
						   attribute->attisdropped ? -1 : attribute->atttypmod, 0);
		TupleDescInitEntryCollation(rows, i + 1, attribute->attcollation);
	}
	TupleDescInitEntry(rows, desc->natts + 1, "n", INT4OID, -1, 0);
	return rows;
}

/* Naming a column whose default is null changes nothing, and lets sparse records share a run. */
static void
find_null_defaults(SqlWriter *writer)
{
	Target *target = writer->target;

	if (target->upsert || target->relation->rd_rel->relkind == RELKIND_VIEW ||
		pg_class_aclcheck(RelationGetRelid(target->relation), GetUserId(), ACL_INSERT) !=
			ACLCHECK_OK)
		return;
	for (int i = 0; i < target->desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(target->desc, i);

		writer->null_by_default[i] = !attribute->attisdropped && !has_default(attribute) &&
									 get_typtype(attribute->atttypid) != TYPTYPE_DOMAIN &&
									 !get_typdefault(attribute->atttypid);
	}
}

/*
 * Children by inheritance share no primary key with their parent, so an upsert leaves them alone.
 * But where an extension routes the inserts, the children are where the rows go.
 */
static bool
keeps_its_own_rows(Relation relation)
{
	return relation->rd_rel->relkind == RELKIND_RELATION &&
		   !direct_write_is_taken_over(relation, CMD_INSERT);
}

static void
drop_plan(Statement *statement)
{
	if (statement->plan)
		SPI_freeplan(statement->plan);
	statement->plan = NULL;
	statement->time_spent = 0;
}

static void
free_plans(void *argument)
{
	SqlWriter *writer = argument;

	for (int i = 0; i < KEPT_PLANS; i++)
		drop_plan(&writer->statements[i]);
}

SqlWriter *
table_sql_create(Target *target)
{
	SqlWriter *writer = palloc0(sizeof(SqlWriter));
	Relation relation = target->relation;
	int count = target->desc->natts;

	writer->target = target;
	writer->context = CurrentMemoryContext;
	writer->table = quote_qualified_identifier(get_namespace_name(RelationGetNamespace(relation)),
											   RelationGetRelationName(relation));
	writer->only = keeps_its_own_rows(relation) ? "ONLY " : "";
	writer->null_by_default = palloc0(count * sizeof(bool));
	writer->values = palloc0((count + 1) * sizeof(Datum));
	writer->nulls = palloc0((count + 1) * sizeof(bool));
	writer->run.present = palloc(count * sizeof(bool));
	find_null_defaults(writer);

	/* An estimate of one row makes every plan look each key up in the index. */
	writer->rows = palloc0(sizeof(EphemeralNamedRelationData));
	writer->rows->md.name = ROWS;
	writer->rows->md.tupdesc = describe_rows(target->desc);
	writer->rows->md.enrtype = ENR_NAMED_TUPLESTORE;
	writer->rows->md.enrtuples = 1;

	writer->on_reset = (MemoryContextCallback){free_plans, writer};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &writer->on_reset);
	return writer;
}

void
table_sql_begin(SqlWriter *writer)
{
	Assert(writer->target->relation);
	writer->batch_context = CurrentMemoryContext;
	if (SPI_connect() != SPI_OK_CONNECT ||
		SPI_register_relation(writer->rows) != SPI_OK_REL_REGISTER)
		elog(ERROR, "could not connect to SPI");
	MemoryContextSwitchTo(writer->batch_context);
}

static const char *
name_of(const SqlWriter *writer, int column)
{
	return quote_identifier(NameStr(TupleDescAttr(writer->target->desc, column)->attname));
}

/* Lists the chosen columns by name, as "id, qty"; or with `alias` "r", as "r.c0, r.c2". */
static char *
list_columns(const SqlWriter *writer, const bool *chosen, const char *alias)
{
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 0; i < writer->target->desc->natts; i++)
	{
		if (chosen[i])
			appendStringInfo(&list, "%s%s", list.len ? ", " : "",
							 alias ? psprintf("%s.c%d", alias, i) : name_of(writer, i));
	}
	return list.data;
}

/* The list for SET, as "qty = excluded.qty" or as "qty = r.c2".  Empty if no column is set. */
static char *
list_assignments(const SqlWriter *writer, bool from_excluded)
{
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 0; i < writer->target->desc->natts; i++)
	{
		if (table_target_updates(writer->target, writer->run.present, i))
			appendStringInfo(&list, "%s%s = %s", list.len ? ", " : "", name_of(writer, i),
							 from_excluded ? psprintf("excluded.%s", name_of(writer, i))
										   : psprintf("r.c%d", i));
	}
	return list.data;
}

/* Joins the table as "t" to the rows as "r", by the index's own operators. */
static char *
same_key(const SqlWriter *writer)
{
	StringInfoData condition;

	initStringInfo(&condition);
	for (int i = 0; i < writer->target->key_count; i++)
	{
		const KeyColumn *key = &writer->target->keys[i];
		Oid type = TupleDescAttr(writer->target->desc, key->column)->atttypid;

		appendStringInfoString(&condition, i > 0 ? " AND " : "");
		generate_operator_clause(&condition, psprintf("t.%s", name_of(writer, key->column)), type,
								 key->equality, psprintf("r.c%d", key->column), type);
	}
	return condition.data;
}

static char *
on_conflict(const SqlWriter *writer, const char *assignments)
{
	return psprintf(" ON CONFLICT (%s) DO %s%s", list_columns(writer, writer->target->is_key, NULL),
					assignments[0] ? "UPDATE SET " : "NOTHING", assignments);
}

/*
 * Whether ON CONFLICT alone would not do.  It checks constraints on the row that it would insert,
 * so a record that leaves out a NOT NULL column would fail even though its row exists.
 */
static bool
must_update_first(const SqlWriter *writer)
{
	TupleDesc desc = writer->target->desc;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		if (!writer->run.present[i] && !attribute->attisdropped && !attribute->attgenerated &&
			(!has_default(attribute) || (desc->constr && desc->constr->num_check > 0)))
			return true;
	}
	return false;
}

/* Defines "u", the numbers of the rows that were found and updated. */
static char *
with_update(const SqlWriter *writer)
{
	char *assignments = list_assignments(writer, false);

	if (assignments[0] == '\0')
		return psprintf("WITH u AS (SELECT r.n FROM %s%s t, " ROWS " r WHERE %s) ", writer->only,
						writer->table, same_key(writer));
	return psprintf("WITH u AS (UPDATE %s%s t SET %s FROM " ROWS " r WHERE %s RETURNING r.n) ",
					writer->only, writer->table, assignments, same_key(writer));
}

#define NOT_UPDATED " WHERE NOT (r.n OPERATOR(pg_catalog.=) ANY (SELECT n FROM u))"

/*
 * A further condition for inserting a row that was not updated.  A trigger may have skipped the
 * update, and that row must not be taken for a new one.  Because of FOR KEY SHARE, a row does not
 * count as existing if another transaction has deleted it, or if a policy forbids updating it.
 */
static char *
not_skipped(const SqlWriter *writer)
{
	Relation relation = writer->target->relation;

	if (relation->rd_rel->relkind == RELKIND_RELATION &&
		!(relation->trigdesc && relation->trigdesc->trig_update_before_row))
		return "";
	return psprintf(" AND NOT EXISTS (SELECT FROM %s%s t WHERE %s FOR KEY SHARE)", writer->only,
					writer->table, same_key(writer));
}

/* The statement for CHANGE_WRITE. */
static char *
write_text(const SqlWriter *writer)
{
	char *names = list_columns(writer, writer->run.present, NULL);
	char *insert = psprintf(
		"INSERT INTO %s AS t %s OVERRIDING SYSTEM VALUE SELECT %s FROM " ROWS " r", writer->table,
		names[0] ? psprintf("(%s)", names) : "", list_columns(writer, writer->run.present, "r"));
	char *conflict;

	if (!writer->target->upsert)
		return insert;
	conflict = on_conflict(writer, list_assignments(writer, true));
	if (must_update_first(writer))
		return psprintf("%s%s" NOT_UPDATED "%s%s", with_update(writer), insert, not_skipped(writer),
						conflict);
	return psprintf("%s%s", insert, conflict);
}

/*
 * The statement for CHANGE_UPDATE, which returns a row for each change that found nothing to
 * update.  A trigger may skip an update on purpose, but a row that a policy forbids us to update
 * must not pass for updated.
 */
static char *
update_text(const SqlWriter *writer)
{
	char *text = psprintf("%sSELECT FROM " ROWS " r" NOT_UPDATED, with_update(writer));

	if (check_enable_rls(RelationGetRelid(writer->target->relation), InvalidOid, true) ==
		RLS_ENABLED)
		return text;
	return psprintf("%s AND NOT EXISTS (SELECT FROM %s%s t WHERE %s)", text, writer->only,
					writer->table, same_key(writer));
}

/*
 * The statement for CHANGE_MOVE, whose row 0 has the old key and row 1 the new.  It deletes and
 * inserts, because UPDATE cannot change an identity that is always generated.
 */
static char *
move_text(const SqlWriter *writer)
{
	const Target *target = writer->target;
	bool *stored = palloc(target->desc->natts * sizeof(bool));
	StringInfoData values;

	initStringInfo(&values);
	for (int i = 0; i < target->desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(target->desc, i);

		stored[i] = !attribute->attisdropped && !attribute->attgenerated;
		if (stored[i])
			appendStringInfo(&values, "%s%s", values.len ? ", " : "",
							 target->is_key[i] ? psprintf("r.c%d", i)
											   : psprintf("d.%s", name_of(writer, i)));
	}
	return psprintf("WITH d AS (DELETE FROM %s%s t USING " ROWS " r"
					" WHERE r.n OPERATOR(pg_catalog.=) 0 AND %s RETURNING t.*)"
					" INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %s FROM d, " ROWS " r"
					" WHERE r.n OPERATOR(pg_catalog.=) 1%s",
					writer->only, writer->table, same_key(writer), writer->table,
					list_columns(writer, stored, NULL), values.data, on_conflict(writer, ""));
}

static char *
statement_text(const SqlWriter *writer)
{
	switch (writer->run.kind)
	{
		case CHANGE_WRITE:
			return write_text(writer);
		case CHANGE_UPDATE:
			return update_text(writer);
		case CHANGE_DELETE:
			return psprintf("DELETE FROM %s%s t USING " ROWS " r WHERE %s", writer->only,
							writer->table, same_key(writer));
		case CHANGE_MOVE:
			return move_text(writer);
		case CHANGE_NONE:
			elog(ERROR, "an empty change has no statement");
		case CHANGE_TRUNCATE:
			break;
	}

	/* TRUNCATE would lock readers out, and show an empty table to those that began earlier. */
	return psprintf("DELETE FROM %s%s", writer->only, writer->table);
}

static bool
has_shape(const SqlWriter *writer, const Statement *statement, ChangeKind kind, const bool *present)
{
	return statement->kind == kind &&
		   memcmp(statement->present, present, writer->target->desc->natts) == 0;
}

/* Finds the statement with the waiting run's shape, or makes it in place of the oldest. */
static Statement *
statement_for_run(SqlWriter *writer)
{
	int count = writer->target->desc->natts;
	Statement *statement;

	for (int i = 0; i < KEPT_PLANS && writer->statements[i].present; i++)
	{
		if (has_shape(writer, &writer->statements[i], writer->run.kind, writer->run.present))
			return &writer->statements[i];
	}

	statement = &writer->statements[writer->next_statement];
	writer->next_statement = (writer->next_statement + 1) % KEPT_PLANS;
	drop_plan(statement);
	if (!statement->present)
		statement->present = MemoryContextAlloc(writer->context, count);
	statement->kind = writer->run.kind;
	memcpy(statement->present, writer->run.present, count);
	return statement;
}

static int
execute_run(SqlWriter *writer)
{
	Statement *statement = statement_for_run(writer);
	Instant started_at;
	int result;

	if (statement->time_spent > REPLAN_TIME)
		drop_plan(statement);
	if (!statement->plan)
	{
		SPIPlanPtr plan = SPI_prepare(statement_text(writer), 0, NULL);

		if (!plan || SPI_keepplan(plan) != 0)
			elog(ERROR, "could not prepare a statement: %s", SPI_result_code_string(SPI_result));
		statement->plan = plan;
	}
	started_at = clock_now();
	result = SPI_execute_plan(statement->plan, NULL, NULL, false, 0);
	statement->time_spent += clock_now() - started_at;
	return result;
}

static void
flush_run(SqlWriter *writer)
{
	MemoryContext caller = CurrentMemoryContext;
	int result;

	if (writer->count == 0)
		return;
	writer->target->progress->culprit = writer->record;
	result = execute_run(writer);
	if (result < 0)
		elog(ERROR, "could not run a statement: %s", SPI_result_code_string(result));
	if (writer->run.kind == CHANGE_UPDATE && SPI_processed > 0)
		table_target_refuse_unsent(writer->unsent);
	SPI_freetuptable(SPI_tuptable);
	MemoryContextSwitchTo(caller);

	tuplestore_end(writer->rows->reldata);
	writer->rows->reldata = NULL;
	writer->count = 0;
	if (writer->target->upsert)
		memset(&writer->keys, 0, sizeof(KeySet));
}

/* Adds a row to the waiting run, or starts a run with the change's shape. */
static void
put_row(SqlWriter *writer, const Change *change, const Datum *values)
{
	int count = writer->target->desc->natts;

	if (writer->count == 0)
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->batch_context);

		writer->rows->reldata = tuplestore_begin_heap(false, false, work_mem);
		MemoryContextSwitchTo(caller);
		writer->run.kind = change->kind;
		memcpy(writer->run.present, change->present, count);
		writer->record = change->record;
		writer->unsent = change->unsent;
	}
	else if (writer->record != change->record)
		writer->record = NULL;

	for (int i = 0; i < count; i++)
	{
		writer->values[i] = values[i];
		writer->nulls[i] = !change->present[i] || change->nulls[i];
	}
	writer->values[count] = Int32GetDatum(writer->count++);
	tuplestore_putvalues(writer->rows->reldata, writer->rows->md.tupdesc, writer->values,
						 writer->nulls);
}

void
table_sql_add(SqlWriter *writer, Change *change)
{
	Target *target = writer->target;
	Change shaped = *change;
	uint32 hash;

	if (change->kind == CHANGE_MOVE || change->kind == CHANGE_TRUNCATE)
	{
		flush_run(writer);
		shaped.present =
			change->kind == CHANGE_MOVE ? target->is_key : palloc0(target->desc->natts);
		put_row(writer, &shaped, change->old_values);
		put_row(writer, &shaped, change->values);
		flush_run(writer);
		return;
	}

	for (int i = 0; i < target->desc->natts; i++)
		change->present[i] |= writer->null_by_default[i];
	if (writer->count == TABLE_RUN_ROWS ||
		(writer->count > 0 &&
		 (!has_shape(writer, &writer->run, change->kind, change->present) ||
		  (target->upsert && *table_target_find_key(target, &writer->keys, change, &hash)))))
		flush_run(writer);
	if (target->upsert)
	{
		uint32 *slot = table_target_find_key(target, &writer->keys, change, &hash);

		*slot = hash;
	}
	put_row(writer, change, change->values);
}

void
table_sql_end(SqlWriter *writer)
{
	MemoryContext caller = CurrentMemoryContext;

	flush_run(writer);
	SPI_finish();
	MemoryContextSwitchTo(caller);
}
