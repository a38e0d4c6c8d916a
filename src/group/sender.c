/*
 * sender.c
 *		Sends the journal, with the offsets that it finishes, in Kafka transactions.
 *
 * A cut is the journal's first units, in one snapshot.  One Kafka transaction carries their changes
 * of state and their output, the position of each of their partitions, and those partitions'
 * offsets.  Kafka takes the offsets only from a member of the group's present generation, and that
 * is what fences a server whose partitions have gone elsewhere.
 *
 * After an abort the units are still in the journal, and go again.  When we cannot tell what became
 * of a transaction, a new producer takes over our transactional id, which settles it for good.  The
 * note that each transaction stores with its offsets then tells whether it committed.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "common/internal.h"
#include "common/option_list.h"
#include "group/changelog.h"
#include "group/journal.h"
#include "group/member.h"
#include "group/sender.h"
#include "kafka/commits.h"
#include "output/durable.h"
#include "output/outbox.h"
#include "output/packed.h"
#include "runtime/background.h"
#include "runtime/wakeup.h"

#define BATCH_BYTES ((int64) 16 * 1024 * 1024)

/* A Kafka transaction costs about as much as a thousand records, so small ones are spaced out. */
#define BATCH_INTERVAL MILLISECONDS(25)

/* COMMIT PREPARED rings no bell. */
#define POLL_INTERVAL SECONDS(1)

/* A transaction that a crash leaves open holds up the next owner until it times out. */
#define TRANSACTION_TIMEOUT_MS 20000

/* We flush every cut, and librdkafka spins through the last millisecond of a linger. */
#define LINGER_MS 500

/* Requests that were too large for a topic go back to their size after this long. */
#define SMALL_REQUEST_TIME SECONDS(60)

#define FIRST_RETRY_DELAY MILLISECONDS(20)
#define LAST_RETRY_DELAY SECONDS(2)

/* Every rebalance can cost an abort, so it takes this many in a row to be worth a word. */
#define STUCK_ABORTS 4

typedef struct JournalBatch
{
	List *rows;
	List *assignments; /* of the partitions that it has anything new for */
	Outgoing *records;
	int count;
	int output;
} JournalBatch;

static MemoryContext producer_context;
static Producer *producer;
static char transactional_id[sizeof(CHANGELOG_NOTE) + 32];
static int64 batches_sent;
static OutboxFloor journal_floor;
static int small_request_bytes; /* or 0 */
static Instant shrunk_at;
static int aborts; /* in a row */

static int
option_or(const char *name, int otherwise)
{
	const char *value = option_list_value(member.options, name);

	return value ? (int) strtol(value, NULL, 0) : otherwise;
}

static DefElem *
make_option(const char *name, int value)
{
	return makeDefElem(pstrdup(name), (Node *) makeString(psprintf("%d", value)), -1);
}

/* Ours come first, so that the user's override them. */
static List *
producer_options(void)
{
	/* librdkafka wants a transaction to outlast a request. */
	int timeout = Max(TRANSACTION_TIMEOUT_MS, option_or("socket.timeout.ms", 0) + 100);

	return list_concat(list_make2(make_option("transaction.timeout.ms", timeout),
								  make_option("linger.ms", LINGER_MS)),
					   member.options);
}

static int
request_bytes(void)
{
	return small_request_bytes ? small_request_bytes
							   : option_or("batch.size", PRODUCER_REQUEST_BYTES);
}

Producer *
sender_producer(void)
{
	MemoryContext before;

	if (producer)
		return producer;

	/* An id that outlived the process could be shared with a copy of the server, and fence it. */
	if (!producer_context)
	{
		char random[16];

		if (!pg_strong_random(random, sizeof(random)))
			ereport(ERROR, errcode(ERRCODE_INTERNAL_ERROR),
					errmsg("could not generate a random id"));
		strlcpy(transactional_id, CHANGELOG_NOTE, sizeof(transactional_id));
		(void) hex_encode(random, sizeof(random), transactional_id + strlen(CHANGELOG_NOTE));
		producer_context =
			AllocSetContextCreate(TopMemoryContext, "kafkastream producer", ALLOCSET_DEFAULT_SIZES);
	}

	before = MemoryContextSwitchTo(producer_context);
	producer = producer_open(member.stream->server, producer_options(), transactional_id,
							 request_bytes(), member_report_wait);
	MemoryContextSwitchTo(before);
	return producer;
}

