/*
 * intake.c
 *		Takes fetched records into the buffer, and hands them to keying.c.
 *
 * All partitions arrive on one queue, and when we have enough we simply stop taking from it.  That
 * is fair as long as records move.  When they do not, because one partition is stuck or deep and
 * the processor is slow, the others would wait behind it.  So only the first half of the buffer
 * goes to whoever comes.  If that stays full and little moves, we take records again, up to an
 * equal share of the second half for each partition, and pause those that have theirs.  Pausing
 * throws away what was prefetched, which costs nothing at that pace.
 */
#include "postgres.h"

#include "commands/dbcommands.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "consumer/fairness.h"
#include "consumer/intake.h"
#include "consumer/keying.h"
#include "consumer/refresh.h"
#include "consumer/report.h"
#include "consumer/retry.h"
#include "kafka/client.h"
#include "kafka/fetcher.h"
#include "runtime/fence.h"
#include "worker/batch_buffer.h"

/* Then the workers get their turn. */
#define RECORDS_A_ROUND 1000

/* Less than this in that time, while more waits, is little moving. */
#define SLOW_BYTES ((size_t) 4 * 1024 * 1024)
#define SLOW_TIME MILLISECONDS(300)

/* With room for eight partitions in an answer, they advance together, and keys can be gathered. */
#define WIDE_FETCH_BYTES "8388608"

/* In microseconds. */
#define FAST_RECORD_TIME 300

#define END_OFFSET_INTERVAL MILLISECONDS(250)
#define GLANCE_PATIENCE SECONDS(2)
#define GLANCE_WAIT_MS 50
#define MIRROR_INTERVAL SECONDS(1)

/* Kafka forgets the offsets of a group that is silent for days. */
#define MIRROR_REFRESH_INTERVAL SECONDS(600)

static MemoryContext fetcher_context;
static Fetcher *fetcher;
static bool hungry;
static bool left_some; /* in this round, of what has been fetched and would fit */
static int assigned_count;
static List *paused = NIL;

static Instant sated_at;
static Instant behind_until;

static bool rationing;
static Instant window_start;
static size_t window_bytes;

/* Under order_by a key's records can be in any partition. */
static bool
keys_span_partitions(void)
{
	return consumer.stream->order_by && !consumer.stream->group_id;
}

