/*
 * main.c
 *		The consumer: the one process that reads a stream's topics and tells its workers what to do.
 *
 * It takes the stream over behind the fence, reads the ledger, and then goes round one loop that
 * never waits for Kafka or for a worker:
 *
 *		reconcile	compares the positions with what the cluster holds, and says what to fetch
 *		loss		stops the stream if Kafka no longer has what a position stands for
 *		ownership	in a group, follows which partitions are this server's
 *		intake		takes fetched records, gives each its key, and hands it to the scheduler
 *		turns		keeps deep partitions from taking every fetch
 *		pool		sends batches to workers, collects their answers, and starts and retires them
 *		outcome		decides what becomes of a record that failed, and when the stream stops
 *		partitions	folds what is finished into the stored positions
 *		report		keeps the status in shared memory true
 *		watchdog	names what the stream waits for when it makes no progress
 *
 * It changes nothing about itself while it runs.  For a new definition, new server options, or a
 * batch whose outcome is unknown, it exits, and its successor starts again from the ledger.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/memutils.h"

#include "common/internal.h"
#include "common/server.h"
#include "common/settings.h"
#include "consumer/consumer.h"
#include "consumer/cores.h"
#include "consumer/intake.h"
#include "consumer/ownership.h"
#include "consumer/partitions.h"
#include "consumer/pool.h"
#include "consumer/refresh.h"
#include "consumer/report.h"
#include "consumer/retry.h"
#include "group/group.h"
#include "kafka/client.h"
#include "runtime/background.h"
#include "runtime/capacity.h"
#include "runtime/fence.h"
#include "runtime/user_code.h"

#define CATALOG_CHECK_INTERVAL SECONDS(1)
#define WATCH_INTERVAL SECONDS(60)

Consumer consumer;

static MemoryContext round_context;
static WaitEventSet *wait_set;

extern KS_EXPORT void kafkastream_consumer_main(Datum unused);

static void
leave_if_evicted(void)
{
	if (!fence_is_current(consumer.task, consumer.generation))
		proc_exit(0);
}

void
consumer_begin(void)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	if (!fence_enter(consumer.task, consumer.generation))
		proc_exit(0);
}

void
consumer_commit(void)
{
	CommitTransactionCommand();
	MemoryContextSwitchTo(round_context);
}

size_t
consumer_transit_bytes(void)
{
	return (size_t) settings_buffer_kilobytes * 1024 / 4;
}

size_t
consumer_queue_bytes(void)
{
	return 3 * consumer_transit_bytes();
}

static void
become_owner_or_leave(void)
{
	if (consumer.stream->owner == GetUserId())
		return;
	task_lock(LW_EXCLUSIVE);
	if (fence_is_current(consumer.task, consumer.generation))
		consumer.task->owner = consumer.stream->owner;
	task_unlock();
	background_finish(LAUNCH_NOW, 0);
}

/* Returns whether the duty is new. */
static bool
set_policy(LaunchPolicy policy)
{
	Task *task = consumer.task;
	bool is_new;
	bool refused = false;

	task_lock(LW_EXCLUSIVE);
	is_new = task->policy != policy;
	strlcpy(task->name, consumer.stream->name, sizeof(task->name));
	task->grouped = consumer.stream->group_id != NULL;
	if (fence_is_current(task, consumer.generation))
	{
		refused = policy == LAUNCH_ALWAYS && !capacity_admits(task);
		if (refused)
			capacity_report_shortage(task);
		else
			task_set_policy(task, policy);
	}
	task_unlock();

	if (refused)
		background_finish(LAUNCH_WHEN_ADMITTED, 0);
	return is_new;
}

