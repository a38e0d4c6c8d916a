/*
 * sender.c
 *		Sends the journal, with the offsets that it finishes, in Kafka transactions.
 *
 * A journal batch is the journal's oldest units, as one snapshot sees them.  One Kafka transaction
 * carries the batch's changes of state, its output, and a position record and a group offset for
 * each of its partitions.  Kafka accepts offsets only from a member of the group's current
 * generation, which fences a server whose partitions have gone elsewhere.
 *
 * After an abort the units are still in the journal, and are sent again.  When we cannot tell
 * whether a transaction committed, a new producer takes over our transactional id, which makes
 * Kafka finish that transaction one way or the other.  The note, a string that each transaction
 * stores with its offsets, then gives the outcome.
 *
 * Say that batch 7 committed with note 7, and the commit of batch 8 times out.  If the group then
 * has note 8, we delete the batch from the journal.  If it has note 7, we send the units again.
 * Any other note means that another server has run the partition, and the member exits.  We store
 * note 8 as pending before we send, so that the restorer can decide the same after a crash.
 *
 * A broker that is no longer the group's coordinator, and has not heard so, can give note 7
 * although batch 8 has committed.  So before we send again, we also look for the batch in the
 * changelog.
 */
#include "postgres.h"

#include "access/xact.h"
#include "nodes/makefuncs.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "common/option_list.h"
#include "group/batch.h"
#include "group/changelog_reader.h"
#include "group/journal.h"
#include "group/member.h"
#include "group/note.h"
#include "group/refused.h"
#include "group/sender.h"
#include "kafka/commits.h"
#include "kafka/names.h"
#include "output/durable.h"
#include "output/outbox.h"
#include "output/refusals.h"
#include "runtime/background.h"
#include "runtime/wakeup.h"

#define BATCH_BYTES ((int64) 16 * 1024 * 1024)

/*
 * A Kafka transaction costs about as much as a thousand records, so small batches are spaced out.
 */
#define BATCH_INTERVAL MILLISECONDS(25)

/* We also poll the journal, because COMMIT PREPARED sends no wakeup. */
#define POLL_INTERVAL SECONDS(1)

/* A transaction that a crash leaves open holds up the next owner until it times out. */
#define TRANSACTION_TIMEOUT_MS 20000

#define FIRST_RETRY_DELAY MILLISECONDS(20)
#define LAST_RETRY_DELAY SECONDS(2)

/* Any rebalance can cause an abort, so we report only this many in a row. */
#define STUCK_ABORTS 4

static MemoryContext producer_context;
static Producer *producer;
static OutboxFloor journal_floor;
static List *left_out; /* the partitions whose units the floor may have passed */
static RequestSize request_size;
static int aborts;			 /* in a row */
static int set_aside_rounds; /* since the last batch was sent */

static DefElem *
make_option(const char *name, int value)
{
	return makeDefElem(pstrdup(name), (Node *) makeString(psprintf("%d", value)), -1);
}

/* Our defaults come first, so that the user's options override them. */
static List *
producer_options(void)
{
	/* librdkafka wants a transaction to outlast a request. */
	int timeout =
		Max(TRANSACTION_TIMEOUT_MS, option_list_int(member.options, "socket.timeout.ms", 0) + 100);

	return list_concat(list_make1(make_option("transaction.timeout.ms", timeout)), member.options);
}

static int
request_bytes(void)
{
	return refusals_request_bytes(&request_size, member.options);
}

