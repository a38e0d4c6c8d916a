/*
 * durable.c
 *		Commits, and waits until the commit is safe to act on in Kafka.
 *
 * A commit is visible to other sessions before it is safe: an asynchronous commit is not yet
 * flushed, and any commit may still be missing on a standby.  If we sent its records to Kafka, a
 * crash or a failover could undo the commit but not the records.  WAL is flushed and replicated in
 * order, so a sender makes a commit of its own after reading the rows, and waits for that commit.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "replication/syncrep.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"

#include "kafka/client.h"
#include "output/durable.h"
#include "runtime/background.h"

/* Whether the synchronous standbys have flushed WAL up to `position`.  True if there are none. */
static bool
is_replicated(XLogRecPtr position)
{
	bool replicated;

	if (max_wal_senders == 0 || !SyncRepStandbyNames || SyncRepStandbyNames[0] == '\0')
		return true;
	LWLockAcquire(SyncRepLock, LW_SHARED);
	replicated = WalSndCtl->lsn[SYNC_REP_WAIT_FLUSH] >= position;
	LWLockRelease(SyncRepLock);
	return replicated;
}

static void
report_standby(WaitReporter report_wait)
{
	Failure failure;

	failure_set(&failure, ERRCODE_CONNECTION_FAILURE,
				"Nothing goes to Kafka before it is replicated. See pg_stat_replication, and bring "
				"the standby back or change synchronous_standby_names.",
				"still waiting for a synchronous standby (%s)", SyncRepStandbyNames);
	report_wait(&failure);
}

/*
 * We commit locally, and then poll for the standby.  PostgreSQL's own wait could not report that it
 * is taking long, and a cancel would end it as if the commit had been replicated.
 */
void
durable_commit(void (*commit)(void), void (*check_interrupts)(void), WaitReporter report_wait)
{
	XLogRecPtr position;
	Deadline report_timer;

	Assert(IsTransactionState());
	background_set_locally("synchronous_commit", "local");
	commit();
	position = XactLastCommitEnd;
	report_timer = deadline_start(0);

	/* The pause grows from 1 ms to 20 ms, as most standbys answer within a few. */
	for (int polls = 0; !is_replicated(position); polls = Min(polls + 1, 190))
	{
		if (deadline_should_report(&report_timer))
			report_standby(report_wait);
		client_wait(1 + polls / 10);
		check_interrupts();
	}
}