static void
close_producer(void)
{
	MemoryContextReset(producer_context);
	producer = NULL;
}

/* Once it has joined, the member has state to lose, so it keeps trying while it has its place. */
void
sender_connect(void)
{
	while (!producer_take_over(sender_producer()))
	{
		if (!member.membership)
			background_retry(&member.task->status.failure);
		close_producer();
	}
}

static int64
count_done(const Assignment *assignment)
{
	int64 count = assignment->next_offset;

	for (size_t i = 0; i < assignment->done.count; i++)
		count += assignment->done.ranges[i].end - assignment->done.ranges[i].start;
	return count;
}

static void
add_progress(Assignment *assignment, const JournalRow *row)
{
	internal_read_offsets(PointerGetDatum(row->records), &assignment->done);
	assignment->next_offset = Max(assignment->next_offset, row->next_offset);
}

static void
settle_progress(Assignment *assignment)
{
	offsets_normalize(&assignment->done, assignment->next_offset);
	assignment->next_offset = offsets_next_missing(&assignment->done, assignment->next_offset);
	offsets_normalize(&assignment->done, assignment->next_offset);
}

static void
add_records(JournalBatch *batch, const JournalRow *row, const char *topic)
{
	uint32 cursor = 0;

	for (int i = 0; i < row->count; i++)
	{
		Outgoing *record = &batch->records[batch->count++];

		*record = (Outgoing){
			.topic = topic, .is_placed = row->kind != JOURNAL_OUTPUT, .partition = row->partition};
		if (!packed_next(row->records, &cursor, &record->bytes))
			elog(ERROR, "journal unit %lld has too few records", (long long) row->unit);
	}
	if (row->kind == JOURNAL_OUTPUT)
		batch->output += row->count;
}

static void
add_position(JournalBatch *batch, Assignment *assignment, const char *changelog)
{
	batch->records[batch->count++] =
		(Outgoing){.topic = changelog,
				   .bytes = changelog_position(member.stream, member.partition_count, assignment),
				   .is_placed = true,
				   .partition = assignment->partition};
	batch->assignments = lappend(batch->assignments, assignment);
}

/* Returns false if the stream has been dropped since its journal was read. */
static bool
compose(JournalBatch *batch)
{
	const char *changelog = changelog_topic(member.stream);
	const char *dedup = changelog_dedup_topic(member.stream);
	Assignment **by_number = palloc0(member.partition_count * sizeof(Assignment *));
	bool *has_news = palloc0(member.partition_count * sizeof(bool));
	int64 *done_before = palloc0(member.partition_count * sizeof(int64));
	List *partitions = NIL;
	List *assignments;
	size_t most = 0;
	ListCell *cell;

	foreach (cell, batch->rows)
	{
		const JournalRow *row = lfirst(cell);

		if (row->partition >= member.partition_count)
			member_lose_all("its topic has more partitions than before");
		if (!has_news[row->partition])
			partitions = lappend_int(partitions, row->partition);
		has_news[row->partition] = true;
		most += row->count;
	}
	assignments = assignment_list_some(member.stream->id, partitions);
	if (list_length(assignments) < list_length(partitions))
		return false;
	batch->records =
		palloc_extended((most + list_length(partitions)) * sizeof(Outgoing), MCXT_ALLOC_HUGE);

	/* Where a partition starts is news until it has been committed once. */
	foreach (cell, assignments)
	{
		Assignment *assignment = lfirst(cell);

		by_number[assignment->partition] = assignment;
		done_before[assignment->partition] = count_done(assignment);
		has_news[assignment->partition] = assignment->note[0] == '\0';
	}
	foreach (cell, batch->rows)
	{
		const JournalRow *row = lfirst(cell);

		if (row->kind == JOURNAL_PROGRESS)
			add_progress(by_number[row->partition], row);
		else
		{
			add_records(batch, row,
						row->kind == JOURNAL_OUTPUT	 ? row->topic
						: row->kind == JOURNAL_DEDUP ? dedup
													 : changelog);
			has_news[row->partition] = true;
		}
	}
	foreach (cell, assignments)
	{
		Assignment *assignment = lfirst(cell);

		settle_progress(assignment);
		if (has_news[assignment->partition] ||
			count_done(assignment) > done_before[assignment->partition])
			add_position(batch, assignment, changelog);
	}
	return true;
}

