/*
 * fence.c
 *		Keeps a stream's old processes from writing once anybody has changed it or taken it over.
 *
 * The fence is a heavyweight lock and a generation number.  Every transaction of a consumer or a
 * worker takes the lock shared, before any snapshot, and then checks that its generation is still
 * the current one.  Whoever takes the lock exclusively and then starts a new generation knows that
 * no older transaction is running and that none will begin.  The lock's tag is one that the
 * advisory lock functions cannot produce.
 *
 * For example, a user pauses a stream while a worker of generation 7 is in a batch.  Just before
 * the user's transaction commits, it starts generation 8, cancels the batch and takes the lock.  A
 * worker that begins a transaction now fails to get the lock, and one that begins after the commit
 * finds that generation 7 is over.  Either worker exits without writing.
 *
 * A session that wants the exclusive lock never queues for it, but cancels the holders and tries
 * again.  A batch may be waiting for some other lock that the session holds, and queueing could
 * then make the session the victim of a deadlock.  That is also why control calls take the fence
 * only just before they commit.
 */
#include "postgres.h"

#include <signal.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/wait_event.h"

#include "common/internal.h"
#include "runtime/fence.h"
#include "runtime/slot.h"
#include "stream/stream.h"

/* pg_advisory_lock() puts 1 or 2 in this field. */
#define LOCK_CLASS 0x6B73

/* How long a process has to answer a cancel before it is terminated. */
#define CANCEL_TIMEOUT MILLISECONDS(1000)

/*
 * The streams whose fence this transaction takes at commit, the subtransaction that asked for each,
 * and the tasks that it keeps from starting.  All three lists are in TopTransactionContext.
 */
static List *pending_streams = NIL;
static List *pending_subxacts = NIL; /* subtransaction ids, which only rise */
static List *held_tasks = NIL;

/* Takes the task's lock until the transaction ends.  Returns false only if `wait` is false. */
static bool
try_lock(TaskKey task, LOCKMODE mode, bool wait)
{
	LOCKTAG tag;

	Assert(IsTransactionState());
	SET_LOCKTAG_ADVISORY(tag, task.database, task.kind, task.id, LOCK_CLASS);
	return LockAcquire(&tag, mode, false, !wait) != LOCKACQUIRE_NOT_AVAIL;
}

bool
fence_is_current(Task *task, uint64 generation)
{
	return pg_atomic_read_u64(&task->generation) == generation;
}

bool
fence_enter(Task *task, uint64 generation)
{
	/* No need to wait: whoever holds the lock exclusively is ending this generation. */
	return try_lock(task->key, ShareLock, false) && fence_is_current(task, generation);
}

uint64
fence_evict(Task *task, bool terminate)
{
	uint64 generation = task_new_generation(task);

	Assert(LWLockHeldByMeInMode(task_registry->lock, LW_EXCLUSIVE));
	slot_signal(task->key, terminate ? SIGTERM : SIGINT, terminate);
	return generation;
}

/*
 * Takes the task's lock exclusively, evicting its holders until they are gone, and returns the new
 * generation.  With `give_way`, returns 0 as soon as a control call wants the fence.
 */
