/*
 * partitions.c
 *		The consumer's view of each partition, and the folding of finished work into its position.
 *
 * A position is the lowest fetched offset that is unfinished or, with none, where the fetch stands.
 * That steps over compaction gaps and transaction markers.  A fold stores it, with the ranges that
 * are done above it, and deletes the ledger rows of the batches that it now covers.  It need not be
 * flushed: if it is lost, those rows are still there.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "consumer/partitions.h"
#include "group/journal.h"
#include "schedule/memory.h"
#include "worker/batch_buffer.h"

#define FOLD_INTERVAL MILLISECONDS(250)

/* With many partitions or a bloated table, folds are spaced to take one part in this many. */
#define FOLD_SHARE 50

typedef struct TopicEntry
{
	char name[TOPIC_NAME_SIZE];
	text *name_text;
	List *partitions; /* by number; NULL where there is none */
} TopicEntry;

static HTAB *topics;
static List *partitions = NIL;
static const text **topic_texts;

static Fold pending;
static int64 *batches;
static int batch_capacity;
static bool has_changed;

static Instant fold_at;
static uint64 folds;
static XLogRecPtr last_fold;

static Partition *
adopt(const Position *position)
{
	MemoryContext before = MemoryContextSwitchTo(TopMemoryContext);
	Partition *partition = palloc0(sizeof(Partition));
	bool found;
	TopicEntry *topic = hash_search(topics, position->topic, HASH_ENTER, &found);

	if (!found)
	{
		topic->name_text = cstring_to_text(topic->name);
		topic->partitions = NIL;
	}
	while (list_length(topic->partitions) <= position->partition)
		topic->partitions = lappend(topic->partitions, NULL);
	lfirst(list_nth_cell(topic->partitions, position->partition)) = partition;

	partition->position = *position;
	partition->position.topic = topic->name;
	partition->fetched = position->next_offset;
	partition->journaled = UNPLACED;
	partition->saved_fingerprint = position->fingerprint;
	partition->last_timestamp = NO_TIMESTAMP;
	partitions = lappend(partitions, partition);
	topic_texts = memory_resize(topic_texts, list_length(partitions) * sizeof(text *));
	topic_texts[position->ordinal] = topic->name_text;

	MemoryContextSwitchTo(before);
	return partition;
}

void
partitions_load(void)
{
	HASHCTL table = {.keysize = TOPIC_NAME_SIZE, .entrysize = sizeof(TopicEntry)};
	MemoryContext before = MemoryContextSwitchTo(CurTransactionContext);
	bool has_unfolded;
	List *positions = ledger_load(consumer.stream->id, &pending.started, &has_unfolded);
	ListCell *cell;

	topics = hash_create("kafkastream topics", 16, &table, HASH_ELEM | HASH_STRINGS);
	foreach (cell, positions)
	{
		Partition *partition = adopt(lfirst(cell));

		if (has_unfolded)
			ledger_save_position(consumer.stream->id, &partition->position);
	}
	if (has_unfolded)
		ledger_fold(consumer.stream->id, &pending);

	MemoryContextSwitchTo(before);
}

int
partitions_count(void)
{
	return list_length(partitions);
}

Partition *
partitions_at(int ordinal)
{
	return list_nth(partitions, ordinal);
}

Partition *
partitions_find(const char *topic, int32 number)
{
	const TopicEntry *entry = hash_search(topics, topic, HASH_FIND, NULL);

	if (!entry || number < 0 || number >= list_length(entry->partitions))
		return NULL;
	return list_nth(entry->partitions, number);
}

Partition *
partitions_add(const char *topic, int32 number)
{
	Position position = {.ordinal = partitions_count(),
						 .topic = unconstify(char *, topic),
						 .partition = number,
						 .next_offset = UNPLACED,
						 .fingerprint = NO_FINGERPRINT,
						 .unfinished_since = NO_TIMESTAMP};
	Partition *partition = adopt(&position);

	partition->changed = true;
	return partition;
}

const text *const *
partitions_topics(void)
{
	return topic_texts;
}

int64
partitions_next_offset(const Partition *partition)
{
	const Position *position = &partition->position;

	return offsets_next_missing(
		&position->done,
		scheduler_position(consumer.scheduler, position->ordinal, partition->fetched, NULL));
}

bool
partitions_is_done(const Partition *partition, int64 offset)
{
	const Position *position = &partition->position;

	return offset < position->next_offset ||
		   offsets_next_missing(&position->done, offset) != offset;
}

bool
partitions_started(void)
{
	return pending.started;
}

void
partitions_set_started(void)
{
	pending.started = true;
	has_changed = true;
}

