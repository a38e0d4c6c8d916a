/*
 * worker.c
 *		A member of a stream's pool, which runs batches.
 *
 * A batch runs as one transaction, behind the fence, which also appends its offsets to the ledger.
 * There is no subtransaction for each record.  After an error the worker commits the records before
 * the culprit, which it knows or finds by halving, and runs on from there.  It reports a failure
 * only for a record that failed with nothing before it in its transaction, since only then is the
 * failure surely that record's.  So what it has committed is always a prefix of the batch, and the
 * consumer takes back the rest.
 *
 * Bytes that cannot be decoded will never succeed, and often come by the thousand.  After an error
 * that may be of that kind, the worker decodes the rest of the batch without running it.  Under
 * 'dead_letter', the records that fail there become dead letters in the transaction that runs the
 * others.  Under the other policies the consumer hears that the failure is final.
 *
 * A worker serves one generation of one stream, and leaves when that is over.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "dedup/purge.h"
#include "dedup/segment.h"
#include "dedup/store.h"
#include "group/capture.h"
#include "output/outbox.h"
#include "runtime/background.h"
#include "runtime/crash.h"
#include "runtime/fence.h"
#include "runtime/user_code.h"
#include "runtime/wakeup.h"
#include "stream/dead_letter.h"
#include "stream/ledger.h"
#include "worker/batch_buffer.h"
#include "worker/holds.h"
#include "worker/pipeline.h"
#include "worker/screen.h"
#include "worker/worker.h"

/* A batch that was sized for a faster processor commits what it has after this long. */
#define OVERTIME (3 * (int64) GOVERNOR_BATCH_TIME)

/* For is_slowing_down(): so many stretches in a row must be that much slower. */
#define STRETCH_CALLS 24
#define SLOW_STRETCHES 3
#define SLOWER 1.05

/* So that in a deadlock it is mostly a batch that is aborted, and soon. */
#define DEADLOCK_TIMEOUT "10ms"

#define STATISTICS_DELAY_MS 1000

/* Screening stops when failed decoding has left this much memory behind. */
#define SCREEN_BYTES ((Size) 16 * 1024 * 1024)

#define PURGE_LEAST 4000
#define PURGE_MOST 16000
#define PURGE_INTERVAL SECONDS(10)

/* One transaction's part of a batch. */
typedef struct Attempt
{
	Progress progress; /* must be first */
	BatchRecord *records;
	int part; /* the index of the first, in the batch */
	int count;
	int done;
	Instant started_at;
	Instant call_started_at;
	int calls;
	int timed_calls; /* how many had been made when the clock was last read */
	Instant tick;
	int64 fastest_call;
	int64 time;
	Instant stretch_started_at;
	int slow_stretches; /* in a row */
	bool overtime;
} Attempt;

/* The search for undecodable records in a batch. */
typedef struct Screening
{
	BatchRecord *records;
	int next; /* those before it have been looked at */
	int end;
	Screen *screen;
	Instant started_at;

	int found;
	int first_found;
	Failure first_failure;
} Screening;

static Task *task;
static Slot *slot;
static Stream *stream;
static dsm_segment *segment;
static MemoryContext batch_context;
static Failure exit_error;
static int64 commit_time; /* a running mean */

extern KS_EXPORT void kafkastream_worker_main(Datum unused);

static void
leave_slot(int code, Datum unused)
{
	LWLockReleaseAll();
	task_lock(LW_EXCLUSIVE);
	if (mailbox_phase(&slot->mailbox) != MAILBOX_ANSWERED)
	{
		RecordAddress record = slot_record(slot);

		if (slot->on_record && exit_error.kind == FAILURE_NONE)
			failure_set(&exit_error, ERRCODE_ADMIN_SHUTDOWN, NULL,
						"a worker was terminated in the middle of a batch");
		if (slot->on_record)
			failure_name_record(&exit_error, record.topic, record.partition, record.offset);
		slot->mailbox.failure = exit_error;
	}
	slot->on_record = false;
	pg_write_barrier();
	slot->exited = true;
	slot->process = NULL;
	if (slot->consumer)
		SetLatch(&slot->consumer->procLatch);
	task->pins--;
	task_unlock();
}

static void
take_slot(const WorkerArgument *argument)
{
	slot = slot_at(argument->slot);

	task_lock(LW_EXCLUSIVE);
	if (slot->ticket != argument->ticket || !slot->consumer || !(task = task_find(slot->task)) ||
		!fence_is_current(task, slot->generation))
	{
		task_unlock();
		proc_exit(0);
	}
	slot->process = MyProc;
	task->pins++;
	before_shmem_exit(leave_slot, 0);
	task_unlock();

	crash_disown_quit(slot);
	background_save_exit_error(&exit_error);
}