/* librdkafka can lose track of its sequence numbers over an abort, so that takes a new one too. */
static void
renew_producer(void)
{
	close_producer();
	sender_connect();
}

/* A broker refuses a whole request.  Returns false if the record was alone in its own. */
static bool
shrink_requests(const Outgoing *refused)
{
	size_t size = refused->bytes.key_size + refused->bytes.value_size;

	if (refused->refusal != REFUSAL_SIZE || request_bytes() <= (int) Max(size, 1))
		return false;
	small_request_bytes = Max(request_bytes() / 4, 1);
	shrunk_at = clock_now();
	return true;
}

static void
note_abort(const JournalBatch *batch, Failure *failure)
{
	const Outgoing *refused = batch->records;

	while (refused < batch->records + batch->count && refused->refusal == REFUSAL_NONE)
		refused++;
	if (refused < batch->records + batch->count && shrink_requests(refused))
		aborts = 0;
	else if (refused < batch->records + batch->count)
	{
		failure_set(failure, ERRCODE_FDW_ERROR,
					"In a group nothing is set aside, so the stream waits. Create the topic, allow "
					"the Kafka user to write it, or change its settings.",
					"Kafka refused a record for topic \"%s\": %s", refused->topic, refused->reason);
		aborts = Max(aborts, STUCK_ABORTS - 1);
	}
	if (++aborts == STUCK_ABORTS)
		failure_log(failure, member.stream->name, "cannot publish");
	if (sender_is_stuck())
		task_report(member.task, TASK_RETRYING, failure);
}

/* The note that a member stored with the partition's offset, or an empty one. */
static const char *
our_note(const Commit *commits, int32 partition)
{
	const char *note = commits_find(commits, partition)->note;

	return strncmp(note, CHANGELOG_NOTE, strlen(CHANGELOG_NOTE)) == 0 ? note : "";
}

/*
 * Whether the transaction with these offsets committed.  It must have been settled.  It is all or
 * nothing, so we ask about its first partition, which had `note_before` until then.
 */
static bool
has_committed(const GroupOffsets *offsets, const char *note_before)
{
	MemoryContext before = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream doubt", ALLOCSET_SMALL_SIZES));
	CommitReader *reader =
		commits_open(member.stream->server, member.options, member.stream->group_id);
	int32 partition = offsets->partitions[0];
	const char *note = our_note(
		commits_await(reader, offsets->topic, list_make1_int(partition), member_report_wait),
		partition);
	bool committed = strcmp(note, offsets->note) == 0;

	if (!committed && strcmp(note, note_before) != 0)
		member_lose_all("the group's offsets are not those that it committed");
	MemoryContextDelete(MemoryContextSwitchTo(before));
	return committed;
}