static void
take_over(void)
{
	StreamIntent intent;

	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	consumer.generation = fence_take_over(consumer.task);
	if (consumer.generation == 0)
		proc_exit(0);
	background_set_generation(consumer.generation);

	MemoryContextSwitchTo(TopMemoryContext);
	consumer.ledger = internal_table("ledger");
	consumer.stream = OidIsValid(consumer.ledger) ? stream_by_id(consumer.task->key.id) : NULL;
	intent = consumer.stream ? stream_get_intent(consumer.stream->id, NULL) : STREAM_COPIED;
	if (intent == STREAM_COPIED)
		background_finish(LAUNCH_NEVER, 0);
	become_owner_or_leave();
	consumer.watching = intent != STREAM_RUN;
	consumer.policy_is_new = set_policy(consumer.watching ? LAUNCH_PERIODICALLY : LAUNCH_ALWAYS);

	consumer.now = clock_now();
	consumer.scheduler = scheduler_create(consumer.stream->group_id != NULL);
	governor_init(&consumer.governor, consumer.stream->workers, consumer.stream->batch_size,
				  consumer.stream->rate_limit, consumer.now);
	governor_set_cores(&consumer.governor, cores_count());
	partitions_load();
	ownership_load();
	retry_load();
	refresh_load();
	consumer_commit();
	if (consumer.stream->group_id && (consumer.policy_is_new || !consumer.watching))
		group_notify(TASK_MEMBER, consumer.stream);

	/* A server that is gone must not keep the ledger from being folded first. */
	consumer_begin();
	MemoryContextSwitchTo(TopMemoryContext);
	consumer.server_options = server_options(consumer.stream->server, consumer.stream->owner);
	consumer_commit();
}

/* Leaves if the extension was dropped along with something else, or the server was changed. */
static void
check_catalog(void)
{
	static Instant check_at = 0;
	bool same;

	if (!consumer_is_due(check_at))
		return;
	check_at = consumer.now + CATALOG_CHECK_INTERVAL;

	consumer_begin();
	same = internal_table("ledger") == consumer.ledger &&
		   equal(server_options(consumer.stream->server, consumer.stream->owner),
				 consumer.server_options);
	consumer_commit();
	if (!same)
		background_finish(LAUNCH_NOW, 0);
	pgstat_report_stat(false);
}

static void
wait_for_news(void)
{
	WaitEvent events[3];
	long timeout = clock_timeout(consumer.wake_at, clock_now());
	int count = WaitEventSetWait(wait_set, timeout, events, lengthof(events), PG_WAIT_EXTENSION);

	for (int i = 0; i < count; i++)
	{
		if (events[i].events & WL_SOCKET_READABLE)
			client_clear_wakeups();
	}
}

static void
begin_round(void)
{
	if (consumer.wake_at > consumer.now)
		wait_for_news();
	ResetLatch(MyLatch);
	MemoryContextReset(round_context);
	MemoryContextSwitchTo(round_context);
	background_check_interrupts();
	leave_if_evicted();
	consumer.now = clock_now();
	consumer.wake_at = NEVER;
	check_catalog();
}

static void
watch(void)
{
	while (!refresh_has_settled())
	{
		begin_round();
		refresh_run();
	}
	partitions_fold(true);
	if (consumer.policy_is_new)
		intake_mirror(true);
	background_finish(LAUNCH_PERIODICALLY, WATCH_INTERVAL);
}

void
kafkastream_consumer_main(Datum unused)
{
	Slot *slot;

	consumer.task = background_claim(&slot);
	round_context =
		AllocSetContextCreate(TopMemoryContext, "kafkastream consumer", ALLOCSET_DEFAULT_SIZES);
	take_over();
	background_adopt(consumer.stream);
	user_code_init(slot, consumer.stream->timeout);
	pgstat_report_activity(STATE_RUNNING, psprintf("stream %s: %s %s", consumer.stream->name,
												   consumer.watching ? "looking at" : "reading",
												   consumer.stream->topic));

	wait_set = compat_create_wait_set(3);
	AddWaitEventToSet(wait_set, WL_LATCH_SET, PGINVALID_SOCKET, MyLatch, NULL);
	AddWaitEventToSet(wait_set, WL_EXIT_ON_PM_DEATH, PGINVALID_SOCKET, NULL, NULL);
	AddWaitEventToSet(wait_set, WL_SOCKET_READABLE, client_wakeup_socket(), NULL, NULL);

	if (consumer.watching)
		watch();

	for (;;)
	{
		begin_round();
		pool_collect();
		ownership_run();
		pool_dispatch();
		intake_run();
		pool_dispatch();
		pool_tend();
		refresh_run();
		retry_stop_if_due();
		partitions_fold(false);
		report_run();
	}
}
