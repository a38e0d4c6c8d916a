/*
 * sending.c
 *		Sends the publisher's pending batch, until Kafka has committed it.
 *
 * A pending batch keeps its row ids and its token until it is sent, so every attempt carries the
 * same marker.  After an attempt that got no answer, a new connection finds out whether it
 * committed.  After a confirmed abort, records that Kafka will never take are moved out of the
 * rows, and the rest are sent again.
 */
#include "postgres.h"

#include "pgstat.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "output/connection.h"
#include "output/outbox.h"
#include "output/packed.h"
#include "output/publisher.h"
#include "output/refusals.h"
#include "output/sending.h"
#include "runtime/background.h"
#include "runtime/stall.h"

static RequestSize request_size;

static int
request_bytes(void)
{
	return refusals_request_bytes(&request_size, publisher.options);
}

/* Lists the records of one Kafka transaction: the marker, and then the rows' records. */
static SendAttempt
unpack_rows(List *rows)
{
	SendAttempt attempt = {connection_producer(), publisher.stored->server, publisher.options,
						   request_bytes(), .has_marker = true};
	int count = 1;
	ListCell *cell;

	foreach (cell, rows)
		count += ((const OutboxRow *) lfirst(cell))->count;
	attempt.records = palloc0(count * sizeof(Outgoing));

	/* The marker goes first, so that another copy of this database sees it soonest. */
	attempt.records[attempt.count++] = marker_record(
		publisher.marker_topic, publisher.transactional_id, publisher_pending_marker());
	foreach (cell, rows)
	{
		const OutboxRow *row = lfirst(cell);
		uint32 cursor = 0;

		for (int i = 0; i < row->count; i++)
		{
			Outgoing *record = &attempt.records[attempt.count++];

			record->topic = row->topic;
			if (!packed_next(row->records, &cursor, &record->bytes, &record->partition))
				elog(ERROR, "outbox row %lld has too few records", (long long) row->id);
			record->is_placed = record->partition != PACKED_BY_KEY;
		}
	}
	return attempt;
}

/*
 * Reads the pending batch's rows again.  Also commits the publisher state again, since the last
 * change to the state or to the rows may not be replicated yet.
 */
static List *
reread_pending(void)
{
	List *rows;

	MemoryContextReset(publisher.batch_context);
	publisher_begin();
	rows = outbox_read(publisher.stored->publisher, GetActiveSnapshot(), 0, PG_INT64_MAX,
					   &publisher.stored->pending_rows);
	publisher_commit_durably();
	return rows;
}

/* Moves the refused records to the undelivered table, and reports the last refusal. */
static void
set_aside(List *rows, const RefusalVerdict *verdict)
{
	const char *const *errors = verdict->errors + 1; /* skip the marker */
	Failure failure;
	ListCell *cell;

	publisher_begin();
	foreach (cell, rows)
	{
		outbox_set_aside(publisher.stored->publisher, lfirst(cell), errors);
		errors += ((const OutboxRow *) lfirst(cell))->count;
	}
	publisher.task->must_recount = true;
	publisher_commit();

	while (!*--errors)
		;
	failure_set(
		&failure, ERRCODE_FDW_ERROR,
		"They are in kafkastream.outbox. See retry_undelivered() and discard_undelivered().",
		"set aside %d record(s); of the last, %s", verdict->refused, *errors);
	task_report(publisher.task, TASK_RUNNING, &failure);
}

/*
 * Returns once Kafka has committed the pending batch.  After an abort, sets refused
 * records aside or shrinks the requests, and tries again.  Raises an error if neither helps.
 * `may_have_sent` is for a batch that an earlier process chose.
 */
static void
send_pending(List *rows, bool may_have_sent)
{
	int round = 0;

	while (connection_producer() || !connection_open(request_bytes(), may_have_sent))
	{
		SendAttempt attempt = unpack_rows(rows);
		Failure failure;
		RefusalVerdict verdict;

		pgstat_report_activity(STATE_RUNNING,
							   psprintf("sending %d record(s) to server %s", attempt.count - 1,
										publisher.stored->server));
		attempt.result =
			producer_send(attempt.producer, attempt.records, attempt.count, false, &failure);
		if (attempt.result == SEND_COMMITTED)
			break;
		if (attempt.result == SEND_FENCED)
			connection_handle_fencing(&failure);
		if (attempt.result == SEND_UNKNOWN)
			failure_raise(&failure, NULL);
		if (attempt.result == SEND_LATE)
		{
			publisher_report_wait(&failure);
			may_have_sent = true;
			connection_close();
			pfree(attempt.records);
			continue;
		}

		/*
		 * librdkafka can lose track of its sequence numbers in an abort, so replace the producer.
		 */
		may_have_sent = false;
		if (connection_open(request_bytes(), may_have_sent))
			break;
		attempt.producer = connection_producer();
		attempt.round = round++;

		verdict = refusals_judge(&attempt);
		if (attempt.result == SEND_FORBIDDEN)
			connection_close();
		if (verdict.refused > 0)
			set_aside(rows, &verdict);
		else if (verdict.request_bytes < request_bytes())
		{
			refusals_shrink_requests(&request_size, verdict.request_bytes);
			connection_close();
		}
		else
			failure_raise(&failure, NULL);
		publisher_check_interrupts();
		rows = reread_pending();
	}

	publisher.task->fencings = 0;
	background_made_progress();
	stall_end();
	if (refusals_restore_requests(&request_size) || producer_is_spent(connection_producer()))
		connection_close();
}

void
sending_send_new(List *rows)
{
	send_pending(rows, false);
}

void
sending_resume(void)
{
	send_pending(reread_pending(), true);
}