static void
leave_if_evicted(void)
{
	if (!fence_is_current(task, slot->generation))
		proc_exit(0);
}

static void
begin_transaction(void)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	if (!fence_enter(task, slot->generation))
		proc_exit(0);
}

static void
load_stream(void)
{
	begin_transaction();
	MemoryContextSwitchTo(TopMemoryContext);
	stream = stream_by_id(task->key.id);
	if (!stream)
		proc_exit(0);
	CommitTransactionCommand();

	background_adopt(stream);
	outbox_work_for(stream->id);
	background_set("deadlock_timeout", DEADLOCK_TIMEOUT);
	background_set("log_lock_waits", "off");

	/* The member waits for the disk and the standbys, before it tells Kafka. */
	if (stream->group_id)
		background_set("synchronous_commit", "off");
	user_code_init(slot, stream->timeout);
}

static void
time_last_call(Attempt *attempt, Instant now)
{
	int calls = attempt->calls - attempt->timed_calls;

	if (calls > 0)
		attempt->fastest_call =
			Min(attempt->fastest_call, (now - attempt->call_started_at) / calls);
	attempt->timed_calls = attempt->calls;
	attempt->call_started_at = now;
}

/*
 * A row that is updated again and again in one transaction gets slower each time.  Once a call
 * costs more than the mean, with its share of a commit, it is cheaper to commit and go on afresh.
 */
static bool
is_slowing_down(Attempt *attempt, Instant now)
{
	double recent = (double) (now - attempt->stretch_started_at) / STRETCH_CALLS;
	double mean;

	if (attempt->calls % STRETCH_CALLS != 0)
		return false;
	attempt->stretch_started_at = now;

	/* The dedup entries of the rest would have to be made again. */
	if (attempt->calls == 0 || stream->dedup_by)
		return false;
	mean = (double) (now - attempt->started_at + commit_time) / attempt->calls;
	attempt->slow_stretches = recent > SLOWER * mean ? attempt->slow_stretches + 1 : 0;
	return attempt->slow_stretches >= SLOW_STRETCHES;
}

static bool
before_call(Progress *progress, const Record *record)
{
	Attempt *attempt = (Attempt *) progress;
	Instant tick = clock_coarse();
	Instant now;

	if (tick == attempt->tick && attempt->calls > 1 && attempt->calls % STRETCH_CALLS != 0)
	{
		attempt->calls++;
		user_code_set_record(record);
		return true;
	}
	attempt->tick = tick;
	now = clock_now();

	attempt->overtime = attempt->calls > 0 && now - attempt->started_at > OVERTIME;
	if (attempt->overtime || is_slowing_down(attempt, now))
		return false;
	time_last_call(attempt, now);
	attempt->calls++;
	user_code_set_record(record);
	user_code_start_timer(now);
	return true;
}

static void
after_calls(Progress *progress)
{
	time_last_call((Attempt *) progress, clock_now());
	user_code_stop_timer();
}

static bytea *
encode_offsets(const BatchRecord *records, int count, bool with_ordinals)
{
	bytea *bytes = palloc(VARHDRSZ + (size_t) count * OFFSETS_MAX_RANGE_BYTES);
	OffsetCodec codec = {.cursor = (uint8 *) VARDATA(bytes)};

	for (int i = 0; i < count;)
	{
		int32 ordinal = records[i].record.ordinal;
		OffsetRange range = {records[i].record.offset, records[i].record.offset};

		for (; i < count && records[i].record.ordinal == ordinal &&
			   records[i].record.offset == range.end;
			 i++)
			range.end++;
		offsets_write(&codec, with_ordinals ? ordinal : 0, range);
	}
	SET_VARSIZE(bytes, (char *) codec.cursor - (char *) bytes);
	return bytes;
}

static bool
is_set_aside(const BatchRecord *record)
{
	return record->reason || record->hold;
}

static void
find_holds(Attempt *attempt)
{
	HoldFinder finder = {.stream = stream};

	for (BatchRecord *each = attempt->records; each < attempt->records + attempt->count; each++)
	{
		if (each->held_hash == 0 || each->knows_hold)
			continue;
		attempt->progress.culprit = &each->record;
		user_code_set_record(&each->record);
		user_code_start_timer(clock_now());
		each->hold = each->starts_hold ? holds_start(&finder, &each->record, each->held_hash)
									   : holds_find(&finder, &each->record, each->held_hash);
		each->knows_hold = true;
	}
	if (attempt->progress.culprit)
		user_code_stop_timer();
	attempt->progress.culprit = NULL;
}

