/*
 * purger.c
 *		The purger: a process that deletes a database's expired dedup entries and dropped stores,
 *		closes segments, and vacuums the summary.
 *
 * The purger works in small transactions, and after each rests for as long as it worked.  When it
 * is done it exits, and asks to be started again when the next entry expires.  The workers of a
 * busy stream do the same work between batches; see upkeep.c.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/vacuum.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_node.h"
#include "pgstat.h"
#include "postmaster/autovacuum.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "common/internal.h"
#include "dedup/purge.h"
#include "dedup/purger.h"
#include "dedup/segment.h"
#include "dedup/store.h"
#include "runtime/background.h"
#include "runtime/wakeup.h"

#define STEP_ROWS 8000

/* We vacuum the summary when this many rows have been written, plus a quarter of all its rows. */
#define VACUUM_LEAST_ROWS 1000

/* How long we wait for more segments to close.  A restore makes dozens in a second. */
#define LINGER (SECONDS(1) / 10)

/* The least time between two runs.  Under steady load, some entry has always just expired. */
#define RESTART_DELAY SECONDS(3)

/* Work on one store ends after this long, so that a large store does not hold up the others. */
#define STORE_TIME SECONDS(10)

extern KS_EXPORT void kafkastream_purger_main(Datum unused);

List *
purger_list_tasks(void)
{
	return dedup_store_list(false) != NIL || dedup_store_list(true) != NIL ? list_make1_int(0)
																		   : NIL;
}

void
purger_wake_at_commit(int64 delay)
{
	wakeup_at_commit(task_key(TASK_PURGER, 0), delay, 0);
}

void
purger_ask_to_close_segments(void)
{
	bool due = false;

	while (dedup_segment_take_due_shard() >= 0)
		due = true;
	if (!due)
		return;

	task_lock(LW_EXCLUSIVE);
	task_ask_by(task_find_or_add(task_key(TASK_PURGER, 0), InvalidOid), clock_now());
	task_unlock();
}

/* Sleeps for as long as has passed since `started_at`. */
static void
rest(Instant started_at)
{
	(void) WaitLatch(MyLatch, WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 clock_timeout(clock_now(), started_at), PG_WAIT_EXTENSION);
	background_check_interrupts();
}

/*
 * Deletes the entries that expire before `before`, and returns when to purge again: the expiry of
 * the first entry that is left.  For a dropped store, `before` is DT_NOEND.  Then we delete the
 * store itself once it is empty, or return 0, for at once, if time runs out first.
 */
static TimestampTz
purge_store(int32 store, TimestampTz before)
{
	Instant until = clock_now() + STORE_TIME;
	TimestampTz first_left = DT_NOBEGIN;

	for (;;)
	{
		Instant started_at = clock_now();

		StartTransactionCommand();
		first_left = dedup_purge_expired(store, first_left, before, STEP_ROWS);
		if (first_left == DT_NOEND && before == DT_NOEND)
			dedup_store_delete(store);
		CommitTransactionCommand();
		pgstat_report_stat(false);
		if (first_left >= before || clock_now() > until)
			return before == DT_NOEND && first_left != DT_NOEND ? 0 : first_left;

		rest(started_at);
	}
}

static int64
summary_statistic(PGFunction function)
{
	return DatumGetInt64(DirectFunctionCall1(function, ObjectIdGetDatum(dedup_summary_table())));
}

/*
 * A fast stream replaces the summary's rows many times between two visits of autovacuum, and the
 * dead rows would take more room than the ids.  Dead rows count toward the threshold, so that we
 * try ever more rarely while an old snapshot keeps them.
 */
