/*
 * fairness.c
 *		Keeps deep partitions from shutting the others out of librdkafka's fetches.
 *
 * A broker fills its answer in the order of the request, and after a full queue librdkafka always
 * starts its request with the same partition.  So while we are the slower side, the first few deep
 * partitions take every answer.  For the rest, we learn only that they are behind.
 *
 * We look once a second.  If a partition has been behind for that whole period and got nothing,
 * while others got much, we pause those others until no partition is passed over any more.  Pausing
 * throws away what was prefetched for them, which is little beside a second's records.
 *
 * A partition also looks behind while its next records are in an open transaction, and pausing the
 * others cannot help then.  So after a pause that brought nothing, we wait longer before the next.
 */
#include "postgres.h"

#include "consumer/fairness.h"
#include "consumer/intake.h"
#include "consumer/partitions.h"

#define PERIOD SECONDS(1)
#define MUCH_BYTES ((size_t) 4 * 1024 * 1024)

/* While some are paused.  A fetch that was already waiting at the broker takes up to 200 ms. */
#define CHECK_INTERVAL MILLISECONDS(10)
#define PATIENCE MILLISECONDS(400)
#define LONGEST_DELAY SECONDS(16)

typedef struct Fairness
{
	Instant period_began_at;
	bool any_paused;
	Instant check_at;
	int useless_pauses; /* in a row */
	Instant no_pause_before;
} Fairness;

Fairness *
fairness_create(void)
{
	return consumer_allocate(sizeof(Fairness));
}

static bool
is_behind(Consumer *consumer, const Partition *partition)
{
	return partition->intake.assigned && !partition->intake.pauses &&
		   fetcher_end_offset(intake_fetcher(consumer), partition->position.topic,
							  partition->position.partition) > partition->fetched;
}

static size_t
bytes_in_period(const Partition *partition)
{
	return partition->intake.bytes_taken - partition->fairness.bytes_before;
}

static bool
period_was_busy(const Consumer *consumer)
{
	size_t bytes = 0;

	partitions_foreach (partition, consumer)
		bytes += bytes_in_period(partition);
	return bytes >= MUCH_BYTES;
}

static void
resume_all(Consumer *consumer)
{
	if (!consumer->fairness->any_paused)
		return;
	partitions_foreach (partition, consumer)
	{
		if (partition->intake.pauses & PAUSE_FAIRNESS)
			intake_pause(consumer, partition, PAUSE_FAIRNESS, false);
	}
	consumer->fairness->any_paused = false;
}

static void
give_up(Consumer *consumer)
{
	Fairness *fairness = consumer->fairness;

	fairness->no_pause_before =
		consumer->now + clock_backoff(PERIOD, ++fairness->useless_pauses, LONGEST_DELAY);
	resume_all(consumer);
}

/* Judges the period that has ended, and pauses the partitions that have had too much of it. */
static void
begin_period(Consumer *consumer)
{
	Fairness *fairness = consumer->fairness;
	bool was_busy = period_was_busy(consumer);
	bool any_passed_over = false;
	bool any_helped = false;

	partitions_foreach (partition, consumer)
	{
		bool was_behind = partition->fairness.was_behind;
		bool got_some = bytes_in_period(partition) > 0;

		partition->fairness.was_behind = was_busy && is_behind(consumer, partition);
		any_passed_over |= was_behind && partition->fairness.was_behind && !got_some;
		any_helped |= was_behind && got_some;
	}
	if (fairness->any_paused && any_helped)
		fairness->useless_pauses = 0;
	else if (fairness->any_paused)
		give_up(consumer);
	if (!any_passed_over)
		resume_all(consumer);

	partitions_foreach (partition, consumer)
	{
		if (any_passed_over && partition->fairness.was_behind && bytes_in_period(partition) > 0 &&
			consumer->now >= fairness->no_pause_before)
		{
			intake_pause(consumer, partition, PAUSE_FAIRNESS, true);
			fairness->any_paused = true;
		}
		partition->fairness.bytes_before = partition->intake.bytes_taken;
	}
	fairness->period_began_at = consumer->now;
}

/* While some partitions are paused and nothing comes, the workers stand idle. */
static void
resume_if_idle(Consumer *consumer)
{
	Fairness *fairness = consumer->fairness;
	bool any_behind = false;

	if (!consumer_is_due(consumer, fairness->check_at))
		return;
	fairness->check_at = consumer->now + CHECK_INTERVAL;
	consumer_wake_by(consumer, fairness->check_at);

	partitions_foreach (partition, consumer)
		any_behind = any_behind || is_behind(consumer, partition);
	if (!any_behind)
		resume_all(consumer);
	else if (consumer->now - fairness->period_began_at >= PATIENCE && !period_was_busy(consumer))
		give_up(consumer);
}

void
fairness_run(Consumer *consumer)
{
	const Fairness *fairness = consumer->fairness;

	if (fairness->any_paused)
		consumer_wake_by(consumer, fairness->period_began_at + PERIOD);
	if (consumer->now - fairness->period_began_at >= PERIOD)
		begin_period(consumer);
	if (fairness->any_paused && intake_waits_for_kafka(consumer))
		resume_if_idle(consumer);
}
