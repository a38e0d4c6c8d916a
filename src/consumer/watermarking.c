/*
 * watermarking.c
 *		Works out the stream's watermark from its partitions, and which of those are idle.
 *
 * The watermark is the lowest cutoff over the partitions, each taken at its first unfinished
 * record.  No record that is still to run has a lower cutoff, so all that is on time and before the
 * watermark has been committed.
 *
 * A partition that gets no records would hold the watermark for ever, so it is left out once it is
 * idle.  Silence alone proves nothing, since a broker that is down is silent too.  We go by the
 * metadata, for which each partition's leader states its end.  A partition is idle if:
 *
 *		- its leader has answered every request for idle_after, and the last one recently;
 *		- in that time no record has come that could move its cutoff;
 *		- we have read it up to that end, which an open transaction would prevent; and
 *		- all of its records that have a time, or may yet turn out to have one, are committed.
 *
 * While all partitions are idle, the watermark starts from the highest cutoff and advances with the
 * time since the last record came.  Say that the last record had the time 9:00:40, and max_delay is
 * 5 s.  A minute after it came the watermark is 9:01:35, which closes the window that ends at 9:01.
 * Only the time up to the last request counts, so in an outage the watermark stands still.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/timestamp.h"

#include "consumer/cutoffs.h"
#include "consumer/intake.h"
#include "consumer/partitions.h"
#include "consumer/placement.h"
#include "consumer/watermarking.h"
#include "kafka/topics.h"
#include "time/watermark.h"

/* An answer older than this shows nothing about the present.  We ask at least every 2 s. */
#define ANSWER_LIFETIME SECONDS(4)

#define HELD_BY_SIZE (TOPIC_NAME_SIZE + 160)

typedef struct Watermarking
{
	/* Of the last metadata.  Until there is one, we may not know all partitions. */
	Instant asked_at;
	Instant answered_at;
	char unknown_topic[TOPIC_NAME_SIZE]; /* empty, or one with partitions that we have not placed */

	/* When the last record came, or we started, and what the watermark was then. */
	Instant quiet_since;
	TimestampTz quiet_watermark;

	/* For the next fold. */
	TimestampTz watermark;
	char held_by[HELD_BY_SIZE];
	bool has_changed;
} Watermarking;

Watermarking *
watermarking_create(Consumer *consumer)
{
	Watermarking *state;

	consumer->watermark = DT_NOBEGIN;
	if (!consumer->stream->event_time)
		return NULL;
	consumer->watermark = watermark_read(consumer->stream->id);
	if (consumer->is_stopped)
		return NULL;

	state = consumer_allocate(sizeof(Watermarking));
	state->quiet_since = consumer->now;
	state->quiet_watermark = consumer->watermark;
	return state;
}

/* Whether the topic has, or may have, a partition that the stream has no position in yet. */
static bool
has_unknown_partition(const Consumer *consumer, const TopicMetadata *topic)
{
	if (topic->missing)
		return !topics_is_pattern(consumer->stream->topic);
	for (int number = 0; number < Max(topic->partition_count, 1); number++)
	{
		const Partition *partition = partitions_find(consumer, topic->name, number);

		if (!partition || !partition->position.subscribed)
			return true;
	}
	return false;
}

static void
take_partition(const Consumer *consumer, const Metadata *metadata, Partition *partition)
{
	const TopicMetadata *topic = metadata_find(metadata, partition->position.topic);
	const PartitionMetadata *reported = placement_find(metadata, partition);

	/* A topic that a pattern matched may be deleted, and must not hold the watermark for ever. */
	partition->watermarking.is_deleted =
		topics_is_pattern(consumer->stream->topic) && (!topic || topic->missing);

	if (!partition->watermarking.is_deleted &&
		(!reported || !partition->intake.assigned || partition->intake.broken_at))
		partition->watermarking.answers_since = 0;
	else if (partition->watermarking.answers_since == 0)
		partition->watermarking.answers_since = consumer->now;

	partition->watermarking.earlier_end = partition->watermarking.end;
	if (reported)
		partition->watermarking.end = reported->end;
	else if (partition->watermarking.is_deleted)
		partition->watermarking.end = 0;
}

void
watermarking_take_metadata(Consumer *consumer, const Metadata *metadata, Instant asked_at)
{
	Watermarking *state = consumer->watermarking;

	if (!state)
		return;
	state->asked_at = asked_at;
	state->answered_at = consumer->now;
	state->unknown_topic[0] = '\0';
	for (int i = 0; i < metadata->topic_count; i++)
	{
		if (has_unknown_partition(consumer, &metadata->topics[i]))
			strlcpy(state->unknown_topic, metadata->topics[i].name, TOPIC_NAME_SIZE);
	}

	/* An answer that was long in coming marks the end of an outage too short to be reported. */
	if (consumer->now - asked_at > ANSWER_LIFETIME)
		watermarking_lose_contact(consumer);
	partitions_foreach (partition, consumer)
		take_partition(consumer, metadata, partition);

	/* An idle consumer would put its fold off until the next request. */
	if (consumer->is_idle)
		partitions_fold(consumer, true);
}

void
watermarking_lose_contact(Consumer *consumer)
{
	if (!consumer->watermarking)
		return;
	partitions_foreach (partition, consumer)
		partition->watermarking.answers_since = 0;
}

static const WorkItem *
oldest_record(const Consumer *consumer, const Partition *partition)
{
	return scheduler_oldest(consumer->scheduler, partition->position.ordinal);
}