Producer *
sender_producer(void)
{
	MemoryContext before;

	if (producer)
		return producer;
	if (!producer_context)
		producer_context =
			AllocSetContextCreate(TopMemoryContext, "kafkastream producer", ALLOCSET_DEFAULT_SIZES);

	before = MemoryContextSwitchTo(producer_context);
	producer = producer_open(
		member.stream->server, producer_options(),
		psprintf("%s%s", names_transaction_prefix(member.options), member.identity.name),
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

/* A member that has joined has state to lose, so it retries for as long as it is in the group. */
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

/*
 * Replaces the producer.  We do so after every abort too, because librdkafka can lose track of its
 * sequence numbers then.
 */
static void
renew_producer(void)
{
	close_producer();
	sender_connect();
}

/*
 * A broker refuses a whole request for its size, so smaller requests may succeed.  Returns false if
 * they cannot help: the refusal had another cause, or the record was alone in its request.
 */
static bool
shrink_requests(const Outgoing *refused)
{
	size_t size = refused->bytes.key_size + refused->bytes.value_size;

	if (refused->refusal != REFUSAL_SIZE || request_bytes() <= (int) Max(size, 1))
		return false;
	refusals_shrink_requests(&request_size, Max(request_bytes() / 4, 1));
	return true;
}

/*
 * Sets aside the output that Kafka has refused, if the operator has allowed that; see refused.c.
 * Returns whether the next attempt will differ from this one.  The producer must be a new one.
 */
static bool
set_aside_refused(const JournalBatch *batch, SendResult result)
{
	SendAttempt attempt = {producer,		 member.stream->server,		member.options,
						   request_bytes(),	 .records = batch->records, .count = batch->count,
						   .result = result, .round = set_aside_rounds};
	RefusalVerdict verdict;
	const char *error = NULL;
	bool permitted;
	int count;

	member_begin();
	permitted =
		refused_is_permitted(member.stream->id, ((const JournalRow *) linitial(batch->rows))->unit);
	member_commit();
	if (!permitted)
		return false;

	verdict = refusals_judge(&attempt);
	member_begin();
	count =
		refused_set_aside(member.stream->id, batch->rows, batch->records, verdict.errors, &error);
	member_commit();
	if (count > 0)
	{
		set_aside_rounds++;
		ereport(LOG,
				errmsg("kafkastream stream \"%s\" set aside %d output record(s); of the last, %s",
					   member.stream->name, count, error));
	}
	else if (verdict.request_bytes < attempt.request_bytes)
		refusals_shrink_requests(&request_size, verdict.request_bytes);
	if (result == SEND_FORBIDDEN || request_bytes() < attempt.request_bytes)
		renew_producer();
	return count > 0 || request_bytes() < attempt.request_bytes;
}

/*
 * Counts an abort, and reports it if the sender is stuck.  A refused record is reported at once.
 * The producer must be a new one.
 */
static void
handle_abort(const JournalBatch *batch, SendResult result, Failure *failure)
{
	const Outgoing *refused = batch->records;
	const Outgoing *end = batch->records + batch->count;

	while (refused < end && refused->refusal == REFUSAL_NONE)
		refused++;
	if ((refused < end || result == SEND_FORBIDDEN) && set_aside_refused(batch, result))
		aborts = 0;
	else if (refused < end && shrink_requests(refused))
	{
		renew_producer();
		aborts = 0;
	}
	else if (refused < end && names_is_internal_topic(member.options, refused->topic))
	{
		failure_set(failure, ERRCODE_FDW_ERROR,
					"Allow the Kafka user to write that topic, or change its settings.",
					"Kafka refused a record for topic \"%s\": %s", refused->topic, refused->reason);
		aborts = Max(aborts, STUCK_ABORTS - 1);
	}
	else if (refused < end && refused->refusal == REFUSAL_SIZE)
	{
		failure_set(
			failure, ERRCODE_OUTPUT_REFUSED,
			"Raise the topic's max.message.bytes, or call skip_record() on this server to set "
			"the refused output aside. The record is in kafkastream.outbox.",
			"Kafka refused a record for topic \"%s\", with %zu bytes of key and value: %s",
			refused->topic, refused->bytes.key_size + refused->bytes.value_size, refused->reason);
		aborts = Max(aborts, STUCK_ABORTS - 1);
	}
	else if (refused < end || result == SEND_FORBIDDEN)
	{
		failure_set(
			failure, ERRCODE_OUTPUT_REFUSED,
			"Create the topic or the partition, allow the Kafka user to write it, or change "
			"its settings. Or call skip_record() on this server to set the refused output aside.",
			"Kafka refused a record for %s: %s",
			refused < end ? psprintf("topic \"%s\"", refused->topic) : "a topic",
			refused < end ? refused->reason : pstrdup(failure->message));
		aborts = Max(aborts, STUCK_ABORTS - 1);
	}
	if (++aborts == STUCK_ABORTS)
		failure_log(failure, member.stream->name, "cannot publish");
	if (sender_is_stuck())
		task_report(member.task, TASK_RETRYING, failure);
}

/*
 * Whether a reader of committed records gets this position record of ours.  A broker that has not
 * learnt the transaction's outcome makes the reader wait, so no broker can give an outdated answer.
 */
static bool
is_in_changelog(const Outgoing *position)
{
	ChangelogReader *reader =
		changelog_reader_open(member.stream, member.options, member_report_wait);
	const RecordBytes *sent = &position->bytes;

	/* The restorer needs no offset to find out. */
	if (position->end == 0)
		member_lose_all("Kafka has not said whether its last transaction committed");

	changelog_reader_begin(reader, position->topic, position->partition, position->end - 1,
						   position->end);
	while (reader->next < reader->end)
	{
		Fetched fetched;

		if (changelog_reader_step(reader, &fetched))
			return fetched.bytes.value_size == sent->value_size &&
				   memcmp(fetched.bytes.value, sent->value, sent->value_size) == 0;
	}
	return false;
}

/*
 * Whether the batch's transaction committed.  A new producer must have taken over first, so that
 * the outcome is final.  A transaction is atomic, so we ask only about its first partition.
 */
static bool
has_committed(const JournalBatch *batch)
{
	MemoryContext before = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream doubt", ALLOCSET_SMALL_SIZES));
	CommitReader *reader =
		commits_open(member.stream->server, member.options, member.stream->group_id);
	const Assignment *first = linitial(batch->assignments);
	const char *note =
		note_if_ours(commits_await(reader, member.stream->topic, list_make1_int(first->partition),
								   member_report_wait)
						 ->note);
	bool committed = note_is_same_commit(note, first->pending_note);

	if (!committed && strcmp(note, first->note) != 0)
		member_lose_to_rival("the group's offsets are not those that it committed");
	if (!committed && batch->has_offered_offsets)
		committed =
			is_in_changelog(&batch->records[batch->count - list_length(batch->assignments)]);
	MemoryContextDelete(MemoryContextSwitchTo(before));
	return committed;
}

/* Sends the batch in one Kafka transaction, and returns whether that committed. */
static bool
send_batch(JournalBatch *batch)
{
	GroupOffsets offsets = {.topic = member.stream->topic,
							.partitions = palloc(list_length(batch->assignments) * sizeof(int32)),
							.offsets = palloc(list_length(batch->assignments) * sizeof(int64)),
							.note = batch_complete_note,
							.argument = batch};
	Failure failure;
	SendResult result;
	ListCell *cell;

	Assert(!IsTransactionState());
	foreach (cell, batch->assignments)
	{
		const Assignment *assignment = lfirst(cell);

		offsets.partitions[offsets.count] = assignment->partition;
		offsets.offsets[offsets.count++] = assignment->next_offset;
	}

	/*
	 * A rebalance takes a partition only once the main loop has agreed, so these credentials are
	 * good for all of the partitions in the batch.
	 */
	offsets.credentials = membership_credentials(member.membership);
	if (!offsets.credentials)
		member_lose_membership();

	result = producer_send_for_group(producer, batch->records, batch->count, &offsets, &failure);
	if (result == SEND_COMMITTED)
		return true;
	if (result == SEND_ABORTED || result == SEND_FORBIDDEN)
	{
		renew_producer();
		handle_abort(batch, result, &failure);
		return false;
	}

	member_report_wait(&failure);
	renew_producer();
	if (has_committed(batch))
		return true;
	handle_abort(batch, result, &failure);
	return false;
}

/* The oldest units of the partitions that are known to be ours.  Renews the active snapshot. */
static List *
read_journal(void)
{
	List *unconfirmed = assignment_unconfirmed_partitions(member.stream->id);

	if (!equal(unconfirmed, left_out))
	{
		MemoryContext before = MemoryContextSwitchTo(TopMemoryContext);

		list_free(left_out);
		left_out = list_copy(unconfirmed);
		journal_floor = (OutboxFloor){0};
		MemoryContextSwitchTo(before);
	}

	/* An older snapshot could show units that the restorer deleted as it confirmed a partition. */
	PopActiveSnapshot();
	PushActiveSnapshot(GetTransactionSnapshot());
	return journal_read(member.stream->id, GetActiveSnapshot(), journal_floor.id, BATCH_BYTES,
						left_out);
}

SenderResult
sender_publish(void)
{
	/*
	 * Changelog records repeat their column names, and shrink so much that compressing them halves
	 * a broker's work.  Some services refuse compressed records, so we do without once we are
	 * stuck.
	 */
	JournalBatch batch = {.compresses = !sender_is_stuck()};

	wakeup_acknowledge(member.task);
	member_begin();
	batch.rows = read_journal();
	if (batch.rows == NIL || !batch_compose(&batch))
	{
		member_commit();
		return SENDER_EMPTY;
	}
	outbox_raise_floor(&journal_floor, GetActiveSnapshot(),
					   ((const JournalRow *) linitial(batch.rows))->unit,
					   ((const JournalRow *) llast(batch.rows))->unit);

	/*
	 * Workers commit asynchronously.  What they wrote to other tables must be durable before Kafka
	 * has the offsets, and so must the pending notes.
	 */
	if (batch.assignments == NIL)
		member_commit();
	else
	{
		batch_save_pending(&batch);
		durable_commit(member_commit, member_check_interrupts, member_report_wait);
		if (!send_batch(&batch))
			return SENDER_ABORTED;
	}

	batch_forget(&batch);
	aborts = set_aside_rounds = 0;
	background_made_progress();
	if (refusals_restore_requests(&request_size) || producer_is_spent(producer))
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

	/*
	 * We read due_at with no lock.  A stale value delays us only until the wakeup sets our latch.
	 */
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
sender_renew_notes(void)
{
	ListCell *cell;

	foreach (cell, assignment_list(member.stream->id))
	{
		const Assignment *assignment = lfirst(cell);

		if (assignment->state == ASSIGNMENT_RUNNING && batch_needs_new_note(assignment) &&
			!journal_has_partitions(member.stream->id, list_make1_int(assignment->partition)))
			journal_add_position(member.stream->id, assignment->partition, 0, &(OffsetSet){0});
	}
}

void
sender_count_backlog(void)
{
	if (pg_atomic_read_u64(&member.task->backlog) != 0 && member.task->due_at == NEVER)
		pg_atomic_write_u64(&member.task->backlog, journal_bytes(member.stream->id));
}