static uint64
seize(Task *task, bool give_way)
{
	Instant started_at = clock_now();

	for (int tries = 1;; tries++)
	{
		bool locked = try_lock(task->key, ExclusiveLock, false);
		uint64 generation = 0;

		/* Evict even if we got the lock: a consumer may have started since the last try. */
		task_lock(LW_EXCLUSIVE);
		if (!give_way || task->holds == 0)
			generation = fence_evict(task, !locked && clock_now() - started_at > CANCEL_TIMEOUT);
		task_unlock();

		if (locked || generation == 0)
		{
			AcceptInvalidationMessages();
			return generation;
		}

		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, Min(tries, 100),
						 PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}

uint64
fence_take_over(Task *task)
{
	return seize(task, true);
}

/* Keeps the launcher from starting the task's process until this transaction ends. */
static void
hold_task(Task *task)
{
	MemoryContext before;

	Assert(LWLockHeldByMeInMode(task_registry->lock, LW_EXCLUSIVE));
	if (list_member_ptr(held_tasks, task))
		return;
	before = MemoryContextSwitchTo(TopTransactionContext);
	held_tasks = lappend(held_tasks, task);
	MemoryContextSwitchTo(before);
	task->pins++;
	task->holds++;
}

/* Takes a stream's fence for a control call.  Without the preload there is nobody to evict. */
static void
hold_and_seize(int32 stream, Oid owner)
{
	Task *task;

	if (!task_registry)
	{
		(void) try_lock(task_key(TASK_STREAM, stream), ExclusiveLock, true);
		return;
	}

	task_lock(LW_EXCLUSIVE);
	task = task_find_or_add(task_key(TASK_STREAM, stream), owner);
	hold_task(task);

	/* If we then abort, the next consumer finds that it is the wrong role, and corrects this. */
	task->owner = owner;
	task_unlock();

	(void) seize(task, false);
}

/* Just before commit: takes the fences that fence_at_commit() asked for. */
static void
take_pending(void)
{
	ListCell *cell;

	if (pending_streams == NIL || !OidIsValid(internal_table("stream")))
		return;

	/* Two transactions that took these in different orders would wait for ever. */
	list_sort(pending_streams, list_int_cmp);
	foreach (cell, pending_streams)
	{
		Stream *stream = stream_by_id(lfirst_int(cell));

		hold_and_seize(lfirst_int(cell), stream ? stream->owner : InvalidOid);
		if (!stream)
			stream_delete_state(lfirst_int(cell));
	}
}

/* At the end of the transaction: lets the held tasks start again, with fresh processes. */
static void
release_holds(void)
{
	ListCell *cell;

	pending_streams = pending_subxacts = NIL;
	if (held_tasks == NIL)
		return;

	task_lock(LW_EXCLUSIVE);
	foreach (cell, held_tasks)
	{
		Task *task = lfirst(cell);

		task->holds--;
		task->pins--;
		task_set_state(task, TASK_STARTING);
		task_recheck(task);
	}
	held_tasks = NIL;
	task_registry->databases_changed = true;
	task_unlock();
}

static void
at_transaction_end(XactEvent event, void *unused)
{
	/* A prepared transaction keeps the lock, and the next consumer waits for it. */
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
		take_pending();
	else if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
		release_holds();
}

/* Forgets the requests of an aborted subtransaction and its children, which end the list. */
static void
at_subtransaction_end(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
					  void *unused)
{
	while (event == SUBXACT_EVENT_ABORT_SUB && pending_subxacts != NIL &&
		   llast_oid(pending_subxacts) >= id)
	{
		pending_streams = list_delete_last(pending_streams);
		pending_subxacts = list_delete_last(pending_subxacts);
	}
}

static void
watch_transactions(void)
{
	static bool watching = false;

	if (watching)
		return;
	RegisterXactCallback(at_transaction_end, NULL);
	RegisterSubXactCallback(at_subtransaction_end, NULL);
	watching = true;
}

void
fence_at_commit(int32 stream)
{
	MemoryContext before = MemoryContextSwitchTo(TopTransactionContext);

	Assert(IsTransactionState());
	watch_transactions();
	if (!fence_is_pending(stream))
	{
		pending_subxacts = lappend_oid(pending_subxacts, GetCurrentSubTransactionId());
		pending_streams = lappend_int(pending_streams, stream);
	}
	MemoryContextSwitchTo(before);
}

void
fence_now(int32 stream, Oid owner)
{
	fence_at_commit(stream);
	hold_and_seize(stream, owner);
}

bool
fence_is_pending(int32 stream)
{
	return list_member_int(pending_streams, stream);
}

void
fence_clear_database(Oid database)
{
	watch_transactions();
	task_lock(LW_EXCLUSIVE);
	(void) task_find_or_add((TaskKey){TASK_DISCOVERY, database, 0}, InvalidOid);
	for (Task *task = task_next(NULL); task; task = task_next(task))
	{
		if (task->key.database != database)
			continue;
		hold_task(task);
		(void) fence_evict(task, true);
	}
	task_unlock();
}

void
fence_suspend(TaskKey key)
{
	Task *task;

	if (!task_registry)
		return;
	watch_transactions();
	task_lock(LW_EXCLUSIVE);
	task = task_find_or_add(key, InvalidOid);
	hold_task(task);
	(void) fence_evict(task, true);
	task_unlock();
}

void
fence_mark_prepared(TaskKey task)
{
	(void) try_lock(task, ShareLock, true);
}

List *
fence_list_prepared(TaskKind kind)
{
	const LockData *locks = GetLockStatusData();
	List *streams = NIL;

	for (int i = 0; i < locks->nelements; i++)
	{
		const LOCKTAG *tag = &locks->locks[i].locktag;

		/* The locks of a prepared transaction belong to no process. */
		if (locks->locks[i].pid == 0 && tag->locktag_type == LOCKTAG_ADVISORY &&
			tag->locktag_field1 == MyDatabaseId && tag->locktag_field2 == kind &&
			tag->locktag_field4 == LOCK_CLASS)
			streams = lappend_int(streams, (int) tag->locktag_field3);
	}
	return streams;
}