void
partitions_note_batch(int64 batch)
{
	if (pending.batch_count == batch_capacity)
	{
		batch_capacity = 2 * batch_capacity + 64;
		batches = memory_resize(batches, batch_capacity * sizeof(int64));
	}
	batches[pending.batch_count++] = batch;
	has_changed = true;
}

void
partitions_note_counts(int64 retries, int64 skipped)
{
	pending.retries += retries;
	pending.skipped += skipped;
	has_changed = true;
}

static void
advance(Partition *partition)
{
	Position *position = &partition->position;
	int64 finished = scheduler_partition_load(consumer.scheduler, position->ordinal).finished;

	/* Records that were dropped with their partition look finished. */
	if (consumer.stream->group_id && !position->subscribed)
		return;
	if (finished == partition->finished &&
		partitions_next_offset(partition) == position->next_offset)
		return;

	position->next_offset = partitions_next_offset(partition);
	(void) scheduler_position(consumer.scheduler, position->ordinal, partition->fetched,
							  &position->done);
	offsets_normalize(&position->done, position->next_offset);
	partition->fetched = Max(partition->fetched, position->next_offset);
	position->end_offset = Max(position->end_offset, partition->fetched);
	partition->finished = finished;
	partition->changed = true;
}

static void
note_fingerprint(Partition *partition)
{
	Position *position = &partition->position;

	if (memcmp(&position->fingerprint, &partition->saved_fingerprint, sizeof(Fingerprint)) == 0)
		return;
	partition->saved_fingerprint = position->fingerprint;
	partition->changed = true;

	/* Reading has gone on, so the log that had changed is back. */
	position->log_changed &= partition->log_check == LOG_CHANGED;
}

/*
 * Keeps the time behind status.lag_time.  Until the first unfinished record has been fetched, we
 * go by the record before it or, if the partition had caught up, by when we saw that it has more.
 */
static void
note_unfinished_since(Partition *partition)
{
	Position *position = &partition->position;
	const WorkItem *oldest = scheduler_oldest(consumer.scheduler, position->ordinal);
	TimestampTz since = position->unfinished_since;
	Record record = {0};

	if (oldest)
		batch_buffer_peek(oldest, NULL, &record);
	if (position->next_offset >= position->end_offset)
		since = partition->last_timestamp = NO_TIMESTAMP;
	else if (record.has_timestamp)
		since = record.timestamp;
	else if (!oldest && partition->last_timestamp != NO_TIMESTAMP)
		since = partition->last_timestamp;
	else if (since == NO_TIMESTAMP && !consumer.watching)
		since = GetCurrentTimestamp();

	partition->changed |= since != position->unfinished_since;
	position->unfinished_since = since;
}

static bool
advance_all(void)
{
	ListCell *cell;

	foreach (cell, partitions)
	{
		Partition *partition = lfirst(cell);

		advance(partition);
		note_fingerprint(partition);
		if (partition->position.subscribed)
			note_unfinished_since(partition);
		has_changed |= partition->changed;
	}
	return has_changed;
}

static void
save(void)
{
	static const int64 none = 0;
	ListCell *cell;

	foreach (cell, partitions)
	{
		Partition *partition = lfirst(cell);
		Position *position = &partition->position;

		if (!partition->changed)
			continue;
		if (position->crashes > 0 && partitions_is_done(partition, position->crash_offset))
			position->crashes = 0;
		ledger_save_position(consumer.stream->id, position);
		partition->changed = false;

		/* Only we know that the offsets in between are no records. */
		if (consumer.stream->group_id && position->subscribed &&
			(position->next_offset != partition->journaled || position->done.count > 0))
			journal_add_position(consumer.stream->id, position->partition, position->next_offset,
								 &position->done);
		partition->journaled = position->next_offset;
	}

	pending.batches = batches ? batches : &none;
	ledger_fold(consumer.stream->id, &pending);
	pending = (Fold){.started = pending.started};
	has_changed = false;
	folds++;
}

void
partitions_fold(bool now)
{
	Instant started_at;

	if (!now && !consumer_is_due(fold_at))
		return;

	started_at = clock_now();
	if (advance_all())
	{
		consumer_begin();
		save();
		consumer_commit();
		last_fold = XactLastCommitEnd;
	}
	fold_at =
		started_at + Max(FOLD_INTERVAL, Min(FOLD_SHARE * (clock_now() - started_at), SECONDS(5)));
	consumer_wake_by(fold_at);
}

void
partitions_save_durably(void)
{
	(void) advance_all();
	save();
	ForceSyncCommit();
}

uint64
partitions_flush(void)
{
	XLogFlush(last_fold);
	return folds + 1;
}
