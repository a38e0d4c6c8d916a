/*
 * batch.c
 *		Runs a batch, and finds the record that an error is about.
 *
 * Normally one transaction runs the whole batch.  There is no subtransaction for each record, so an
 * error undoes them all.  We then run and commit the records before the culprit, which the stage
 * has named or which we find by halving, and go on from there.
 *
 * Say that record 60 of 100 fails.  We commit records 1 to 59, and run 60 again at the start of a
 * transaction.  Only if it fails there, with nothing before it, is the failure surely its own.  We
 * report it, and the consumer takes records 60 to 100 back and decides what to do.
 *
 * Records that cannot be decoded are found in bulk instead; see screen.c.  A record that needs a
 * new table or column is not reported: we make the change, and go on.  See table/evolve.c.
 *
 * Records that share one HTTP call cannot run apart, so it is consumer/calls.c that halves them.
 */
#include "postgres.h"

#include "worker/attempt.h"
#include "worker/batch.h"
#include "worker/evolve.h"
#include "worker/screen.h"

static bool
may_be_undecodable(const Failure *failure)
{
	return (failure->kind == FAILURE_RECORD || failure->kind == FAILURE_FINAL) &&
		   decoder_may_raise(failure->sqlstate);
}

/* Decides the kind of failure for the record at `index`, which failed with nothing before it. */
static void
classify_failure(Screen *screen, int index, Failure *failure)
{
	const BatchRecord *record = &screen->records[index];

	if (failure->kind == FAILURE_CONTENTION)
		return;

	/* The record did not run, so what failed is the work on its dead letter or its hold. */
	if (batch_record_is_set_aside(record) || (record->held_hash != 0 && !record->knows_hold))
		failure->kind = FAILURE_ENVIRONMENT;
	else if (screen->worker->stream->on_error != ON_ERROR_DEAD_LETTER &&
			 may_be_undecodable(failure) && screen_records(screen, index, index + 1))
		failure->kind = FAILURE_FINAL;
}

static void
add_to_report(BatchReport *report, const AttemptResult *result)
{
	if (report->records == 0 || result->fastest_call < report->fastest_call)
		report->fastest_call = result->fastest_call;
	report->records += result->done;
	report->time += result->time;
}

static void
report_failure(Mailbox *mailbox, BatchReport *report, int index, const Failure *failure)
{
	report->failed = true;
	mailbox->failed_record = index;
	mailbox->failure = *failure;
}

void
batch_run(Worker *worker, BatchRecord *records, uint8 *outcomes)
{
	Mailbox *mailbox = &worker->slot->mailbox;
	BatchReport report = {0};
	Screen screen = {.worker = worker, .records = records};
	int suspects_end = 0; /* a record below this has failed, but not yet with nothing before it */
	int evolved_for = -1; /* the last record for which the tables were changed */
	int count = mailbox->count; /* for the next attempt */

	memset(outcomes, ITEM_RETURNED, mailbox->count);
	while (report.records < mailbox->count)
	{
		int first = report.records;
		AttemptResult result;
		int culprit;

		if (attempt_run(worker, records + first, count, first, &result))
		{
			memset(outcomes + first, ITEM_DONE, result.done);
			add_to_report(&report, &result);
			if (result.ran_out_of_time || report.time > ATTEMPT_OVERTIME)
				break;
			count = suspects_end > report.records ? (suspects_end - report.records + 1) / 2
												  : mailbox->count - report.records;
			continue;
		}

		culprit = result.culprit ? (int) (result.culprit - records) : -1;
		report.collided |= result.failure.kind == FAILURE_CONTENTION;
		if (mailbox->is_one_call)
		{
			if (evolved_for < culprit &&
				evolve_if_needed(worker, &records[culprit].record, &result.failure))
			{
				evolved_for = culprit;
				continue;
			}
			report_failure(mailbox, &report, first, &result.failure);
			break;
		}
		if (worker->stream->on_error == ON_ERROR_DEAD_LETTER &&
			may_be_undecodable(&result.failure) && Max(culprit, first) >= screen.next &&
			screen_records(&screen, first, mailbox->count))
			count = screen.next - first;
		else if (count == 1 || culprit == first)
		{
			if (evolved_for < first &&
				evolve_if_needed(worker, &records[first].record, &result.failure))
			{
				evolved_for = first;
				suspects_end = 0;
				count = mailbox->count - first;
				continue;
			}
			classify_failure(&screen, first, &result.failure);
			report_failure(mailbox, &report, first, &result.failure);
			break;
		}
		else
		{
			suspects_end = culprit >= 0 ? culprit + 1 : first + count;
			count = culprit >= 0 ? culprit - first : count / 2;
		}
	}

	mailbox->found_undecodable =
		!report.failed && screen.found > 0 && screen.first_found < report.records;
	if (mailbox->found_undecodable)
		mailbox->failure = screen.first_failure;
	mailbox->report = report;
}
