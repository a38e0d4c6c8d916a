/*
 * retry.c
 *		Decides what becomes of a record that failed, and when the stream must stop.
 *
 * A failed record blocks only its own key, and runs alone from then on.  When record after record
 * fails for a reason that is not its own, the whole stream slows to a batch now and then, until one
 * commits.  Setting a record aside is a batch like any other, so that its dead letter and its
 * ledger row commit together.
 *
 * Records that cannot be decoded do not fail one by one under 'dead_letter'.  A worker sets them
 * aside within their batch, and those whose order_by fails share batches with other records.
 */
#include "postgres.h"

#include "consumer/partitions.h"
#include "consumer/pool.h"
#include "consumer/report.h"
#include "consumer/retry.h"
#include "runtime/background.h"
#include "runtime/crash.h"
#include "schedule/memory.h"
#include "stream/dead_letter.h"
#include "stream/request.h"

#define LONGEST_RETRY_DELAY SECONDS(60)

/* An outage ends when it likes, so it is looked at more often than a bad record is. */
#define SHORTEST_OUTAGE_DELAY MILLISECONDS(10)
#define LONGEST_OUTAGE_DELAY SECONDS(5)

/* Failures with no commit between them before the stream slows down, and how far. */
#define OUTAGE_STREAK 8
#define LONGEST_STREAK_DELAY SECONDS(1)

#define FREE_COLLISIONS 3

#define STOP_PATIENCE SECONDS(2)
#define MAX_CRASHES 3

/* A held key costs memory for as long as it is held. */
#define BYTES_PER_HELD_KEY 256

/* Records that wait to be set aside in bulk get this fraction of the buffer for their failures. */
#define BULK_SHARE 16

/* Hangs on a WorkItem that has failed. */
typedef struct Note
{
	int attempts;
	int outages;
	int64 collisions;
	bool troubled;
	bool set_aside;
	bool in_bulk;
	SetAside decision[FLEXIBLE_ARRAY_MEMBER]; /* one, if it is set aside */
} Note;

static List *skips = NIL;
static const Partition *crashed;
static int64 troubled_records;
static size_t bulk_records;
static uint64 holds_version;

/* The status names one record for as long as it fails, so that skip_record() is no lottery. */
static const WorkItem *named;

static int streak;
static Instant next_batch_at;

static bool stopping;
static Instant stop_at;
static Failure stop_reason;

static int
max_held_keys(void)
{
	return (int) Min(consumer_queue_bytes() / BYTES_PER_HELD_KEY, 10000000);
}

static void
load_skips(void)
{
	ListCell *cell;

	foreach (cell, request_list(consumer.stream->id))
	{
		Request *request = lfirst(cell);
		const RecordAddress *address = &request->subject.record;
		const Partition *partition = partitions_find(address->topic, address->partition);

		if (!request->is_skip)
			continue;
		if (!partition || partitions_is_done(partition, address->offset))
			request_delete(request->id);
		else
			skips = lappend(skips, request);
	}
}

/* Crashes count up for as long as the record of the one before is unfinished. */
static void
count_crash(void)
{
	RecordAddress address;
	Partition *partition;
	Position *position;
	Failure failure;

	if (!crash_read(consumer.task->key, &address))
		return;

	/* If we die between the two, one crash goes uncounted, which is better than counting twice. */
	crash_forget(consumer.task->key);
	partition = partitions_find(address.topic, address.partition);
	if (!partition || partitions_is_done(partition, address.offset))
		return;

	position = &partition->position;
	if (partitions_is_done(partition, position->crash_offset))
		position->crashes = 0;
	position->crashes++;
	position->crash_offset = address.offset;
	partition->changed = true;

	if (position->crashes >= MAX_CRASHES && !consumer.watching)
	{
		failure_set(&failure, ERRCODE_CRASH_SHUTDOWN,
					"The server log says how. Fix the processor and resume the stream, or set the "
					"record aside with kafkastream.skip_record().",
					"a process crashed or was killed %d times while running this record, and each "
					"time the server restarted",
					position->crashes);
		failure_name_record(&failure, address.topic, address.partition, address.offset);
		failure.attempts = position->crashes;
		retry_stop(&failure);
	}
	partitions_save_durably();
}

