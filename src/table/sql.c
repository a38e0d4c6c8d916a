/*
 * sql.c
 *		Changes to any target, through set-based SQL.
 *
 * Consecutive changes of one kind, with the same columns and different keys, form a run, which is
 * one statement.  Nothing is merged or reordered across runs, so constraints and triggers see every
 * record wherever batches split.  A run's rows reach the statement as a named tuplestore, and
 * statement.c writes its text.
 *
 * Records that leave out different fields would make for very short runs.  So where it cannot show,
 * we treat a column whose default is null as if every record had it.  An insert then stores the
 * null.  An upsert must keep the old value, so each row also says in "given" which columns its
 * record had, and a "sparse" statement has: SET note = CASE WHEN given THEN r.c3 ELSE t.note END.
 */
#include "postgres.h"

#include "catalog/pg_trigger.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/tuplestore.h"

#include "common/clock.h"
#include "common/compat.h"
#include "table/defaults.h"
#include "table/direct_write.h"
#include "table/sql.h"
#include "table/statement.h"

#define KEPT_PLANS 32

/*
 * A plan that has run for this long in all is made again.  One that was made while the table was
 * empty may scan all of it, and would otherwise last until the table is next analyzed.
 */
#define REPLAN_TIME MILLISECONDS(100)

typedef struct Statement
{
	Shape shape;
	SPIPlanPtr plan; /* NULL until it is needed */
	int64 time_spent;
} Statement;

struct SqlWriter
{
	Target *target;
	MemoryContext context;
	MemoryContext batch_context;
	MemoryContextCallback on_reset;
	bool has_optional;
	bool *columns; /* the columns that the statement for the current change names */
	bytea *given;

	EphemeralNamedRelation rows;
	Datum *values;
	bool *nulls;
	Statement statements[KEPT_PLANS];
	int next_statement;
	bool has_written;

	/* The run that waits. */
	int count;
	StatementSpec spec;	  /* with the run's shape */
	const Record *record; /* NULL if the run has rows from several records */
	const char *unsent;
	KeySet keys;
};

static TupleDesc
describe_rows(TupleDesc desc)
{
	TupleDesc rows = CreateTemplateTupleDesc(desc->natts + 2);

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		TupleDescInitEntry(rows, i + 1, psprintf("c%d", i),
						   attribute->attisdropped ? INT4OID : attribute->atttypid,
						   attribute->attisdropped ? -1 : attribute->atttypmod, 0);
		TupleDescInitEntryCollation(rows, i + 1, attribute->attcollation);
	}
	TupleDescInitEntry(rows, desc->natts + 1, "n", INT4OID, -1, 0);
	TupleDescInitEntry(rows, desc->natts + 2, "given", BYTEAOID, -1, 0);
	return rows;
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

/*
 * Whether nothing can tell a sparse statement from those that it stands for.  It makes its updates
 * before its inserts, which a user's row trigger would see.  A trigger on certain columns sees
 * which ones are set, and a policy sees whether an upsert tries to insert first.  Partitions can
 * have triggers of their own.
 */
static bool
may_upsert_sparsely(Relation relation)
{
	const TriggerDesc *triggers = relation->trigdesc;

	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		if (trigger->tgnattr > 0 || (TRIGGER_FOR_ROW(trigger->tgtype) && !trigger->tgisinternal))
			return false;
	}
	return keeps_its_own_rows(relation) &&
		   check_enable_rls(RelationGetRelid(relation), InvalidOid, true) != RLS_ENABLED;
}

static void
find_optional_columns(SqlWriter *writer)
{
	Target *target = writer->target;
	AclMode needed = ACL_INSERT | (target->upsert ? ACL_SELECT | ACL_UPDATE : 0);

	if (target->relation->rd_rel->relkind == RELKIND_VIEW ||
		pg_class_aclmask(target->oid, GetUserId(), needed, ACLMASK_ALL) != needed ||
		(target->upsert && !may_upsert_sparsely(target->relation)))
		return;
	for (int i = 0; i < target->desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(target->desc, i);

		writer->spec.is_optional[i] = !attribute->attisdropped && !table_defaults_has(attribute) &&
									  !target->is_key[i] &&
									  get_typtype(attribute->atttypid) != TYPTYPE_DOMAIN &&
									  !get_typdefault(attribute->atttypid);
		writer->has_optional |= writer->spec.is_optional[i];
	}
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

	writer->spec.target = writer->target = target;
	writer->context = CurrentMemoryContext;
	writer->spec.table = quote_qualified_identifier(
		get_namespace_name(RelationGetNamespace(relation)), RelationGetRelationName(relation));
	writer->spec.only = keeps_its_own_rows(relation) ? "ONLY " : "";
	writer->spec.is_optional = palloc0(count * sizeof(bool));
	writer->columns = palloc(count * sizeof(bool));
	writer->given = palloc(VARHDRSZ + count);
	SET_VARSIZE(writer->given, VARHDRSZ + count);
	writer->values = palloc0((count + 2) * sizeof(Datum));
	writer->nulls = palloc0((count + 2) * sizeof(bool));
	writer->spec.shape.present = palloc(count * sizeof(bool));
	find_optional_columns(writer);

	/* An estimate of one row makes every plan look each key up in the index. */
	writer->rows = palloc0(sizeof(EphemeralNamedRelationData));
	writer->rows->md.name = STATEMENT_ROWS;
	writer->rows->md.tupdesc = describe_rows(target->desc);
	writer->rows->md.enrtype = ENR_NAMED_TUPLESTORE;
	writer->rows->md.enrtuples = 1;

	writer->on_reset = (MemoryContextCallback){free_plans, writer};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &writer->on_reset);
	return writer;
}

