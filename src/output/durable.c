/*
 * durable.c
 *		A commit that Kafka may be told about.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "replication/syncrep.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"

#include "kafka/client.h"
#include "output/durable.h"
#include "runtime/background.h"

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
 * We wait for the standby ourselves.  A commit's own wait could not say that it is taking long, and
 * ends in silence on a cancel.
 */
void
durable_commit(void (*commit)(void), void (*check_interrupts)(void), WaitReporter report_wait)
{
	XLogRecPtr position;
	Deadline patience;

	background_set_locally("synchronous_commit", "local");
	commit();
	position = XactLastCommitEnd;
	patience = deadline_start(0);

	/* The pause grows from 1 ms to 20 ms, as most standbys answer within a few. */
	for (int looks = 0; !is_replicated(position); looks = Min(looks + 1, 190))
	{
		if (deadline_should_report(&patience))
			report_standby(report_wait);
		client_wait(1 + looks / 10);
		check_interrupts();
	}
}