static void
hold_keys(int32 partition)
{
	uint64 *keys;
	int count = consumer.watching
					? 0
					: dead_letter_held_keys(consumer.stream->id, partition, PG_INT32_MAX, &keys);

	for (int i = 0; i < count; i++)
		scheduler_hold_key(consumer.scheduler, keys[i], partition);
	holds_version += count;
}

uint64
retry_holds_version(void)
{
	return holds_version;
}

void
retry_take_up(const Partition *partition)
{
	if (consumer.stream->group_id)
		hold_keys(partition->position.partition);
	if (partition->position.crashes > 0)
		crashed = partition;
}

void
retry_load(void)
{
	if (!consumer.stream->group_id)
		hold_keys(-1);
	load_skips();
	count_crash();

	for (int i = 0; i < partitions_count(); i++)
	{
		if (partitions_at(i)->position.subscribed)
			retry_take_up(partitions_at(i));
	}
}

static Note *
note_on(WorkItem *record)
{
	if (!record->note)
	{
		record->note = memory_resize(NULL, sizeof(Note));
		memset(record->note, 0, sizeof(Note));
	}
	return record->note;
}

static void
set_aside(WorkItem *record, const Failure *failure, bool starts_hold)
{
	Note *note = record->note = memory_resize(note_on(record), sizeof(Note) + sizeof(SetAside));

	note->set_aside = true;
	note->decision->starts_hold = starts_hold;
	note->decision->failure = *failure;
}

void
retry_apply_skip(WorkItem *record)
{
	ListCell *cell;

	foreach (cell, skips)
	{
		const Failure *subject = &((const Request *) lfirst(cell))->subject;

		if (subject->record.offset == record->offset &&
			partitions_find(subject->record.topic, subject->record.partition) ==
				partitions_at(record->partition))
		{
			set_aside(record, subject, false);
			record->alone = true;
		}
	}
}

const SetAside *
retry_set_aside_for(const WorkItem *record)
{
	const Note *note = record->note;

	return note && note->set_aside ? note->decision : NULL;
}

void
retry_report_set_aside(const Failure *failure)
{
	if (!named)
		report_failure(failure, "sets a record aside");
}

static void
lengthen_streak(void)
{
	if (++streak >= OUTAGE_STREAK)
		retry_batch_started();
}

static void
report_retry(const WorkItem *record, const Failure *failure)
{
	partitions_note_counts(1, 0);
	if (!named)
		named = record;
	if (named == record)
		report_failure(failure, "will retry");
}

/* Returns when its batch may start. */
static Instant
give_up(WorkItem *record, const Failure *failure, bool has_key)
{
	OnError policy = consumer.stream->on_error;

	if (policy == ON_ERROR_HOLD_KEY &&
		scheduler_load(consumer.scheduler)->held_keys >= max_held_keys())
	{
		Failure full = *failure;

		failure_set(&full, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
					"Retry or discard dead letters, or raise kafkastream.buffer_size.",
					"cannot hold more than %d keys, and another failed: %s", max_held_keys(),
					failure->message);
		full.has_record = true;
		full.record = failure->record;
		retry_stop(&full);
		return NEVER;
	}
	if (policy == ON_ERROR_STOP || (policy == ON_ERROR_HOLD_KEY && !has_key))
	{
		retry_stop(failure);
		return NEVER;
	}

	if (policy == ON_ERROR_HOLD_KEY)
	{
		scheduler_hold_key(consumer.scheduler, record->key, record->partition);
		holds_version++;
	}
	set_aside(record, failure, policy == ON_ERROR_HOLD_KEY);
	if (!named || named == record)
		report_failure(failure, "sets a record aside");
	return 0;
}

