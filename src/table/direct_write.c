/*
 * direct_write.c
 *		What other extensions have to say about writing a table without the executor.
 *
 * An extension such as TimescaleDB takes over a table in the planner's hook, and leaves no trace in
 * its triggers or rules.  A row that is written straight into such a table is one that no query
 * finds.  So we plan a sample statement, and write directly only if the plan is PostgreSQL's own
 * ModifyTable on that very table.  The statement is not rewritten, since rules and policies are the
 * caller's business, and it never runs.
 *
 * The plans are kept in the process until anything in the catalog changes, not just the table
 * itself: an extension may record a takeover only in a catalog of its own.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "parser/analyze.h"
#include "parser/parsetree.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "common/prepared.h"
#include "table/direct_write.h"

/* The sample statement for one command on one table, as one user would run it. */
typedef struct Sample
{
	Oid table;
	Oid user;
	CmdType command;
	char *sql;
	PlannedStmt *plan; /* NULL if the command is taken over */
} Sample;

static MemoryContext sample_context;
static List *samples;
static uint64 samples_version;

static char *
sample_text(Relation table, CmdType command)
{
	TupleDesc desc = RelationGetDescr(table);
	char *name = quote_qualified_identifier(get_namespace_name(RelationGetNamespace(table)),
											RelationGetRelationName(table));
	StringInfoData columns;
	StringInfoData nulls;

	if (command == CMD_DELETE)
		return psprintf("DELETE FROM ONLY %s", name);

	initStringInfo(&columns);
	initStringInfo(&nulls);
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);
		const char *comma = columns.len > 0 ? ", " : "";

		if (attribute->attisdropped || attribute->attgenerated)
			continue;
		appendStringInfo(&columns, "%s%s", comma, quote_identifier(NameStr(attribute->attname)));
		appendStringInfo(&nulls, "%sNULL", comma);
	}

	if (command == CMD_UPDATE)
		return psprintf("UPDATE ONLY %s SET (%s) = ROW(%s)", name, columns.data, columns.data);
	return psprintf("INSERT INTO %s %s SELECT %s FROM pg_catalog.generate_series(1, 0)", name,
					columns.len > 0 ? psprintf("(%s)", columns.data) : "", nulls.data);
}

static bool
modifies_only(const PlannedStmt *plan, Oid table, CmdType command)
{
	const ModifyTable *modify = (const ModifyTable *) plan->planTree;

	return IsA(modify, ModifyTable) && modify->operation == command &&
		   list_length(plan->resultRelations) == 1 &&
		   rt_fetch(linitial_int(plan->resultRelations), plan->rtable)->relid == table;
}

/* Returns the command's sample, planning it if need be.  The result lasts until the next call. */
static const Sample *
find_sample(Relation table, CmdType command)
{
	Sample wanted = {RelationGetRelid(table), GetUserId(), command};
	MemoryContext caller;
	Sample *sample;
	ListCell *cell;

	if (!sample_context)
		sample_context = AllocSetContextCreate(TopMemoryContext, "kafkastream sample plans",
											   ALLOCSET_SMALL_SIZES);
	if (samples_version != prepared_catalog_version())
	{
		MemoryContextReset(sample_context);
		samples = NIL;
		samples_version = prepared_catalog_version();
	}
	foreach (cell, samples)
	{
		sample = lfirst(cell);
		if (sample->table == wanted.table && sample->user == wanted.user &&
			sample->command == command)
			return sample;
	}

	/* Parse analysis has a hook too, which is where TimescaleDB loads its library. */
	wanted.sql = sample_text(table, command);
	PushActiveSnapshot(ActiveSnapshotSet() ? GetActiveSnapshot() : GetTransactionSnapshot());
	wanted.plan = pg_plan_query(
		parse_analyze_fixedparams(linitial(pg_parse_query(wanted.sql)), wanted.sql, NULL, 0, NULL),
		wanted.sql, 0, NULL);
	PopActiveSnapshot();

	caller = MemoryContextSwitchTo(sample_context);
	sample = palloc(sizeof(Sample));
	*sample = wanted;
	sample->sql = pstrdup(wanted.sql);
	sample->plan =
		modifies_only(wanted.plan, wanted.table, command) ? copyObject(wanted.plan) : NULL;
	samples = lappend(samples, sample);
	MemoryContextSwitchTo(caller);
	return sample;
}

bool
direct_write_is_taken_over(Relation table, CmdType command)
{
	return find_sample(table, command)->plan == NULL;
}

bool
direct_write_is_any_taken_over(Relation table)
{
	return direct_write_is_taken_over(table, CMD_INSERT) ||
		   direct_write_is_taken_over(table, CMD_UPDATE) ||
		   direct_write_is_taken_over(table, CMD_DELETE);
}

/*
 * We start the executor and end it, as EXPLAIN does, instead of calling the hook ourselves.  Its
 * users, such as pgAudit, count on being inside a statement that their other hooks have seen.
 */
void
direct_write_announce(Relation table, CmdType command)
{
	const Sample *sample;
	QueryDesc *query;

	if (!ExecutorCheckPerms_hook)
		return;
	sample = find_sample(table, command);
	if (!sample->plan)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("another extension took over table \"%s\" while it was being written",
					   RelationGetRelationName(table)));

	PushActiveSnapshot(ActiveSnapshotSet() ? GetActiveSnapshot() : GetTransactionSnapshot());
	query = CreateQueryDesc(copyObject(sample->plan), pstrdup(sample->sql), GetActiveSnapshot(),
							InvalidSnapshot, None_Receiver, NULL, NULL, 0);
	ExecutorStart(query, EXEC_FLAG_EXPLAIN_ONLY);
	ExecutorEnd(query);
	FreeQueryDesc(query);
	PopActiveSnapshot();
}
