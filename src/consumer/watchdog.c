/*
 * watchdog.c
 *		Names what a stream waits for, when it has had work and made no progress for a while.
 *
 * Nothing has failed in such a stream, so its state is still `running`.  It can be held up in three
 * places: a batch does not end, no batch can start, or Kafka has offsets that it does not deliver.
 * A consumer that is itself blocked cannot say so, and runtime/launcher.c speaks for it.
 */
#include "postgres.h"

#include "utils/wait_event.h"

#include "consumer/calls.h"
#include "consumer/dispatch.h"
#include "consumer/intake.h"
#include "consumer/lock_waits.h"
#include "consumer/partitions.h"
#include "consumer/watchdog.h"

#define CHECK_INTERVAL SECONDS(1)

typedef struct Watchdog
{
	char description[TASK_STALL_SIZE];
	Instant check_at;
	Instant waited_for_kafka_at;
	Instant progressed_at;
	int64 committed;
} Watchdog;

Watchdog *
watchdog_create(const Consumer *consumer)
{
	Watchdog *watchdog = consumer_allocate(sizeof(Watchdog));

	watchdog->progressed_at = consumer->now;
	return watchdog;
}

/* The worker whose batch has been running longest, or NULL. */
static const PoolWorker *
slowest_worker(const Consumer *consumer)
{
	const PoolWorker *slowest = NULL;
	ListCell *cell;

	foreach (cell, pool_workers(consumer))
	{
		const PoolWorker *worker = lfirst(cell);

		if (pool_worker_is_busy(worker) &&
			(!slowest || worker->dispatch.busy_since < slowest->dispatch.busy_since))
			slowest = worker;
	}
	return slowest;
}

static const char *
describe_long_batch(const Consumer *consumer)
{
	const char *ending = "\nHINT: The stream's \"timeout\" ends a call of its functions, but not a "
						 "write to its target. Cancelling the worker is safe, and runs the batch "
						 "again.";
	const PoolWorker *worker = slowest_worker(consumer);
	const char *work = "a batch with timers or a watermark call";
	const WorkItem *first;
	List *blockers = NIL;
	uint32 event;

	if (!worker || consumer->now - worker->dispatch.busy_since < TASK_STALL_TIME)
		return NULL;
	first = worker->dispatch.batch.first;
	if (first->offset != ITEM_NO_OFFSET)
	{
		const Position *position = &partitions_at(consumer, first->partition)->position;

		work = psprintf("the batch that starts at offset %lld of partition %d of topic \"%s\"",
						(long long) first->offset, position->partition, position->topic);
	}
	event = *(volatile uint32 *) &worker->process->wait_event_info;
	if (lock_waits_is_lock(event))
		blockers = lock_waits_blockers(worker->process->pid);

	/* A prepared transaction has no process, and shows as 0. */
	if (blockers != NIL && linitial_int(blockers) != 0)
		ending = psprintf(", which process %d holds\nHINT: The stream goes on by itself once the "
						  "transaction of that process has ended.",
						  linitial_int(blockers));
	return psprintf("worker %d has not finished %s: it %s%s", worker->process->pid, work,
					event != 0 ? psprintf("waits for %s:%s", pgstat_get_wait_event_type(event),
										  pgstat_get_wait_event(event))
							   : "is running",
					ending);
}

static const char *
describe_waiting_records(const Consumer *consumer, Bottleneck bottleneck)
{
	Watchdog *watchdog = consumer->watchdog;
	int open_calls = consumer->calls ? calls_open(consumer) : 0;
	int64 committed = dispatch_state(consumer).committed;

	if (committed != watchdog->committed || dispatch_busy(consumer) > 0 ||
		dispatch_waiting(consumer) + open_calls == 0)
		watchdog->progressed_at = consumer->now;
	watchdog->committed = committed;
	if (consumer->now - watchdog->progressed_at < TASK_STALL_TIME)
		return NULL;

	if (bottleneck == BOTTLENECK_OUTBOX)
		return "the stream waits for its output to be published\nHINT: See kafkastream.publishers.";
	if (bottleneck == BOTTLENECK_RATE_LIMIT)
		return "the stream waits for its \"rate_limit\"";
	if (open_calls > 0 && !pool_state(consumer).has_backlog)
		return psprintf("the stream waits for HTTP server \"%s\" to answer\nHINT: The stream's "
						"\"request_timeout\" ends a call.",
						consumer->stream->request_server);
	return "the stream waits for a worker\nHINT: Check that max_worker_processes leaves a slot for "
		   "one.";
}

static const char *
describe_silent_partition(const Consumer *consumer)
{
	/* While we take no records, it is not Kafka that keeps them from us. */
	bool wants_records =
		consumer->now - consumer->watchdog->waited_for_kafka_at <= TASK_STALL_TIME / 2;
	const Partition *silent = NULL;

	partitions_foreach (partition, consumer)
	{
		if (!wants_records || (partition->intake.pauses & ~PAUSE_FAIRNESS) ||
			!partition->position.subscribed ||
			partition->fetched >= partition->position.end_offset ||
			partition->fetched != partition->watchdog.silent_offset ||
			partition->watchdog.silent_since == 0)
		{
			partition->watchdog.silent_offset = partition->fetched;
			partition->watchdog.silent_since = consumer->now;
		}
		else if (!silent && consumer->now - partition->watchdog.silent_since >= TASK_STALL_TIME)
			silent = partition;
	}
	if (!silent)
		return NULL;
	return psprintf("Kafka delivers nothing from offset %lld of partition %d of topic \"%s\", "
					"although the partition has more\n"
					"HINT: Look for a producer whose transaction is still open: nothing behind it "
					"can be read until it ends. Otherwise check the partition's leader.",
					(long long) silent->fetched, silent->position.partition,
					silent->position.topic);
}

const char *
watchdog_describe_stall(Consumer *consumer, Bottleneck bottleneck)
{
	Watchdog *watchdog = consumer->watchdog;
	const char *causes[3];

	if (intake_waits_for_kafka(consumer))
		watchdog->waited_for_kafka_at = consumer->now;
	if (consumer->now < watchdog->check_at)
		return watchdog->description;
	watchdog->check_at = consumer->now + CHECK_INTERVAL;

	/* Each keeps its own clock, so all three must look.  The first that finds a cause wins. */
	causes[0] = describe_long_batch(consumer);
	causes[1] = describe_waiting_records(consumer, bottleneck);
	causes[2] = describe_silent_partition(consumer);
	watchdog->description[0] = '\0';
	for (int i = lengthof(causes) - 1; i >= 0; i--)
	{
		if (causes[i])
			strlcpy(watchdog->description, causes[i], sizeof(watchdog->description));
	}
	return watchdog->description;
}