static void
open_fetcher(void)
{
	char *group = consumer.stream->group_id;
	List *options = consumer.server_options;

	if (fetcher)
		return;
	consumer_begin();
	fetcher_context =
		AllocSetContextCreate(TopMemoryContext, "kafkastream fetcher", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(fetcher_context);
	if (!group)
		group =
			psprintf("kafkastream.%s.%s", get_database_name(MyDatabaseId), consumer.stream->name);
	if (keys_span_partitions())
		options = lcons(makeDefElem("fetch.max.bytes", (Node *) makeString(WIDE_FETCH_BYTES), -1),
						list_copy(options));
	fetcher = fetcher_open(options, pg_server_to_any(group, (int) strlen(group), PG_UTF8), true);
	consumer_commit();
}

static FetcherPartition
describe(Partition *partition, int64 offset)
{
	return (FetcherPartition){.topic = partition->position.topic,
							  .partition = partition->position.partition,
							  .offset = offset,
							  .tag = partition,
							  .fingerprint = &partition->position.fingerprint,
							  .first = partition->first,
							  .may_be_compacted = partition->may_be_compacted};
}

static List *
remember(List *list, Partition *partition)
{
	MemoryContext before = MemoryContextSwitchTo(TopMemoryContext);

	list = lappend(list, partition);
	MemoryContextSwitchTo(before);
	return list;
}

void
intake_assign(List *partitions)
{
	FetcherPartition *described = palloc(list_length(partitions) * sizeof(FetcherPartition));
	ListCell *cell;

	open_fetcher();
	foreach (cell, partitions)
	{
		Partition *partition = lfirst(cell);

		partition->assigned = true;
		partition->fetched = offsets_next_missing(&partition->position.done, partition->fetched);
		partition->stalled_at = consumer.now;
		described[foreach_current_index(cell)] = describe(partition, partition->fetched);
	}
	fetcher_assign(fetcher, described, list_length(partitions));
	assigned_count += list_length(partitions);
	consumer_wake_by(consumer.now);
}

void
intake_glance(List *partitions)
{
	Instant until = clock_now() + GLANCE_PATIENCE;

	intake_assign(partitions);
	while (partitions != NIL && clock_now() < until &&
		   fence_is_current(consumer.task, consumer.generation))
	{
		Fetched fetched;
		FetchedKind kind = fetcher_next(fetcher, &fetched);
		Partition *partition =
			kind == FETCHED_NOTHING || kind == FETCHED_REPLACED ? NULL : fetched.tag;

		if (kind == FETCHED_REPLACED)
			break;
		if (!partition)
		{
			client_wait(GLANCE_WAIT_MS);
			continue;
		}
		if (kind == FETCHED_RECORD && fetched.bytes.has_timestamp)
			partition->last_timestamp = fetched.bytes.timestamp;
		else if (kind == FETCHED_END)
			partition->fetched = Max(partition->fetched, fetched.offset);
		partitions = list_delete_ptr(partitions, partition);
		fetcher_unassign(fetcher, partition->position.topic, partition->position.partition);
	}
	intake_disconnect();

	/* Where no record has told its time, the present is the best that we know. */
	for (int i = 0; i < partitions_count(); i++)
	{
		if (partitions_at(i)->last_timestamp == NO_TIMESTAMP &&
			partitions_at(i)->position.unfinished_since == NO_TIMESTAMP)
			partitions_at(i)->last_timestamp = GetCurrentTimestamp();
	}
}

void
intake_disconnect(void)
{
	if (!fetcher)
		return;
	fetcher_update_fingerprints(fetcher);
	MemoryContextDelete(fetcher_context);
	fetcher = NULL;
	assigned_count = 0;
	list_free(paused);
	paused = NIL;
	for (int i = 0; i < partitions_count(); i++)
	{
		Partition *partition = partitions_at(i);

		partition->assigned = partition->paused = partition->resting = false;
		partition->was_dropped = false;
		partition->broken_at = 0;
	}
}

bool
intake_is_hungry(void)
{
	return hungry;
}

static void
set_paused(Partition *partition, bool pause)
{
	partition->paused = pause;
	fetcher_pause(fetcher, partition->position.topic, partition->position.partition, pause);
}

void
intake_break(Partition *partition)
{
	if (partition->broken_at)
		return;
	partition->broken_at = consumer.now;
	partition->resting = false;
	paused = list_delete_ptr(paused, partition);
	set_paused(partition, true);
}

static size_t
bytes_of(const Partition *partition)
{
	return scheduler_partition_load(consumer.scheduler, partition->position.ordinal).bytes;
}

static size_t
share(void)
{
	return consumer_queue_bytes() / 2 / assigned_count;
}

static bool
has_enough(void)
{
	const SchedulerLoad *load = scheduler_load(consumer.scheduler);

	/* Records that are fetched long before they run have left the processor's caches by then. */
	return load->bytes >= consumer_queue_bytes() / 2 ||
		   load->ready >=
			   RECORDS_A_ROUND + (int64) consumer.stream->workers * consumer.stream->batch_size;
}

static bool
may_take(void)
{
	return !has_enough() ||
		   (rationing && scheduler_load(consumer.scheduler)->bytes < consumer_queue_bytes());
}

static void
ration(void)
{
	bool is_roomy =
		!has_enough() && scheduler_load(consumer.scheduler)->bytes < consumer_queue_bytes() / 4;
	ListCell *cell;

	if (is_roomy || assigned_count == 1 || window_bytes >= SLOW_BYTES)
	{
		rationing &= !is_roomy;
		window_start = consumer.now;
		window_bytes = 0;
	}
	else if (!rationing && consumer_is_due(window_start + SLOW_TIME))
		rationing = true;

	foreach (cell, paused)
	{
		Partition *partition = lfirst(cell);

		if (is_roomy || bytes_of(partition) <= share() / 2)
		{
			set_paused(partition, false);
			paused = foreach_delete_current(paused, cell);
		}
	}
}

static void
take_record(Partition *partition, const Fetched *fetched)
{
	WorkItem *record;

	partition->fetched = fetched->offset + 1;
	partition->last_timestamp =
		fetched->bytes.has_timestamp ? fetched->bytes.timestamp : NO_TIMESTAMP;
	partition->turn_bytes += sizeof(WorkItem) + fetched->bytes.value_size;
	if (partitions_is_done(partition, fetched->offset))
		return;

	record = batch_buffer_wrap(consumer.scheduler, fetched, partition->position.ordinal,
							   partition->position.partition);
	scheduler_track(consumer.scheduler, record);
	retry_apply_skip(record);
	window_bytes += record->size;
	keying_submit(record, fetched);

	if (rationing && !partition->paused && has_enough() && bytes_of(partition) > share())
	{
		set_paused(partition, true);
		paused = remember(paused, partition);
	}
}

static void
take_break(Partition *partition, const Fetched *fetched)
{
	const Position *position = &partition->position;
	Failure failure;

	if (fetched->cause == BREAK_LOG_CHANGED || fetched->cause == BREAK_RECORD_GONE)
		partition->log_check = fetched->cause == BREAK_LOG_CHANGED ? LOG_CHANGED : LOG_RECORD_GONE;
	else
	{
		fetcher_explain(fetcher, &failure);

		/* skip_record() seeks past what is named, so all before it must be finished. */
		if (fetched->cause == BREAK_UNREADABLE && bytes_of(partition) == 0)
			failure_name_record(&failure, position->topic, position->partition,
								Max(fetched->offset, partition->fetched));
		report_failure(&failure, "is waiting for Kafka");
	}
	intake_break(partition);
	refresh_soon();
}

static void
take_fetched(void)
{
	hungry = false;
	for (int taken = 0; may_take(); taken++)
	{
		Fetched fetched;
		FetchedKind kind;
		Partition *partition;

		if (taken == RECORDS_A_ROUND)
		{
			left_some = true;
			consumer_wake_by(consumer.now);
			return;
		}
		kind = fetcher_next(fetcher, &fetched);
		if (kind == FETCHED_NOTHING)
		{
			hungry = true;
			return;
		}
		if (kind == FETCHED_REPLACED)
		{
			intake_disconnect();
			refresh_soon();
			return;
		}

		partition = fetched.tag;
		if (partition->broken_at)
			continue;
		if (kind == FETCHED_RECORD)
			take_record(partition, &fetched);
		else if (kind == FETCHED_END)
			partition->fetched = Max(partition->fetched, fetched.offset);
		else
			take_break(partition, &fetched);
	}
}

void
intake_drop(Partition *partition)
{
	keying_drop(partition);
	if (!partition->assigned)
		return;

	fetcher_unassign(fetcher, partition->position.topic, partition->position.partition);
	paused = list_delete_ptr(paused, partition);
	partition->assigned = partition->paused = partition->resting = false;
	partition->was_dropped = true;
	partition->broken_at = 0;
	assigned_count--;
}

static void
note_end_offsets(void)
{
	static Instant note_at = 0;
	int64 unfetched = 0;

	if (consumer.now < note_at)
		return;
	note_at = consumer.now + END_OFFSET_INTERVAL;

	for (int i = 0; i < partitions_count(); i++)
	{
		Partition *partition = partitions_at(i);
		Position *position = &partition->position;
		int64 end;

		if (!partition->assigned || partition->fetched == position->next_offset)
			continue;
		end = fetcher_end_offset(fetcher, position->topic, position->partition);
		partition->changed |= end > position->end_offset;
		position->end_offset = Max(position->end_offset, end);
		if (!partition->paused || partition->resting)
			unfetched += Max(end - partition->fetched, 0);
	}

	/* While we take all that comes, whatever else the log holds is in open transactions. */
	if (consumer.now - sated_at > SECONDS(1))
		unfetched = 0;
	behind_until = consumer.now + governor_time_for(&consumer.governor, unfetched);
}

int64
intake_time_behind(void)
{
	return Max(behind_until - consumer.now, 0);
}

void
intake_mirror(bool linger)
{
	static Instant mirrored_at = 0;
	static uint64 mirrored_fold = 0;
	FetcherPartition *described;
	uint64 fold;
	int count = 0;

	if (consumer.stream->group_id || (!linger && consumer.now - mirrored_at < MIRROR_INTERVAL))
		return;
	fold = partitions_flush();
	if (fold == mirrored_fold && consumer.now - mirrored_at < MIRROR_REFRESH_INTERVAL)
		return;
	mirrored_at = consumer.now;
	mirrored_fold = fold;

	described = palloc((partitions_count() + 1) * sizeof(FetcherPartition));
	for (int i = 0; i < partitions_count(); i++)
	{
		if (partitions_at(i)->position.subscribed)
			described[count++] = describe(partitions_at(i), partitions_at(i)->position.next_offset);
	}
	if (count == 0 || refresh_has_trouble())
	{
		mirrored_fold = 0;
		return;
	}
	open_fetcher();
	fetcher_mirror(fetcher, described, count, linger);
}

/*
 * A processor would touch a key's rows again for each partition that has its records.  Gathering
 * makes partitions wait for the whole buffer, so it is for fast processors.
 */
static bool
should_gather(void)
{
	double record_time = consumer.governor.record_time;

	return keys_span_partitions() && assigned_count > 1 && consumer.stream->workers > 1 &&
		   consumer.stream->rate_limit == 0 && record_time > 0 && record_time < FAST_RECORD_TIME;
}

bool
intake_is_gathering(void)
{
	return left_some && should_gather();
}

void
intake_run(void)
{
	left_some = false;
	if (retry_is_stopping())
		return;
	if (assigned_count > 0)
	{
		ration();
		note_end_offsets();
		intake_mirror(false);
		take_fetched();
		if (fetcher)
			fetcher_update_fingerprints(fetcher);
		if (!hungry)
			sated_at = consumer.now;
		fairness_run(fetcher, hungry);
	}
	keying_run();
	if (should_gather())
		scheduler_gather(consumer.scheduler);
}
