/*
 * fairness.c
 *		Keeps deep partitions from shutting the others out of librdkafka's fetches.
 *
 * A broker fills its answer in the order of the request, and after a full queue librdkafka always
 * starts its request with the same partition.  So while we are the slower side, the first few
 * partitions that are deep take every answer.  The rest learn only that they are behind.
 *
 * When one has been behind for a whole turn and got nothing, while others got much, those others
 * rest: we pause them, until nobody is passed over any more.  That throws away what was prefetched
 * for them, which is little beside a turn's worth.
 *
 * A partition also looks behind while its next records are in an open transaction.  If resting
 * brings little, we therefore let turns go by, and more each time.
 */
#include "postgres.h"

#include "consumer/consumer.h"
#include "consumer/fairness.h"

#define TURN_TIME SECONDS(1)
#define MUCH_BYTES ((size_t) 4 * 1024 * 1024)

/* While some rest.  A fetch that was already waiting at the broker takes up to 200 ms. */
#define LOOK_INTERVAL MILLISECONDS(10)
#define PATIENCE MILLISECONDS(400)
#define LONGEST_DELAY SECONDS(16)

static bool any_resting;
static Instant turn_began_at;
static int vain_rests; /* in a row */
static Instant no_rest_before;

static bool
is_behind(Fetcher *fetcher, const Partition *partition)
{
	return partition->assigned && !partition->paused &&
		   fetcher_end_offset(fetcher, partition->position.topic, partition->position.partition) >
			   partition->fetched;
}

static void
set_resting(Fetcher *fetcher, Partition *partition, bool rests)
{
	partition->resting = partition->paused = rests;
	fetcher_pause(fetcher, partition->position.topic, partition->position.partition, rests);
}

static void
end_rests(Fetcher *fetcher)
{
	for (int i = 0; any_resting && i < partitions_count(); i++)
	{
		if (partitions_at(i)->resting)
			set_resting(fetcher, partitions_at(i), false);
	}
	any_resting = false;
}

static void
give_up(Fetcher *fetcher)
{
	no_rest_before = consumer.now + clock_backoff(TURN_TIME, ++vain_rests, LONGEST_DELAY);
	end_rests(fetcher);
}

static size_t
bytes_of_turn(void)
{
	size_t bytes = 0;

	for (int i = 0; i < partitions_count(); i++)
		bytes += partitions_at(i)->turn_bytes;
	return bytes;
}

static void
begin_turn(Fetcher *fetcher)
{
	bool was_busy = bytes_of_turn() >= MUCH_BYTES;
	bool any_passed_over = false;
	bool any_helped = false;

	for (int i = 0; i < partitions_count(); i++)
	{
		Partition *partition = partitions_at(i);
		bool was_behind = partition->was_behind;

		partition->was_behind = was_busy && is_behind(fetcher, partition);
		any_passed_over |= was_behind && partition->was_behind && partition->turn_bytes == 0;
		any_helped |= was_behind && partition->turn_bytes > 0;
	}
	if (any_resting && any_helped)
		vain_rests = 0;
	else if (any_resting)
		give_up(fetcher);
	if (!any_passed_over)
		end_rests(fetcher);

	for (int i = 0; i < partitions_count(); i++)
	{
		Partition *partition = partitions_at(i);

		if (any_passed_over && partition->was_behind && partition->turn_bytes > 0 &&
			consumer.now >= no_rest_before)
		{
			set_resting(fetcher, partition, true);
			any_resting = true;
		}
		partition->turn_bytes = 0;
	}
	turn_began_at = consumer.now;
}

static void
end_rests_if_idle(Fetcher *fetcher)
{
	static Instant look_at = 0;
	bool any_behind = false;

	if (!consumer_is_due(look_at))
		return;
	look_at = consumer.now + LOOK_INTERVAL;
	consumer_wake_by(look_at);

	for (int i = 0; !any_behind && i < partitions_count(); i++)
		any_behind = is_behind(fetcher, partitions_at(i));
	if (!any_behind)
		end_rests(fetcher);
	else if (consumer.now - turn_began_at >= PATIENCE && bytes_of_turn() < MUCH_BYTES)
		give_up(fetcher);
}

void
fairness_run(Fetcher *fetcher, bool hungry)
{
	if (any_resting)
		consumer_wake_by(turn_began_at + TURN_TIME);
	if (consumer.now - turn_began_at >= TURN_TIME)
		begin_turn(fetcher);
	if (any_resting && hungry)
		end_rests_if_idle(fetcher);
}