/*
 * A record that has failed may turn out to have a time when it is retried, say because a function
 * in event_time was corrected.  So may all that have got their cutoffs by then.
 */
static void
note_failure(const Consumer *consumer, Partition *partition)
{
	const WorkItem *oldest = oldest_record(consumer, partition);

	if (oldest && oldest->attachment)
		partition->watermarking.doubtful_end = partition->cutoffs.stamped;
}

static bool
is_idle(Consumer *consumer, const Partition *partition)
{
	const Watermarking *state = consumer->watermarking;
	const Position *position = &partition->position;
	Instant quiet_since = Max(partition->watermarking.answers_since, partition->cutoffs.record_at);

	if (partition->watermarking.answers_since == 0 ||
		consumer->now - state->answered_at > ANSWER_LIFETIME ||
		state->asked_at - quiet_since < consumer->stream->idle_after)
		return false;

	if (partition->keying.waiting.head || position->timed_offset <= partition->cutoffs.last_timed ||
		position->timed_offset < partition->watermarking.doubtful_end)
		return false;
	if (partition->watermarking.is_deleted)
		return true;

	/* A fetch may have seen a later end since the metadata was read. */
	return partition->intake.assigned && !partition->intake.pauses &&
		   partition->cutoffs.read >= partition->watermarking.end &&
		   partition->cutoffs.read >=
			   fetcher_end_offset(intake_fetcher(consumer), position->topic, position->partition);
}

static const char *
explain_hold(const Consumer *consumer, const Partition *partition)
{
	const WorkItem *oldest = oldest_record(consumer, partition);
	int64 read = partition->cutoffs.read;

	if (oldest && oldest->attachment)
		return psprintf("the record at offset %lld is being retried", (long long) oldest->offset);
	if (oldest || partition->keying.waiting.head)
		return "it has records that are not processed yet";
	if (partition->watermarking.answers_since == 0 ||
		consumer->now - consumer->watermarking->answered_at > ANSWER_LIFETIME)
		return "it cannot be read from Kafka";

	/* Fetches stop at an open transaction as they do at the end, but the metadata does not. */
	if (partition->cutoffs.is_at_end && !partition->intake.pauses &&
		read < partition->watermarking.earlier_end)
		return "a Kafka transaction is open in it";
	if (read < partition->watermarking.end)
		return "it has records that are not read yet";
	return partition->position.highest_time == DT_NOBEGIN
			   ? "it has had no record with a usable time, and is not idle yet"
			   : "it has no later record, and is not idle yet";
}

/* The watermark while all partitions are idle.  `highest` is the highest time of any. */
static TimestampTz
follow_clock(const Consumer *consumer, TimestampTz highest)
{
	const Watermarking *state = consumer->watermarking;
	TimestampTz start = Max(cutoffs_after(consumer, highest), state->quiet_watermark);
	TimestampTz asked_at = GetCurrentTimestamp() - (clock_now() - state->asked_at);

	/* A stream that has had no record yet may still get old ones. */
	if (TIMESTAMP_NOT_FINITE(start))
		return start;
	return Min(start + (state->asked_at - state->quiet_since), cutoffs_after(consumer, asked_at));
}

static void
set_held_by(Watermarking *state, const char *held_by)
{
	state->has_changed |= strcmp(state->held_by, held_by) != 0;
	strlcpy(state->held_by, held_by, HELD_BY_SIZE);
}

bool
watermarking_advance(Consumer *consumer)
{
	Watermarking *state = consumer->watermarking;
	const Partition *lowest = NULL;
	TimestampTz highest = DT_NOBEGIN;

	if (!state)
		return false;
	partitions_foreach (partition, consumer)
	{
		TimestampTz time = partition->position.highest_time;

		if (!partition->position.subscribed)
			continue;
		if (partition->cutoffs.record_at > state->quiet_since)
		{
			state->quiet_since = partition->cutoffs.record_at;
			state->quiet_watermark = consumer->watermark;
		}
		highest = Max(highest, time);
		note_failure(consumer, partition);
		if ((!lowest || time < lowest->position.highest_time) && !is_idle(consumer, partition))
			lowest = partition;
	}

	state->watermark = consumer->watermark;
	if (state->answered_at == 0)
		set_held_by(state, "the stream has not reached Kafka yet");
	else if (state->unknown_topic[0])
		set_held_by(state, psprintf("topic \"%s\": it cannot be read from Kafka yet",
									state->unknown_topic));
	else if (lowest)
	{
		state->watermark = cutoffs_after(consumer, lowest->position.highest_time);
		set_held_by(state, psprintf("partition %d of topic \"%s\": %s", lowest->position.partition,
									lowest->position.topic, explain_hold(consumer, lowest)));
	}
	else if (highest == DT_NOBEGIN)
		set_held_by(state, "no partition has had a record with a usable time");
	else
	{
		state->watermark = follow_clock(consumer, highest);
		set_held_by(state, "the clock, since all partitions are idle");
	}
	state->has_changed |= state->watermark > consumer->watermark;
	return state->has_changed;
}

void
watermarking_save(Consumer *consumer)
{
	Watermarking *state = consumer->watermarking;

	if (!state || !state->has_changed)
		return;
	state->has_changed = false;
	watermark_raise(consumer->stream->id, state->watermark, state->held_by);
	if (state->watermark <= consumer->watermark)
		return;

	/* Others act on the watermark that they see, so a crash must not take it back. */
	ForceSyncCommit();
	consumer->watermark = state->watermark;
	consumer_wake_by(consumer, consumer->now);
}
