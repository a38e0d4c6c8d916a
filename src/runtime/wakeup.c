/*
 * wakeup.c
 *		Tells the publisher and the purger when a commit has left them work.
 *
 * A ring leaves in the task the time by which its process must look.  The process clears that
 * before it looks, and when it exits, a time that is still there has it started again.  So no ring
 * is lost, and while one is waiting, others need only a shared lock.
 *
 * COMMIT PREPARED rings nothing.  Instead a transaction that is prepared keeps a lock that says so,
 * and the publisher stays and polls for as long as it sees that lock.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/timestamp.h"

#include "common/settings.h"
#include "dedup/dedup.h"
#include "output/outbox.h"
#include "runtime/fence.h"
#include "runtime/wakeup.h"

/* A backlog that is worth a Kafka transaction, however patient its writers are. */
#define WORTHWHILE_BYTES ((int64) 4 * 1024 * 1024)

static int64 output_patience = 0;
static bool purge_asked = false;
static Instant purge_at = NEVER;
static int32 full_publisher = 0;

void
wakeup_ask_for_purge(void)
{
	purge_asked = true;
}

void
wakeup_set_patience(int64 patience)
{
	output_patience = patience;
}

static bool
is_full(Task *task)
{
	return (int64) pg_atomic_read_u64(&task->backlog) > (int64) settings_outbox_kilobytes * 1024;
}

static TaskKey
key_of(int32 publisher)
{
	return publisher < 0 ? task_key(TASK_MEMBER, -publisher) : task_key(TASK_PUBLISHER, publisher);
}

/* Once the transaction has committed nothing may fail, so the task is made before. */
static void
prepare_to_ring(TaskKey key)
{
	bool exists;

	task_lock(LW_SHARED);
	exists = task_find(key) != NULL;
	task_unlock();
	if (exists)
		return;

	task_lock(LW_EXCLUSIVE);
	(void) task_find_or_add(key, InvalidOid);
	task_unlock();
}

static void
ring(TaskKey key, Instant due_at, int64 bytes)
{
	Task *task;
	bool is_sooner = false;

	task_lock(LW_SHARED);
	task = task_find(key);
	if (task)
	{
		int64 backlog = (int64) pg_atomic_add_fetch_u64(&task->backlog, bytes);

		if (backlog > Min(WORTHWHILE_BYTES, (int64) settings_outbox_kilobytes * 1024 / 2))
			due_at = 0;
		is_sooner = due_at < task->due_at;
		if (bytes == 0)
			task->must_recount = true;
		if (is_full(task))
			full_publisher = key.kind == TASK_MEMBER ? -key.id : key.id;
	}
	task_unlock();
	if (!is_sooner)
		return;

	task_lock(LW_EXCLUSIVE);
	task = task_find(key);
	if (task)
		task_ask_by(task, due_at);
	task_unlock();
}

static void
before_commit(bool prepared)
{
	TimestampTz expiry = dedup_take_soonest_expiry();
	ListCell *cell;

	if (purge_asked || expiry != DT_NOEND)
	{
		purge_at = clock_now() + (purge_asked ? 0 : expiry - GetCurrentTimestamp());
		prepare_to_ring(task_key(TASK_PURGER, 0));
	}
	foreach (cell, outbox_tallies())
	{
		TaskKey key = key_of(((const OutboxTally *) lfirst(cell))->publisher);

		prepare_to_ring(key);
		if (prepared)
			fence_mark_prepared(key);
	}
}

static void
after_commit(void)
{
	ListCell *cell;

	if (purge_at != NEVER)
		ring(task_key(TASK_PURGER, 0), purge_at, 0);
	foreach (cell, outbox_tallies())
	{
		const OutboxTally *tally = lfirst(cell);
		TaskKey key = key_of(tally->publisher);
		bool may_wait = output_patience > 0 && key.kind == TASK_PUBLISHER;

		ring(key, may_wait ? clock_now() + output_patience : 0, tally->bytes);
	}
}

static void
at_transaction_end(XactEvent event, void *unused)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
	{
		if (task_registry)
			before_commit(event == XACT_EVENT_PRE_PREPARE);
		return;
	}

	if (task_registry && (event == XACT_EVENT_COMMIT || event == XACT_EVENT_PREPARE))
		after_commit();
	outbox_forget_tallies();
	purge_asked = false;
	purge_at = NEVER;
}

void
wakeup_install(void)
{
	RegisterXactCallback(at_transaction_end, NULL);
}

void
wakeup_answer(Task *task)
{
	task_lock(LW_EXCLUSIVE);
	task->due_at = NEVER;
	task_unlock();
}

bool
wakeup_outbox_is_full(int32 publisher)
{
	Task *task;
	bool full;

	task_lock(LW_SHARED);
	task = task_find(key_of(publisher));
	full = task && is_full(task);
	task_unlock();
	return full;
}

int32
wakeup_take_full_publisher(void)
{
	int32 publisher = full_publisher;

	full_publisher = 0;
	return publisher;
}