static void
write_dead_letters(const BatchRecord *records, int count)
{
	NewDeadLetter *letters = palloc(count * sizeof(NewDeadLetter));
	int found = 0;

	for (const BatchRecord *each = records; each < records + count; each++)
	{
		if (is_set_aside(each))
			letters[found++] = (NewDeadLetter){&each->record, each->reason, each->hold};
	}
	if (found > 0)
		dead_letter_insert(stream->id, letters, found);
}

static void
apply(Attempt *attempt)
{
	const Record **runnable = palloc(attempt->count * sizeof(Record *));
	LedgerEntry entry = {.batch = slot->mailbox.batch, .part = attempt->part};
	PipelineResult result = {0};
	int count = 0;

	for (int i = 0; i < attempt->count; i++)
	{
		if (!is_set_aside(&attempt->records[i]))
			runnable[count++] = &attempt->records[i].record;
	}
	outbox_begin_packing();
	if (count > 0)
		result = pipeline_run(stream, runnable, count, &attempt->progress);
	outbox_end_packing();
	attempt->done = result.done < count
						? (int) ((const BatchRecord *) runnable[result.done] - attempt->records)
						: attempt->count;

	if (count < attempt->count)
		write_dead_letters(attempt->records, attempt->done);

	entry.processed = result.done - result.duplicates;
	entry.duplicates = result.duplicates;
	entry.offsets = encode_offsets(attempt->records, attempt->done, true);
	for (int i = 0; i < attempt->done; i++)
		ledger_add_record(&entry, &attempt->records[i].record);
	ledger_append(slot->ledger, stream->id, &entry);
}

/* Returns whether it committed.  The commit is inside, since it can fail too. */
static bool
run_attempt(Attempt *attempt, Failure *failure)
{
	volatile bool committed = false;

	PG_TRY();
	{
		begin_transaction();
		PushActiveSnapshot(GetTransactionSnapshot());
		attempt->started_at = clock_now();
		if (slot->mailbox.holds_version != 0)
			find_holds(attempt);
		user_code_set_record(&attempt->records[attempt->count - 1].record);
		attempt->progress.preparing = true;
		capture_begin(stream, attempt->records->record.partition, false);
		attempt->progress.preparing = false;
		apply(attempt);

		/* The commit would fire these too, but with no timeout. */
		user_code_start_timer(clock_now());
		AfterTriggerFireDeferred();
		if (stream->group_id)
			capture_end(stream, encode_offsets(attempt->records, attempt->done, false));
		user_code_stop_timer();
		attempt->time = clock_now() - attempt->started_at;
		PopActiveSnapshot();
		leave_if_evicted();
		CommitTransactionCommand();
		committed = true;
		commit_time += (clock_now() - attempt->started_at - attempt->time - commit_time) / 4;
		user_code_end();
	}
	PG_CATCH();
	{
		user_code_recover(failure, "the processor");
	}
	PG_END_TRY();

	MemoryContextSwitchTo(batch_context);
	leave_if_evicted();
	return committed;
}

static void
decode_records(void *argument)
{
	Screening *screening = argument;

	while (screening->next < screening->end)
	{
		const BatchRecord *record = &screening->records[screening->next++];
		Instant now;

		if (is_set_aside(record))
			continue;
		CHECK_FOR_INTERRUPTS();
		now = clock_now();
		if (now - screening->started_at > OVERTIME)
			screening->end = screening->next;
		user_code_set_record(&record->record);
		user_code_start_timer(now);
		screen_decode(screening->screen, &record->record);
	}
}

static void
note_undecodable(Screening *screening, const Failure *failure)
{
	BatchRecord *found = &screening->records[screening->next - 1];
	DeadLetterReason *reason;

	if (screening->found++ == 0)
	{
		screening->first_found = screening->next - 1;
		screening->first_failure = *failure;
		screening->first_failure.attempts = 1;
		failure_name_record(&screening->first_failure, text_to_cstring(found->record.topic),
							found->record.partition, found->record.offset);
	}
	if (stream->on_error != ON_ERROR_DEAD_LETTER)
		return;
	reason = MemoryContextAlloc(batch_context, sizeof(DeadLetterReason));
	*reason = (DeadLetterReason){failure->sqlstate, 1,
								 MemoryContextStrdup(batch_context, failure->message)};
	found->reason = reason;
}

