/*
 * watchdog.c
 *		Names what a stream waits for, when it has had work and made no progress for a while.
 *
 * Nothing has failed in such a stream, so its state is still `running`.  It can be held up in three
 * places: a batch does not end, no batch can start, or Kafka has offsets that it does not deliver.
 * A consumer that is itself blocked cannot say so, and launcher.c speaks for it.
 */
#include "postgres.h"

#include "consumer/intake.h"
#include "consumer/partitions.h"
#include "consumer/watchdog.h"

#define LOOK_INTERVAL SECONDS(1)

static char description[TASK_STALL_SIZE];
static Instant look_at;
static Instant hungry_at;
static Instant progressed_at;
static int64 committed;

static const char *
describe_long_batch(void)
{
	const char *ending = "\nHINT: The stream's \"timeout\" ends a batch. Cancelling the worker is "
						 "safe, and runs the batch again.";
	LongestBatch batch;

	if (!pool_longest_batch(&batch) || consumer.now - batch.since < TASK_STALL_TIME)
		return NULL;
	if (batch.blocking_pid != 0)
		ending = psprintf(", which process %d holds\nHINT: The stream goes on by itself once the "
						  "transaction of that process has ended.",
						  batch.blocking_pid);
	return psprintf(
		"worker %d has not finished the batch that starts at offset %lld of partition %d of topic "
		"\"%s\": it %s%s",
		batch.pid, (long long) batch.record.offset, batch.record.partition, batch.record.topic,
		batch.wait_event ? psprintf("waits for %s:%s", batch.wait_event_type, batch.wait_event)
						 : "is running",
		ending);
}

static const char *
describe_waiting_records(const PoolState *pool)
{
	const SchedulerLoad *load = scheduler_load(consumer.scheduler);

	if (pool->committed != committed || pool->busy > 0 || load->ready + load->parked == 0)
		progressed_at = consumer.now;
	committed = pool->committed;
	if (consumer.now - progressed_at < TASK_STALL_TIME)
		return NULL;

	if (pool->bottleneck == BOTTLENECK_OUTBOX)
		return "the stream waits for its output to be published\nHINT: See kafkastream.publishers.";
	if (pool->bottleneck == BOTTLENECK_RATE_LIMIT)
		return "the stream waits for its \"rate_limit\"";
	return "the stream waits for a worker\nHINT: Check that max_worker_processes leaves a slot for "
		   "one.";
}

static const char *
describe_silent_partition(void)
{
	const Partition *silent = NULL;

	for (int i = 0; i < partitions_count(); i++)
	{
		Partition *partition = partitions_at(i);

		/* While we take no records, it is not Kafka that keeps them from us. */
		if (!partition->position.subscribed ||
			partition->fetched >= partition->position.end_offset ||
			partition->fetched != partition->silent_offset || partition->silent_since == 0 ||
			(partition->paused && !partition->resting) ||
			consumer.now - hungry_at > TASK_STALL_TIME / 2)
		{
			partition->silent_offset = partition->fetched;
			partition->silent_since = consumer.now;
		}
		else if (!silent && consumer.now - partition->silent_since >= TASK_STALL_TIME)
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
watchdog_describe_stall(const PoolState *pool)
{
	const char *batch;
	const char *records;
	const char *partition;

	if (intake_is_hungry())
		hungry_at = consumer.now;
	if (consumer.now < look_at)
		return description;
	if (look_at == 0)
		progressed_at = consumer.now;
	look_at = consumer.now + LOOK_INTERVAL;

	/* Each keeps its own clock, so all three must look. */
	batch = describe_long_batch();
	records = describe_waiting_records(pool);
	partition = describe_silent_partition();
	strlcpy(description,
			batch		? batch
			: records	? records
			: partition ? partition
						: "",
			sizeof(description));
	return description;
}
