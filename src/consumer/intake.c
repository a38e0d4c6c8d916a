/*
 * intake.c
 *		Takes fetched records into the buffer, and hands them to keying.c.
 *
 * All partitions arrive on one queue, and when we have enough we simply stop taking from it.  That
 * is fair as long as records move.  But if one partition is stuck, or deep and slow to process, its
 * records would fill the buffer and the other partitions would wait behind them.
 *
 * So only the first half of the buffer goes to whichever records come.  If that half stays full and
 * little moves, we start rationing: each partition gets an equal share of the second half, and is
 * paused once it has that.  Pausing throws away what was prefetched, which costs little at such a
 * pace.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "consumer/alignment.h"
#include "consumer/cutoffs.h"
#include "consumer/fairness.h"
#include "consumer/intake.h"
#include "consumer/keying.h"
#include "consumer/mode.h"
#include "consumer/partitions.h"
#include "consumer/refresh.h"
#include "consumer/release.h"
#include "consumer/report.h"
#include "consumer/retry.h"
#include "kafka/client.h"
#include "runtime/fence.h"
#include "worker/batch_buffer.h"

/* After this many records we see to the workers, and come back. */
#define RECORDS_A_ROUND 1000

/* Rationing starts when less than this is taken in that time, while more waits. */
#define SLOW_BYTES ((size_t) 4 * 1024 * 1024)
#define SLOW_TIME MILLISECONDS(300)

/* About as many of a window's batches as a wide fetch has records for. */
#define GATHERED_BATCHES 4

/* A processor is fast if a record takes less than this many microseconds. */
#define FAST_RECORD_TIME 300

#define END_OFFSET_INTERVAL MILLISECONDS(250)
#define PROBE_TIMEOUT SECONDS(2)
#define PROBE_WAIT_MS 50

typedef struct Intake
{
	MemoryContext fetcher_context;
	Fetcher *fetcher; /* or NULL */
	int assigned_count;

	/* Why the last round stopped taking records; neither is set if the buffer was full. */
	bool fetcher_was_empty;
	bool round_was_full;
	Instant supplied_at; /* when the fetcher last had more than we took */
	Instant record_at;	 /* when the last record came */

	Instant end_offsets_at;
	Instant behind_until; /* when what is still to be fetched might be done */

	bool is_rationing;
	List *rationed; /* the partitions with PAUSE_BUFFER_FULL */
	Instant window_start;
	size_t window_bytes; /* taken since then */
} Intake;

Intake *
intake_create(void)
{
	Intake *intake = consumer_allocate(sizeof(Intake));

	intake->record_at = clock_now();
	return intake;
}

/* Under order_by, one key's records can be in any partition. */
static bool
keys_span_partitions(const Consumer *consumer)
{
	return consumer->stream->order_by && !consumer->mode->separates_partitions;
}