/*
 * Looks for undecodable records from `first` up to `end`, and returns whether it found any.  Any
 * other error just ends the search, since the record will raise it again when it runs.
 */
static bool
screen_records(Screening *screening, int first, int end)
{
	int found_before = screening->found;
	Failure failure;

	screening->next = first;
	screening->end = end;
	screening->started_at = clock_now();
	PG_TRY();
	{
		begin_transaction();
		PushActiveSnapshot(GetTransactionSnapshot());
		user_code_start_timer(screening->started_at);
		capture_begin(stream, screening->records[first].record.partition, false);
		screening->screen = screen_open(stream);
		while (!screen_try(decode_records, screening, &failure))
		{
			if (!screen_was_duplicate(screening->screen))
				note_undecodable(screening, &failure);
			if (MemoryContextMemAllocated(TopTransactionContext, true) > SCREEN_BYTES)
				break;
		}
		user_code_stop_timer();
		user_code_end();
		AbortCurrentTransaction();
	}
	PG_CATCH();
	{
		user_code_recover(&failure, "decoding");
	}
	PG_END_TRY();

	MemoryContextSwitchTo(batch_context);
	leave_if_evicted();
	return screening->found > found_before;
}

static bool
may_be_undecodable(const Failure *failure)
{
	return (failure->kind == FAILURE_RECORD || failure->kind == FAILURE_FINAL) &&
		   decoder_may_raise(failure->sqlstate);
}

/* Settles the kind of failure for the record at `index`, which had nothing before it. */
static void
judge_failure(Screening *screening, int index, Failure *failure)
{
	const BatchRecord *record = &screening->records[index];

	if (failure->kind == FAILURE_CONTENTION)
		return;

	/* The record did not run, so what failed is the work on its dead letter or its hold. */
	if (is_set_aside(record) || (record->held_hash != 0 && !record->knows_hold))
		failure->kind = FAILURE_ENVIRONMENT;
	else if (stream->on_error != ON_ERROR_DEAD_LETTER && may_be_undecodable(failure) &&
			 screen_records(screening, index, index + 1))
		failure->kind = FAILURE_FINAL;
}

static void
add_to_report(BatchReport *report, const Attempt *attempt)
{
	/* With one call or none, the batch's mean is all that we know of a record. */
	int64 fastest = attempt->calls > 1 ? attempt->fastest_call : attempt->time / attempt->done;

	if (report->records == 0 || fastest < report->fastest_call)
		report->fastest_call = fastest;
	report->records += attempt->done;
	report->time += attempt->time;
}

static void
run_batch(Mailbox *mailbox, BatchRecord *records)
{
	BatchReport report = {0};
	Screening screening = {.records = records};
	Failure failure;
	int suspects_end = 0; /* a record below this has failed, but not yet with nothing before it */
	int count = mailbox->count;

	while (report.records < mailbox->count)
	{
		Attempt attempt = {.progress = {.before_call = before_call, .after_calls = after_calls},
						   .records = records + report.records,
						   .part = report.records,
						   .count = count,
						   .fastest_call = PG_INT64_MAX};
		const BatchRecord *culprit;

		if (run_attempt(&attempt, &failure))
		{
			add_to_report(&report, &attempt);
			if (attempt.overtime || report.time > OVERTIME)
				break;
			count = suspects_end > report.records ? (suspects_end - report.records + 1) / 2
												  : mailbox->count - report.records;
			continue;
		}

		culprit = (const BatchRecord *) attempt.progress.culprit;
		if (attempt.progress.preparing && failure.kind != FAILURE_CONTENTION)
		{
			failure.kind = FAILURE_ENVIRONMENT;
			culprit = attempt.records;
		}
		report.collided |= failure.kind == FAILURE_CONTENTION;
		if (stream->on_error == ON_ERROR_DEAD_LETTER && may_be_undecodable(&failure) &&
			(culprit ? culprit - records : report.records) >= screening.next &&
			screen_records(&screening, report.records, mailbox->count))
		{
			count = screening.next - report.records;
			continue;
		}
		if (attempt.count == 1 || culprit == attempt.records)
		{
			judge_failure(&screening, report.records, &failure);
			report.failed = true;
			mailbox->failure = failure;
			break;
		}
		count = culprit ? (int) (culprit - attempt.records) : attempt.count / 2;
		suspects_end = report.records + (culprit ? count + 1 : attempt.count);
	}
	mailbox->found_undecodable =
		!report.failed && screening.found > 0 && screening.first_found < report.records;
	if (mailbox->found_undecodable)
		mailbox->failure = screening.first_failure;
	mailbox->report = report;
	mailbox->full_publisher = wakeup_take_full_publisher();
}