static void
vacuum_summary(void)
{
	int64 rows;

	StartTransactionCommand();
	rows = summary_statistic(pg_stat_get_live_tuples) + summary_statistic(pg_stat_get_dead_tuples);
	if (AutoVacuumingActive() &&
		summary_statistic(pg_stat_get_ins_since_vacuum) > VACUUM_LEAST_ROWS + rows / 4)
	{
		VacuumStmt *command;

		/* VACUUM commits transactions of its own, and keeps its memory under PortalContext. */
		PortalContext =
			AllocSetContextCreate(TopMemoryContext, "kafkastream vacuum", ALLOCSET_SMALL_SIZES);
		MemoryContextSwitchTo(PortalContext);
		command = makeNode(VacuumStmt);
		command->is_vacuumcmd = true;
		command->options = list_make2(makeDefElem("skip_locked", NULL, -1),
									  makeDefElem("truncate", (Node *) makeString("off"), -1));
		command->rels = list_make1(makeVacuumRelation(
			makeRangeVar(INTERNAL_SCHEMA, "dedup_summary", -1), InvalidOid, NIL));
		ExecVacuum(make_parsestate(NULL), command, true);
		MemoryContextSwitchTo(TopTransactionContext);
		MemoryContextDelete(PortalContext);
		PortalContext = NULL;
	}
	CommitTransactionCommand();
}

/*
 * Takes a step in each shard that has segments to close.  Returns how many steps that was, and sets
 * *was_locked_out if a shard had to be passed over.
 */
static int
step_through_shards(bool *was_locked_out)
{
	int steps = 0;

	vacuum_summary();
	for (int shard = 0; shard < DEDUP_SHARDS; shard++)
	{
		Instant started_at = clock_now();
		SegmentStep step;

		StartTransactionCommand();
		background_set_locally("synchronous_commit", "off");
		step = dedup_segment_close_step(shard);
		CommitTransactionCommand();
		pgstat_report_stat(false);
		if (step == SEGMENT_WORKED)
			rest(started_at);
		steps += step == SEGMENT_WORKED;
		*was_locked_out |= step == SEGMENT_LOCKED_OUT;
	}
	return steps;
}

/*
 * Closes segments until no more are due.  Returns true if some may be left, because time ran out or
 * the summary was locked.  We cannot count on the lock's holder to wake us afterwards, because a
 * commit wakes us before it releases its locks.
 */
static bool
close_segments(void)
{
	Instant until = clock_now() + STORE_TIME;
	bool was_locked_out = false;

	while (step_through_shards(&was_locked_out) > 0)
	{
		if (clock_now() > until)
			return true;
		if (step_through_shards(&was_locked_out) == 0)
			rest(clock_now() - LINGER);
	}
	return was_locked_out;
}

void
kafkastream_purger_main(Datum unused)
{
	Task *task = background_claim(NULL);
	TimestampTz first_left = DT_NOEND;
	List *stores[2] = {NIL, NIL};
	bool installed;
	ListCell *cell;

	wakeup_acknowledge(task);
	pgstat_report_activity(STATE_RUNNING, "purging dedup entries");

	StartTransactionCommand();
	MemoryContextSwitchTo(TopMemoryContext);
	installed = OidIsValid(internal_table("dedup_store"));
	for (int dropped = 0; dropped < 2 && installed; dropped++)
		stores[dropped] = dedup_store_list(dropped);
	CommitTransactionCommand();

	/* Do this even if we see no store: a transaction that is still open may have filled one. */
	if (installed && close_segments())
		first_left = 0;
	for (int dropped = 0; dropped < 2; dropped++)
	{
		foreach (cell, stores[dropped])
		{
			TimestampTz left =
				purge_store(lfirst_int(cell), dropped ? DT_NOEND : GetCurrentTimestamp());

			first_left = Min(first_left, left);
		}
	}

	if (first_left != DT_NOEND)
	{
		task_lock(LW_EXCLUSIVE);
		task_ask_by(task, clock_now() + first_left - GetCurrentTimestamp());
		task_unlock();
	}
	background_finish(LAUNCH_ON_DEMAND, RESTART_DELAY);
}