/* Returns whether Kafka has committed it. */
static bool
send_batch(JournalBatch *batch)
{
	GroupOffsets offsets = {.topic = member.stream->topic,
							.note =
								psprintf("%s:%lld", transactional_id, (long long) ++batches_sent),
							.partitions = palloc(list_length(batch->assignments) * sizeof(int32)),
							.offsets = palloc(list_length(batch->assignments) * sizeof(int64))};
	const char *note_before = ((const Assignment *) linitial(batch->assignments))->note;
	Failure failure;
	SendResult result;
	ListCell *cell;

	foreach (cell, batch->assignments)
	{
		Assignment *assignment = lfirst(cell);

		assignment->note = unconstify(char *, offsets.note);
		offsets.partitions[offsets.count] = assignment->partition;
		offsets.offsets[offsets.count++] = assignment->next_offset;
	}

	/* No rebalance can take a partition from us between the cut and this without our answer. */
	offsets.credentials = membership_credentials(member.membership);
	if (!offsets.credentials)
		member_lose_all("the group has not heard from it in time");

	result = producer_send_for_group(producer, batch->records, batch->count, &offsets, &failure);
	if (result == SEND_COMMITTED)
		return true;
	if (result == SEND_ABORTED || result == SEND_FORBIDDEN)
	{
		note_abort(batch, &failure);
		renew_producer();
		return false;
	}

	member_report_wait(&failure);
	renew_producer();
	if (has_committed(&offsets, note_before))
		return true;
	note_abort(batch, &failure);
	return false;
}

static void
forget_batch(const JournalBatch *batch)
{
	int64 bytes = 0;
	ListCell *cell;

	member_begin();
	foreach (cell, batch->assignments)
		assignment_save_position(member.stream->id, lfirst(cell));
	journal_delete(member.stream->id, batch->rows);
	member_commit();

	foreach (cell, batch->rows)
		bytes += VARSIZE(((const JournalRow *) lfirst(cell))->records);
	(void) pg_atomic_fetch_sub_u64(&member.task->backlog, bytes);
	member.task->published += batch->output;
}

SenderResult
sender_publish(void)
{
	JournalBatch batch = {0};

	wakeup_acknowledge(member.task);
	member_begin();
	batch.rows =
		journal_read(member.stream->id, GetActiveSnapshot(), journal_floor.id, BATCH_BYTES);
	if (batch.rows == NIL || !compose(&batch))
	{
		member_commit();
		return SENDER_EMPTY;
	}
	outbox_raise_floor(&journal_floor, GetActiveSnapshot(),
					   ((const JournalRow *) linitial(batch.rows))->unit,
					   ((const JournalRow *) llast(batch.rows))->unit);

	/* Workers do not wait for the disk, and what they wrote to other tables must outlast the
	 * offsets. */
	if (batch.assignments == NIL)
		member_commit();
	else
	{
		assignment_touch(member.stream->id, linitial(batch.assignments));
		durable_commit(member_commit, member_check_interrupts, member_report_wait);
		if (!send_batch(&batch))
			return SENDER_ABORTED;
	}

	forget_batch(&batch);
	aborts = 0;
	background_made_progress();
	if (small_request_bytes && clock_now() - shrunk_at > SMALL_REQUEST_TIME)
	{
		small_request_bytes = 0;
		renew_producer();
	}
	else if (producer_is_spent(producer))
		renew_producer();
	return SENDER_SENT;
}

Instant
sender_run(void)
{
	static Instant earliest = 0;
	static Instant latest = 0;
	Instant now = clock_now();
	SenderResult result;

	/* A stale read only delays us until the latch that comes with it. */
	if (now < earliest || (now < latest && *(volatile Instant *) &member.task->due_at == NEVER))
		return now < earliest ? earliest : latest;

	result = sender_publish();
	if (result == SENDER_ABORTED)
		earliest = clock_now() + clock_backoff(FIRST_RETRY_DELAY, aborts, LAST_RETRY_DELAY);
	else if (result == SENDER_SENT)
		earliest = now + BATCH_INTERVAL;
	else
		aborts = 0;
	latest = result == SENDER_EMPTY ? now + POLL_INTERVAL : earliest;
	return latest;
}

bool
sender_is_stuck(void)
{
	return aborts >= STUCK_ABORTS;
}

void
sender_count_backlog(void)
{
	if (pg_atomic_read_u64(&member.task->backlog) != 0 && member.task->due_at == NEVER)
		pg_atomic_write_u64(&member.task->backlog, journal_bytes(member.stream->id));
}