void
table_sql_begin(SqlWriter *writer, MemoryContext context)
{
	Assert(writer->target->relation);
	writer->batch_context = context;
}

static bool
has_shape(const SqlWriter *writer, const Shape *shape, ChangeKind kind, const bool *present)
{
	return shape->kind == kind && memcmp(shape->present, present, writer->target->desc->natts) == 0;
}

/* Finds the statement with the waiting run's shape, or makes it in place of the oldest. */
static Statement *
statement_for_run(SqlWriter *writer)
{
	int count = writer->target->desc->natts;
	Statement *statement;

	for (int i = 0; i < KEPT_PLANS && writer->statements[i].shape.present; i++)
	{
		if (has_shape(writer, &writer->statements[i].shape, writer->spec.shape.kind,
					  writer->spec.shape.present) &&
			writer->statements[i].shape.is_sparse == writer->spec.shape.is_sparse)
			return &writer->statements[i];
	}

	statement = &writer->statements[writer->next_statement];
	writer->next_statement = (writer->next_statement + 1) % KEPT_PLANS;
	drop_plan(statement);
	if (!statement->shape.present)
		statement->shape.present = MemoryContextAlloc(writer->context, count);
	statement->shape.kind = writer->spec.shape.kind;
	statement->shape.is_sparse = writer->spec.shape.is_sparse;
	memcpy(statement->shape.present, writer->spec.shape.present, count);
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
		SPIPlanPtr plan = SPI_prepare(table_statement_text(&writer->spec), 0, NULL);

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
	if (SPI_connect() != SPI_OK_CONNECT ||
		SPI_register_relation(writer->rows) != SPI_OK_REL_REGISTER)
		elog(ERROR, "could not connect to SPI");
	result = execute_run(writer);
	if (result < 0)
		elog(ERROR, "could not run a statement: %s", SPI_result_code_string(result));
	if (writer->spec.shape.kind == CHANGE_UPDATE && SPI_processed > 0)
		table_target_refuse_unsent(writer->unsent);
	writer->has_written |= SPI_processed > 0;
	SPI_finish();
	MemoryContextSwitchTo(caller);

	tuplestore_end(writer->rows->reldata);
	writer->rows->reldata = NULL;
	writer->count = 0;
	if (writer->target->upsert)
		memset(&writer->keys, 0, sizeof(KeySet));
}

/* Adds a row to the waiting run, or starts a run with the change's kind and writer->columns. */
static void
put_row(SqlWriter *writer, const Change *change, const Datum *values)
{
	int count = writer->target->desc->natts;

	if (writer->count == 0)
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->batch_context);

		writer->rows->reldata = tuplestore_begin_heap(false, false, work_mem);
		MemoryContextSwitchTo(caller);
		writer->spec.shape.kind = change->kind;
		writer->spec.shape.is_sparse = false;
		memcpy(writer->spec.shape.present, writer->columns, count);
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
	writer->values[count + 1] = PointerGetDatum(writer->given);
	memcpy(VARDATA(writer->given), change->present, count);
	if (writer->target->upsert && memcmp(writer->columns, change->present, count) != 0)
		writer->spec.shape.is_sparse = true;
	tuplestore_putvalues(writer->rows->reldata, writer->rows->md.tupdesc, writer->values,
						 writer->nulls);
}

/* A move or a truncate is a statement of its own, and reads only a few of the change's columns. */
static void
run_alone(SqlWriter *writer, const Change *change)
{
	const Target *target = writer->target;
	int version = target->version;
	Change shaped = *change;

	flush_run(writer);
	shaped.present = memset(writer->columns, false, target->desc->natts * sizeof(bool));
	if (change->kind == CHANGE_MOVE)
	{
		memcpy(shaped.present, target->is_key, target->desc->natts * sizeof(bool));
		if (version >= 0 && !change->nulls[version])
		{
			shaped.present[version] = true;
			change->old_values[version] = change->values[version];
		}
		put_row(writer, &shaped, change->old_values);
	}
	else if (target->deleted_at >= 0)
		shaped.present[target->deleted_at] = true;
	put_row(writer, &shaped, change->values);
	flush_run(writer);
}

/* Whether the change sets any column of a row that exists.  If not, no trigger may fire for it. */
static bool
updates_any(const Target *target, const Change *change)
{
	for (int i = 0; i < target->desc->natts; i++)
	{
		if (table_target_updates(target, change->present, i))
			return true;
	}
	return false;
}

static void
choose_columns(SqlWriter *writer, const Change *change)
{
	const Target *target = writer->target;
	bool widens = writer->has_optional && change->kind == CHANGE_WRITE &&
				  (!target->upsert || updates_any(target, change));

	for (int i = 0; i < target->desc->natts; i++)
		writer->columns[i] = change->present[i] || (widens && writer->spec.is_optional[i]);
}

void
table_sql_add(SqlWriter *writer, Change *change)
{
	Target *target = writer->target;
	uint32 hash;

	if (change->kind == CHANGE_MOVE || change->kind == CHANGE_TRUNCATE)
	{
		run_alone(writer, change);
		return;
	}

	choose_columns(writer, change);
	if (writer->count == TABLE_RUN_ROWS ||
		(writer->count > 0 &&
		 (!has_shape(writer, &writer->spec.shape, change->kind, writer->columns) ||
		  (target->upsert && *table_key_find(target->key, &writer->keys, change->values, &hash)))))
		flush_run(writer);
	if (target->upsert)
	{
		uint32 *slot = table_key_find(target->key, &writer->keys, change->values, &hash);

		*slot = hash;
	}
	put_row(writer, change, change->values);
}

bool
table_sql_flush(SqlWriter *writer)
{
	bool has_written;

	flush_run(writer);
	has_written = writer->has_written;
	writer->has_written = false;
	return has_written;
}
