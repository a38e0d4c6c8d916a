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
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "common/prepared.h"
#include "table/direct_write.h"

/* Plans are large, so when those of many tables have come to this much we start afresh. */
#define MAX_SAMPLE_BYTES ((Size) 8 * 1024 * 1024)

typedef struct SampleKey
{
	Oid table;
	Oid user;
	CmdType command;
} SampleKey;

/* The sample statement for one command on one table, as one user would run it. */
typedef struct Sample
{
	SampleKey key;
	bool is_taken_over;

	/* Kept only if the command is not taken over, and there is a permission hook to show it to. */
	char *sql;
	PlannedStmt *plan;
} Sample;

static MemoryContext sample_context;
static HTAB *samples;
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

static void
forget_samples(void)
{
	HASHCTL table = {.keysize = sizeof(SampleKey), .entrysize = sizeof(Sample)};

	if (!sample_context)
		sample_context = AllocSetContextCreate(TopMemoryContext, "kafkastream sample plans",
											   ALLOCSET_SMALL_SIZES);
	samples_version = 0;
	MemoryContextReset(sample_context);
	table.hcxt = sample_context;
	samples =
		hash_create("kafkastream sample plans", 16, &table, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	samples_version = prepared_catalog_version();
}

static Sample
plan_sample(Relation table, SampleKey key)
{
	MemoryContext planning =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream planning", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(planning);
	char *sql = sample_text(table, key.command);
	Sample sample = {key};
	PlannedStmt *plan;

	/* Parse analysis has a hook too, which is where TimescaleDB loads its library. */
	PushActiveSnapshot(ActiveSnapshotSet() ? GetActiveSnapshot() : GetTransactionSnapshot());
	plan = pg_plan_query(
		parse_analyze_fixedparams(linitial(pg_parse_query(sql)), sql, NULL, 0, NULL), sql, 0, NULL);
	PopActiveSnapshot();

	sample.is_taken_over = !modifies_only(plan, key.table, key.command);
	if (!sample.is_taken_over && ExecutorCheckPerms_hook)
	{
		MemoryContextSwitchTo(sample_context);
		sample.sql = pstrdup(sql);
		sample.plan = copyObject(plan);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(planning);
	return sample;
}

/* Returns the command's sample, planning it if need be.  The result lasts until the next call. */
static const Sample *
find_sample(Relation table, CmdType command)
{
	SampleKey key = {RelationGetRelid(table), GetUserId(), command};
	Sample *sample;
	Sample planned;

	if (samples_version != prepared_catalog_version() ||
		MemoryContextMemAllocated(sample_context, true) > MAX_SAMPLE_BYTES)
		forget_samples();
	sample = hash_search(samples, &key, HASH_FIND, NULL);

	/* A library that sets the hook may have been loaded since the sample was planned. */
	if (sample && (sample->is_taken_over || sample->plan || !ExecutorCheckPerms_hook))
		return sample;

	planned = plan_sample(table, key);
	sample = hash_search(samples, &key, HASH_ENTER, NULL);
	*sample = planned;
	return sample;
}

bool
direct_write_is_taken_over(Relation table, CmdType command)
{
	return find_sample(table, command)->is_taken_over;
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
	if (sample->is_taken_over)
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