static const char *
attach_records(dsm_handle handle)
{
	if (segment && dsm_segment_handle(segment) != handle)
	{
		dsm_detach(segment);
		segment = NULL;
	}
	if (!segment)
	{
		/* It is gone only if the consumer is. */
		segment = dsm_attach(handle);
		if (!segment)
			proc_exit(0);
		dsm_pin_mapping(segment);
	}
	return dsm_segment_address(segment);
}

static void
hand_back(MailboxPhase phase)
{
	mailbox_hand_over(&slot->mailbox, phase, *(PGPROC *volatile *) &slot->consumer);
}

/* Deletes up to twice as many expired dedup entries as this worker may have added. */
static void
help_to_purge(int32 partition, int records)
{
	static TimestampTz first_left = DT_NOBEGIN;
	static TimestampTz purged_at = 0;
	static int credit = 0;
	TimestampTz now = GetCurrentTimestamp();

	credit = Min(credit + 2 * records, PURGE_MOST);
	if (credit < PURGE_LEAST || (now < first_left && now - purged_at < PURGE_INTERVAL))
		return;

	begin_transaction();
	background_set_locally("synchronous_commit", "off");
	if (stream->group_id)
		(void) dedup_purge_expired(dedup_store_of_partition(stream, partition), DT_NOBEGIN, now,
								   credit);
	else
		first_left = dedup_purge_expired(dedup_store_of(stream->id), Min(first_left, purged_at),
										 now, credit);
	CommitTransactionCommand();
	MemoryContextSwitchTo(batch_context);
	purged_at = now;
	credit = 0;
}

/* Takes one step for each dedup table in which the batch found a full shelf. */
static void
help_to_close_segments(void)
{
	for (int part; (part = dedup_segment_take_due_shard()) >= 0;)
	{
		begin_transaction();
		background_set_locally("synchronous_commit", "off");
		(void) dedup_segment_close_step(part);
		CommitTransactionCommand();
		MemoryContextSwitchTo(batch_context);
	}
}

static void
serve(Mailbox *mailbox)
{
	int count = mailbox->count;
	BatchRecord *records = batch_buffer_unpack(attach_records(mailbox->segment), count);

	SetCurrentStatementStartTimestamp();
	pgstat_report_activity(
		STATE_RUNNING,
		psprintf("stream %s: %d record(s) from topic %s, partition %d, offset %lld", stream->name,
				 mailbox->count, text_to_cstring(records->record.topic), records->record.partition,
				 (long long) records->record.offset));
	wakeup_set_patience(mailbox->output_patience);
	holds_begin_batch(mailbox->holds_version);
	run_batch(mailbox, records);
	hand_back(MAILBOX_ANSWERED);
	if (stream->dedup_by)
		help_to_purge(records->record.partition, count);
	help_to_close_segments();

	/* Autovacuum sees the writes only once they are reported. */
	pgstat_report_stat(false);
	pgstat_report_activity(STATE_IDLE, NULL);
	MemoryContextReset(batch_context);
}

void
kafkastream_worker_main(Datum unused)
{
	WorkerArgument argument;
	bool has_statistics = false;

	background_handle_signals();
	memcpy(&argument, MyBgworkerEntry->bgw_extra, sizeof(argument));
	take_slot(&argument);

	/* An eviction cancels us, and there would be nobody to catch that yet. */
	HOLD_CANCEL_INTERRUPTS();
	background_connect(task->key.database, argument.owner);
	load_stream();
	RESUME_CANCEL_INTERRUPTS();

	batch_context =
		AllocSetContextCreate(TopMemoryContext, "kafkastream worker", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(batch_context);
	pgstat_report_activity(STATE_IDLE, NULL);
	hand_back(MAILBOX_EMPTY);

	for (;;)
	{
		MailboxPhase phase;

		ResetLatch(MyLatch);
		background_check_interrupts();
		leave_if_evicted();

		phase = mailbox_phase(&slot->mailbox);
		if (phase == MAILBOX_CLOSED)
			proc_exit(0);
		if (phase == MAILBOX_FULL)
		{
			serve(&slot->mailbox);
			has_statistics = true;
		}
		else if (WaitLatch(MyLatch,
						   WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | (has_statistics ? WL_TIMEOUT : 0),
						   STATISTICS_DELAY_MS, PG_WAIT_EXTENSION) &
				 WL_TIMEOUT)
		{
			pgstat_report_stat(true);
			background_return_memory();
			has_statistics = false;
		}
	}
}