Fetcher *
intake_fetcher(Consumer *consumer)
{
	Intake *intake = consumer->intake;
	const char *group;

	if (intake->fetcher)
		return intake->fetcher;
	consumer_begin(consumer);
	intake->fetcher_context =
		AllocSetContextCreate(TopMemoryContext, "kafkastream fetcher", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(intake->fetcher_context);
	group = consumer->mode->kafka_group(consumer);
	intake->fetcher = fetcher_open(consumer->server_options,
								   pg_server_to_any(group, (int) strlen(group), PG_UTF8), true);

	/*
	 * With room for eight partitions in an answer, they advance together.  Keys can then be
	 * gathered, and a partition seldom has to be paused for being ahead in event time.
	 */
	if (keys_span_partitions(consumer) ||
		(consumer->stream->event_time && !consumer->mode->separates_partitions))
		fetcher_widen(intake->fetcher);
	consumer_commit(consumer);
	return intake->fetcher;
}

void
intake_assign(Consumer *consumer, List *partitions)
{
	FetcherPartition *described = palloc(list_length(partitions) * sizeof(FetcherPartition));
	Fetcher *fetcher = intake_fetcher(consumer);
	ListCell *cell;

	foreach (cell, partitions)
	{
		Partition *partition = lfirst(cell);
		Position *position = &partition->position;

		Assert(!partition->intake.assigned);
		partition->intake.assigned = true;
		partition_fetched_up_to(partition,
								offsets_next_missing(&position->done, partition->fetched));
		described[foreach_current_index(cell)] = (FetcherPartition){
			.topic = position->topic,
			.partition = position->partition,
			.offset = position->is_timed && !consumer->is_stopped ? cutoffs_fetch_from(partition)
																  : partition->fetched,
			.tag = partition,
			.fingerprint = &position->fingerprint,
			.first = partition->refresh.first,
			.may_be_compacted = partition->loss.may_be_compacted};
	}
	fetcher_assign(fetcher, described, list_length(partitions));
	consumer->intake->assigned_count += list_length(partitions);
	consumer_wake_by(consumer, consumer->now);
}

void
intake_probe(Consumer *consumer, List *partitions)
{
	Instant until = clock_now() + PROBE_TIMEOUT;
	Fetcher *fetcher = intake_fetcher(consumer);

	intake_assign(consumer, partitions);
	while (partitions != NIL && clock_now() < until &&
		   fence_is_current(consumer->task, consumer->generation))
	{
		Fetched fetched;
		FetchedKind kind = fetcher_next(fetcher, &fetched);
		Partition *partition;

		if (kind == FETCHED_REPLACED)
			break;
		if (kind == FETCHED_NOTHING)
		{
			client_wait(PROBE_WAIT_MS);
			continue;
		}
		partition = fetched.tag;
		if (kind == FETCHED_RECORD && fetched.bytes.has_timestamp)
			partition_saw_timestamp(partition, fetched.bytes.timestamp);
		else if (kind == FETCHED_END)
			partition_fetched_up_to(partition, fetched.offset);
		partitions = list_delete_ptr(partitions, partition);
		fetcher_unassign(fetcher, partition->position.topic, partition->position.partition);
	}
	intake_disconnect(consumer);

	/* Where no record has told its time, the present is the best that we know. */
	partitions_foreach (partition, consumer)
	{
		if (partition->last_timestamp == NO_TIMESTAMP &&
			partition->position.unfinished_since == NO_TIMESTAMP)
			partition_saw_timestamp(partition, GetCurrentTimestamp());
	}
}

static void
mark_unassigned(Intake *intake, Partition *partition)
{
	intake->assigned_count -= partition->intake.assigned;
	if (partition->intake.pauses & PAUSE_BUFFER_FULL)
		intake->rationed = list_delete_ptr(intake->rationed, partition);
	partition->intake.assigned = false;
	partition->intake.pauses = 0;
	partition->intake.broken_at = 0;
}

void
intake_disconnect(Consumer *consumer)
{
	Intake *intake = consumer->intake;

	if (!intake->fetcher)
		return;
	fetcher_update_fingerprints(intake->fetcher);
	MemoryContextDelete(intake->fetcher_context);
	intake->fetcher = NULL;
	partitions_foreach (partition, consumer)
	{
		mark_unassigned(intake, partition);
		partition->intake.was_dropped = false;
	}
}

void
intake_drop(Consumer *consumer, Partition *partition)
{
	Intake *intake = consumer->intake;

	keying_drop(consumer, partition);
	if (!partition->intake.assigned)
		return;
	fetcher_unassign(intake->fetcher, partition->position.topic, partition->position.partition);
	mark_unassigned(intake, partition);
	partition->intake.was_dropped = true;
}

void
intake_pause(Consumer *consumer, Partition *partition, int reason, bool pause)
{
	bool was_paused = partition->intake.pauses != 0;

	Assert(partition->intake.assigned);
	if (pause)
		partition->intake.pauses |= reason;
	else
		partition->intake.pauses &= ~reason;
	if (was_paused != (partition->intake.pauses != 0))
		fetcher_pause(consumer->intake->fetcher, partition->position.topic,
					  partition->position.partition, !was_paused);
}

void
intake_break(Consumer *consumer, Partition *partition)
{
	if (partition->intake.broken_at)
		return;
	partition->intake.broken_at = consumer->now;
	intake_pause(consumer, partition, PAUSE_BROKEN, true);
}

/* What each partition may have in the buffer while we ration. */
static size_t
ration_bytes(const Intake *intake)
{
	return consumer_queue_bytes() / 2 / intake->assigned_count;
}

static bool
has_enough(const Consumer *consumer)
{
	const SchedulerLoad *load = scheduler_load(consumer->scheduler);

	/* Records that are fetched long before they run have left the CPU's caches by then. */
	return scheduler_work_bytes(consumer->scheduler) >= consumer_queue_bytes() / 2 ||
		   load->ready >=
			   RECORDS_A_ROUND + (int64) consumer->stream->workers * consumer->stream->batch_size;
}

static bool
may_take(const Consumer *consumer)
{
	if (consumer->stream->event_time && keying_is_full(consumer))
		return false;
	return !has_enough(consumer) ||
		   (consumer->intake->is_rationing &&
			scheduler_work_bytes(consumer->scheduler) < consumer_queue_bytes());
}

/* Starts or ends rationing, and resumes the partitions that have used up half of their ration. */
static void
adjust_rationing(Consumer *consumer)
{
	Intake *intake = consumer->intake;
	bool is_roomy = !has_enough(consumer) &&
					scheduler_work_bytes(consumer->scheduler) < consumer_queue_bytes() / 4;
	ListCell *cell;

	if (is_roomy || intake->assigned_count == 1 || intake->window_bytes >= SLOW_BYTES)
	{
		intake->is_rationing &= !is_roomy;
		intake->window_start = consumer->now;
		intake->window_bytes = 0;
	}
	else if (!intake->is_rationing && consumer_is_due(consumer, intake->window_start + SLOW_TIME))
		intake->is_rationing = true;

	foreach (cell, intake->rationed)
	{
		Partition *partition = lfirst(cell);

		if (is_roomy || partition_bytes(consumer, partition) <= ration_bytes(intake) / 2)
		{
			intake_pause(consumer, partition, PAUSE_BUFFER_FULL, false);
			intake->rationed = foreach_delete_current(intake->rationed, cell);
		}
	}
}

static void
take_record(Consumer *consumer, Partition *partition, const Fetched *fetched)
{
	Intake *intake = consumer->intake;
	WorkItem *record;
	bool is_done;

	partition_fetched_up_to(partition, fetched->offset + 1);
	partition_saw_timestamp(partition,
							fetched->bytes.has_timestamp ? fetched->bytes.timestamp : NO_TIMESTAMP);
	partition->intake.bytes_taken += sizeof(WorkItem) + fetched->bytes.value_size;
	intake->record_at = consumer->now;
	cutoffs_read_up_to(partition, fetched->offset + 1, false);
	is_done = partition_is_done(partition, fetched->offset);
	if (is_done && !partition->position.is_timed)
		return;

	record = batch_buffer_wrap(consumer->scheduler, fetched, partition->position.ordinal,
							   partition->position.partition, partition->position.is_timed);
	if (is_done)
	{
		keying_submit_done(consumer, partition, record);
		return;
	}
	scheduler_track(consumer->scheduler, record);
	retry_apply_skip(consumer, record);
	intake->window_bytes += record->size;
	keying_submit(consumer, partition, record, fetched);

	if (intake->is_rationing && !partition->intake.pauses && has_enough(consumer) &&
		partition_bytes(consumer, partition) > ration_bytes(intake))
	{
		intake_pause(consumer, partition, PAUSE_BUFFER_FULL, true);
		intake->rationed = consumer_append(intake->rationed, partition);
	}
}

/* The fetcher cannot go on with the partition.  The next metadata decides what that means. */
static void
take_break(Consumer *consumer, Partition *partition, const Fetched *fetched)
{
	const Position *position = &partition->position;
	Failure failure;

	if (fetched->cause == BREAK_LOG_CHANGED || fetched->cause == BREAK_RECORD_GONE)
		loss_set_check(partition,
					   fetched->cause == BREAK_LOG_CHANGED ? LOG_CHANGED : LOG_RECORD_GONE);
	else
	{
		fetcher_explain(consumer->intake->fetcher, &failure);

		/* skip_record() seeks past the record that is named, so all before it must be finished. */
		if (fetched->cause == BREAK_UNREADABLE && partition_bytes(consumer, partition) == 0)
			failure_name_record(&failure, position->topic, position->partition,
								Max(fetched->offset, partition->fetched));
		report_failure(consumer, &failure, "is waiting for Kafka");
	}
	intake_break(consumer, partition);
	refresh_soon(consumer);
}

static void
take_fetched(Consumer *consumer)
{
	Intake *intake = consumer->intake;

	intake->fetcher_was_empty = false;
	for (int taken = 0; may_take(consumer); taken++)
	{
		Fetched fetched;
		FetchedKind kind;
		Partition *partition;

		if (taken == RECORDS_A_ROUND)
		{
			intake->round_was_full = true;
			consumer_wake_by(consumer, consumer->now);
			return;
		}
		kind = fetcher_next(intake->fetcher, &fetched);
		if (kind == FETCHED_NOTHING)
		{
			intake->fetcher_was_empty = true;
			return;
		}
		if (kind == FETCHED_REPLACED)
		{
			intake_disconnect(consumer);
			refresh_soon(consumer);
			return;
		}

		partition = fetched.tag;
		if (partition->intake.broken_at)
			continue;
		if (kind == FETCHED_RECORD)
			take_record(consumer, partition, &fetched);
		else if (kind == FETCHED_END)
		{
			partition_fetched_up_to(partition, fetched.offset);
			cutoffs_read_up_to(partition, fetched.offset, true);
		}
		else
			take_break(consumer, partition, &fetched);
	}
}

/* Each fetch reports the partition's end, which keeps the lag fresher than the metadata does. */
static void
update_end_offsets(Consumer *consumer)
{
	Intake *intake = consumer->intake;
	int64 unfetched = 0;

	if (consumer->now < intake->end_offsets_at)
		return;
	intake->end_offsets_at = consumer->now + END_OFFSET_INTERVAL;

	partitions_foreach (partition, consumer)
	{
		const Position *position = &partition->position;
		int64 end;

		if (!partition->intake.assigned || partition->fetched == position->next_offset)
			continue;
		end = fetcher_end_offset(intake->fetcher, position->topic, position->partition);
		partition_set_end(partition, Max(position->end_offset, end));
		if (!(partition->intake.pauses & ~(PAUSE_FAIRNESS | PAUSE_AHEAD)))
			unfetched += Max(end - partition->fetched, 0);
	}

	/* While we take all that comes, whatever else the log holds is in open transactions. */
	if (consumer->now - intake->supplied_at > SECONDS(1))
		unfetched = 0;
	intake->behind_until = consumer->now + governor_time_for(&consumer->governor, unfetched);
}

/*
 * When a key's records are spread over partitions, a processor would touch the key's rows again for
 * each partition.  Gathering puts them in one batch, but makes every partition wait for the whole
 * buffer, so it is only for fast processors.
 *
 * With timers it pays even in one partition, since a batch writes a key's timer once however often
 * it is moved.  But a batch processor would then get many small calls; see worker/processor_keys.c.
 */
static bool
should_gather(const Consumer *consumer)
{
	double record_time = consumer->governor.record_time;
	bool helps = consumer->stream->on_timer
					 ? release_calls_for_each_record(consumer)
					 : keys_span_partitions(consumer) && consumer->intake->assigned_count > 1;

	return helps && consumer->stream->workers > 1 && consumer->stream->rate_limit == 0 &&
		   record_time > 0 && record_time < FAST_RECORD_TIME;
}

void
intake_run(Consumer *consumer)
{
	Intake *intake = consumer->intake;

	intake->round_was_full = false;
	if (retry_is_stopping(consumer))
		return;
	if (intake_is_fetching(consumer))
	{
		adjust_rationing(consumer);
		update_end_offsets(consumer);
		take_fetched(consumer);
		if (!intake->fetcher_was_empty)
			intake->supplied_at = consumer->now;
	}
	if (intake_is_fetching(consumer))
	{
		fetcher_update_fingerprints(intake->fetcher);
		fairness_run(consumer);
	}
	keying_run(consumer);
	if (consumer->stream->event_time && intake_is_fetching(consumer))
		alignment_run(consumer);
	if (should_gather(consumer))
		scheduler_gather(consumer->scheduler);
}

bool
intake_is_fetching(const Consumer *consumer)
{
	return consumer->intake->assigned_count > 0;
}

bool
intake_waits_for_kafka(const Consumer *consumer)
{
	return consumer->intake->fetcher_was_empty;
}

/*
 * A window stores, and later reads, less for one large batch than for several small ones.  It also
 * stores less if the batch has the same stretch of time from each partition.  A fetch brings one
 * partition after another, so we wait for several batches' worth.
 */
static bool
waits_for_full_batch(const Consumer *consumer)
{
	int64 batches = Min(consumer->intake->assigned_count, GATHERED_BATCHES);

	return consumer->stream->query &&
		   scheduler_load(consumer->scheduler)->ready < batches * consumer->stream->batch_size;
}

bool
intake_is_gathering(const Consumer *consumer)
{
	return consumer->intake->round_was_full &&
		   (should_gather(consumer) || waits_for_full_batch(consumer));
}

int64
intake_time_behind(const Consumer *consumer)
{
	return Max(consumer->intake->behind_until - consumer->now, 0);
}

int64
intake_silence(const Consumer *consumer)
{
	return consumer->now - consumer->intake->record_at;
}
