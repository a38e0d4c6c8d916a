/*
 * main.c
 *		The worker: a member of a stream's pool, which runs batches.
 *
 * The consumer reserves a slot in shared memory and starts this process.  From then on the two hand
 * the slot's mailbox back and forth.  A batch goes through these files:
 *
 *		batch_buffer	reads the records from the segment that the consumer has filled
 *		batch			runs them, in several transactions if one record fails
 *		attempt			is one of those transactions, with its dead letters and its ledger row
 *		pipeline		takes the records through the stream's stages
 *		due				then fires the batch's timers, or makes its watermark call
 *
 * A worker serves one generation of one stream.  It exits when that is over, or when the consumer
 * closes its mailbox.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "dedup/upkeep.h"
#include "group/sink.h"
#include "output/outbox.h"
#include "runtime/background.h"
#include "runtime/crash.h"
#include "runtime/fence.h"
#include "runtime/user_code.h"
#include "runtime/wakeup.h"
#include "worker/batch.h"
#include "worker/due.h"
#include "worker/holds.h"
#include "worker/worker.h"

/* The waiter that looks first is the one that is aborted, and a batch can simply run again. */
#define DEADLOCK_TIMEOUT "10ms"

/* After this long without a batch, we report our statistics and give back freed memory. */
#define IDLE_DELAY_MS 1000

static Failure exit_error;

extern KS_EXPORT void kafkastream_worker_main(Datum unused);

/* Runs at exit.  Tells the consumer why we are leaving, and on which record. */
static void
leave_slot(int code, Datum argument)
{
	const Worker *worker = (const Worker *) DatumGetPointer(argument);
	Slot *slot = worker->slot;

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
	worker->task->pins--;
	task_unlock();
}

/* Exits if the consumer that reserved the slot has gone while this process was starting. */
static void
take_slot(Worker *worker, const WorkerArgument *argument)
{
	Slot *slot = worker->slot = slot_at(argument->slot);

	task_lock(LW_EXCLUSIVE);
	if (slot->ticket != argument->ticket || !slot->consumer ||
		!(worker->task = task_find(slot->task)) ||
		!fence_is_current(worker->task, slot->generation))
	{
		task_unlock();
		proc_exit(0);
	}
	slot->process = MyProc;
	worker->task->pins++;
	before_shmem_exit(leave_slot, PointerGetDatum(worker));
	task_unlock();

	crash_disown_quit(slot);
	background_save_exit_error(&exit_error);
}

void
worker_exit_if_evicted(const Worker *worker)
{
	if (!fence_is_current(worker->task, worker->slot->generation))
		proc_exit(0);
}

void
worker_begin(const Worker *worker)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	if (!fence_enter(worker->task, worker->slot->generation))
		proc_exit(0);
}

static void
load_stream(Worker *worker)
{
	worker_begin(worker);
	MemoryContextSwitchTo(TopMemoryContext);
	worker->stream = stream_by_id(worker->task->key.id);
	if (!worker->stream)
		proc_exit(0);
	worker->pipeline = pipeline_create(worker->stream);
	CommitTransactionCommand();

	background_adopt(worker->stream);
	background_set("deadlock_timeout", DEADLOCK_TIMEOUT);
	background_set("log_lock_waits", "off");
	outbox_work_for(worker->stream->id);
	sink_configure_session(worker->stream);
	user_code_init(worker->slot, worker->stream->timeout);
}

/* The consumer keeps using one segment until it needs another size. */
static char *
map_segment(dsm_handle handle)
{
	static dsm_segment *segment = NULL;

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
hand_back(Slot *slot, MailboxPhase phase)
{
	mailbox_hand_over(&slot->mailbox, phase, *(PGPROC *volatile *) &slot->consumer);
}

static void
do_upkeep(const Worker *worker)
{
	while (dedup_upkeep_is_due())
	{
		worker_begin(worker);
		background_set_locally("synchronous_commit", "off");
		dedup_upkeep_step();
		CommitTransactionCommand();
		MemoryContextSwitchTo(worker->batch_context);
	}
}

static const char *
describe_batch(const BatchRecord *records, int count, const DueBatch *due)
{
	if (count > 0)
		return psprintf("%d record(s) from topic %s, partition %d, offset %lld", count,
						text_to_cstring(records->record.topic), records->record.partition,
						(long long) records->record.offset);
	return due && due->is_call ? "watermark call" : "timers";
}

/* Runs the batch that is in the mailbox, and answers. */
static void
serve(Worker *worker)
{
	Mailbox *mailbox = &worker->slot->mailbox;
	char *buffer = map_segment(mailbox->segment);
	BatchRecord *records = batch_buffer_unpack(buffer, mailbox->count);
	DueBatch *due = mailbox->has_due ? (DueBatch *) (buffer + mailbox->due_at) : NULL;

	SetCurrentStatementStartTimestamp();
	pgstat_report_activity(STATE_RUNNING, psprintf("stream %s: %s", worker->stream->name,
												   describe_batch(records, mailbox->count, due)));
	if (mailbox->answers_at)
		batch_buffer_unpack_answers(buffer + mailbox->answers_at, records, mailbox->count);
	outbox_allow_delay(mailbox->output_delay);
	holds_begin_batch(mailbox->holds_version);
	batch_run(worker, records, batch_buffer_outcomes(buffer));
	if (due)
		due_run(worker, due);
	mailbox->filled_backlog = wakeup_take_full_backlog(&mailbox->full_backlog);
	hand_back(worker->slot, MAILBOX_ANSWERED);
	do_upkeep(worker);

	/* Autovacuum sees the writes only once they are reported. */
	pgstat_report_stat(false);
	pgstat_report_activity(STATE_IDLE, NULL);
	MemoryContextReset(worker->batch_context);
}

void
kafkastream_worker_main(Datum unused)
{
	Worker *worker = MemoryContextAllocZero(TopMemoryContext, sizeof(Worker));
	WorkerArgument argument;
	bool has_worked = false;

	background_handle_signals();
	memcpy(&argument, MyBgworkerEntry->bgw_extra, sizeof(argument));
	take_slot(worker, &argument);

	/* An eviction cancels us, and there would be nobody to catch that yet. */
	HOLD_CANCEL_INTERRUPTS();
	background_connect(worker->task->key.database, argument.owner);
	load_stream(worker);
	RESUME_CANCEL_INTERRUPTS();

	worker->batch_context =
		AllocSetContextCreate(TopMemoryContext, "kafkastream worker", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(worker->batch_context);
	pgstat_report_activity(STATE_IDLE, NULL);
	hand_back(worker->slot, MAILBOX_EMPTY);

	for (;;)
	{
		MailboxPhase phase;

		ResetLatch(MyLatch);
		background_check_interrupts();
		worker_exit_if_evicted(worker);

		phase = mailbox_phase(&worker->slot->mailbox);
		if (phase == MAILBOX_CLOSED)
			proc_exit(0);
		if (phase == MAILBOX_FULL)
		{
			serve(worker);
			has_worked = true;
		}
		else if (WaitLatch(MyLatch,
						   WL_LATCH_SET | WL_EXIT_ON_PM_DEATH | (has_worked ? WL_TIMEOUT : 0),
						   IDLE_DELAY_MS, PG_WAIT_EXTENSION) &
				 WL_TIMEOUT)
		{
			pgstat_report_stat(true);
			background_return_memory();
			has_worked = false;
		}
	}
}