Instant
retry_of_failure(WorkItem *record, Failure *failure, bool has_key)
{
	const Stream *stream = consumer.stream;
	const Position *position = &partitions_at(record->partition)->position;
	Note *note;

	failure_name_record(failure, position->topic, position->partition, record->offset);

	note = note_on(record);
	record->alone = true;

	/* Contention is no record's fault, and is worth a word or a delay only if it persists. */
	if (failure->kind == FAILURE_CONTENTION && has_key && note->collisions++ < FREE_COLLISIONS)
	{
		partitions_note_counts(1, 0);
		return 0;
	}
	troubled_records += !note->troubled;
	note->troubled = true;

	/* If even the dead letter cannot be written, there is nothing for it but to try again. */
	if (failure->kind == FAILURE_CONTENTION || failure->kind == FAILURE_ENVIRONMENT ||
		note->set_aside)
	{
		if (note->outages == 0)
			lengthen_streak();
		note->outages += note->outages < PG_INT32_MAX;
		failure->attempts = note->attempts;
		report_retry(record, failure);
		return consumer.now + clock_backoff(Max(stream->retry_delay, SHORTEST_OUTAGE_DELAY),
											note->outages, LONGEST_OUTAGE_DELAY);
	}

	failure->attempts = ++note->attempts;
	if (failure->kind == FAILURE_FINAL || note->attempts >= stream->max_attempts)
		return give_up(record, failure, has_key);
	report_retry(record, failure);
	return consumer.now + clock_backoff(stream->retry_delay, note->attempts, LONGEST_RETRY_DELAY);
}

bool
retry_of_undecodable(WorkItem *record, Failure *failure)
{
	const Position *position = &partitions_at(record->partition)->position;
	Note *note = note_on(record);

	failure_name_record(failure, position->topic, position->partition, record->offset);
	failure->attempts = ++note->attempts;
	note->in_bulk = true;
	bulk_records++;
	return give_up(record, failure, false) != NEVER;
}

bool
retry_has_room_for_undecodable(void)
{
	return bulk_records * sizeof(SetAside) < consumer_queue_bytes() / BULK_SHARE;
}

void
retry_forget(const WorkItem *record)
{
	const Note *note = record->note;

	if (note && note->troubled && --troubled_records == 0)
		streak = 0;
	if (note && note->in_bulk)
		bulk_records--;
	if (named == record)
		named = NULL;
}

void
retry_of_commit(const WorkItem *first, int count)
{
	streak = 0;
	next_batch_at = 0;

	/* Any other record with a note runs alone. */
	if (bulk_records == 0)
		count = 1;
	for (const WorkItem *record = first; count > 0; record = record->next, count--)
		retry_forget(record);
}

int
retry_batch_limit(void)
{
	if (stopping || !consumer_is_due(next_batch_at))
		return 0;

	/* After a crash, records run one by one, so that another crash shows exactly which it is. */
	if (crashed && (crashed->position.crashes == 0 || !crashed->position.subscribed))
		crashed = NULL;
	return crashed ? 1 : PG_INT32_MAX;
}

void
retry_batch_started(void)
{
	if (streak >= OUTAGE_STREAK)
		next_batch_at =
			consumer.now +
			clock_backoff(SHORTEST_OUTAGE_DELAY, streak - OUTAGE_STREAK + 1, LONGEST_STREAK_DELAY);
}

bool
retry_has_trouble(void)
{
	return troubled_records > 0 || streak >= OUTAGE_STREAK;
}

void
retry_stop(const Failure *failure)
{
	if (stopping)
		return;
	stopping = true;
	stop_reason = *failure;
	stop_at = consumer.now + STOP_PATIENCE;
	consumer_wake_by(consumer.now);
}

bool
retry_is_stopping(void)
{
	return stopping;
}

void
retry_stop_if_due(void)
{
	if (!stopping || (pool_busy() > 0 && !consumer_is_due(stop_at)))
		return;

	consumer_begin();
	partitions_save_durably();
	stream_set_intent(consumer.stream->id, STREAM_FAILED, &stop_reason);
	consumer_commit();

	report_failure(&stop_reason, NULL);
	failure_log(&stop_reason, consumer.stream->name, "has stopped");
	background_finish(LAUNCH_NOW, 0);
}
