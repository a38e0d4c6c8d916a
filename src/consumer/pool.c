/*
 * pool.c
 *		The consumer's workers: sends them batches, collects their answers, starts and retires them.
 *
 * Any key can go to any worker, so the pool resizes freely.  It doubles while there is work that no
 * worker is free for.  Batches go to the oldest idle worker, so that those not needed stay idle and
 * can be let go.  One is kept, so that a quiet stream answers quickly.
 */
#include "postgres.h"

#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/freepage.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "consumer/cores.h"
#include "consumer/intake.h"
#include "consumer/lock_waits.h"
#include "consumer/partitions.h"
#include "consumer/pool.h"
#include "consumer/report.h"
#include "consumer/retry.h"
#include "runtime/background.h"
#include "runtime/capacity.h"
#include "runtime/wakeup.h"
#include "worker/batch_buffer.h"
#include "worker/worker.h"

/* Starting a worker takes about this long, so a shorter wait is not worth one. */
#define GROWTH_DELAY MILLISECONDS(3)
#define IDLE_TIME SECONDS(10)
#define CHECK_INTERVAL MILLISECONDS(100)
#define OUTBOX_INTERVAL MILLISECONDS(20)

/* The claim to more slots outlasts the backlog by this, so that shares do not flutter. */
#define DEMAND_TIME SECONDS(1)

/* The output of a stream that is behind may wait for more, since Kafka transactions are costly. */
#define MOST_OUTPUT_PATIENCE MILLISECONDS(500)

#define SMALLEST_SEGMENT ((size_t) 16 * 1024)
#define LARGEST_BATCH ((size_t) 4 * 1024 * 1024)

typedef struct Worker
{
	Slot *slot;
	BackgroundWorkerHandle *handle;
	PGPROC *process; /* NULL until it is ready */
	dsm_segment *segment;
	Batch batch; /* empty while it is idle */
	Instant busy_since;
	Instant idle_since;
} Worker;

static List *workers = NIL;
static int starting;
static int busy;
static int allowed = 1;
static int64 last_batch;
static int64 committed;
static size_t charged_bytes;

static Instant backlog_since; /* work has waited for a worker since then, or 0 */
static Instant backlog_seen_at;
static Instant start_at;
static int failed_starts;
static bool short_of_slots;
static bool rate_limited;
static int32 full_publisher;
static bool waits_for_locks;

static size_t
segment_size(const Worker *worker)
{
	return worker->segment ? dsm_segment_map_length(worker->segment) : 0;
}

/* A single huge record is allowed beyond the bound, and must not starve the other batches. */
static size_t
charge_for(const Worker *worker)
{
	return Min(segment_size(worker), LARGEST_BATCH);
}

static void
drop_segment(Worker *worker)
{
	charged_bytes -= charge_for(worker);
	if (worker->segment)
		dsm_detach(worker->segment);
	worker->segment = NULL;
}

static void
remove_worker(Worker *worker)
{
	task_lock(LW_EXCLUSIVE);
	worker->slot->consumer = NULL;
	task_unlock();

	starting -= worker->process == NULL;
	drop_segment(worker);
	pfree(worker->handle);
	pfree(worker);
}

static void
finish_batch(Worker *worker)
{
	Mailbox *mailbox = &worker->slot->mailbox;
	const BatchReport *report = &mailbox->report;
	const WorkItem *first = worker->batch.first;
	bool only_set_aside = first->alone && retry_set_aside_for(first);
	Instant retry_at = 0;

	if (report->records > 0)
	{
		retry_of_commit(first, report->records);
		partitions_note_batch(mailbox->batch);
		committed += report->records;
		background_made_progress();
	}
	if (mailbox->full_publisher != 0)
		full_publisher = mailbox->full_publisher;
	if (mailbox->found_undecodable)
		retry_report_set_aside(&mailbox->failure);
	if (report->failed)
	{
		WorkItem *record = worker->batch.first;

		for (int i = 0; i < report->records; i++)
			record = record->next;
		retry_at = retry_of_failure(record, &mailbox->failure, true);
	}

	scheduler_finish(consumer.scheduler, &worker->batch, report->records, retry_at);
	busy--;

	/* Writing one dead letter says nothing of how fast the processor is. */
	if (!only_set_aside)
		governor_batch_ended(&consumer.governor, report, busy, consumer.now);
	worker->idle_since = consumer.now;
	mailbox_hand_over(mailbox, MAILBOX_EMPTY, NULL);
}

static void
mourn(Worker *worker)
{
	Failure *failure = &worker->slot->mailbox.failure;
	bool has_reason = worker->slot->exited && failure->kind != FAILURE_NONE;

	/* Only the ledger knows what became of its batch. */
	if (worker->batch.count > 0)
		background_retry(has_reason ? failure : NULL);

	if (!worker->process)
	{
		start_at = consumer.now + clock_backoff(CHECK_INTERVAL, ++failed_starts, SECONDS(5));
		if (has_reason)
			report_failure(failure, "could not start a worker");
	}
}

static void
welcome(Worker *worker)
{
	/* It may have exited since. */
	worker->process = worker->slot->process;
	if (!worker->process)
		return;
	starting--;
	failed_starts = 0;
	worker->idle_since = consumer.now;
}

void
pool_collect(void)
{
	ListCell *cell;

	foreach (cell, workers)
	{
		Worker *worker = lfirst(cell);
		bool exited = worker->slot->exited;
		MailboxPhase phase;
		pid_t pid;

		pg_read_barrier();
		phase = mailbox_phase(&worker->slot->mailbox);
		if (phase == MAILBOX_ANSWERED)
			finish_batch(worker);
		else if (phase == MAILBOX_STARTING)
			exited |= GetBackgroundWorkerPid(worker->handle, &pid) == BGWH_STOPPED;
		else if (!worker->process)
			welcome(worker);

		if (exited)
		{
			mourn(worker);
			remove_worker(worker);
			workers = foreach_delete_current(workers, cell);
		}
	}
}

/* An equal share, unless the others still hold what they were given while fewer ran. */
static size_t
batch_bytes(const Worker *worker)
{
	size_t all = consumer_transit_bytes();
	size_t left = all - Min(all, charged_bytes - charge_for(worker));
	size_t share = Min(all / governor_width(&consumer.governor), LARGEST_BATCH);

	/* Segments in min_dynamic_shared_memory are rounded up to pages, and must still fit. */
	return Max(TYPEALIGN_DOWN(FPM_PAGE_SIZE, Min(share, left)), SMALLEST_SEGMENT);
}

/* A segment grows as batches do, and shrinks again after a record that was larger than a batch. */
static bool
replace_segment(Worker *worker, size_t needed)
{
	size_t size = segment_size(worker);
	size_t most = batch_bytes(worker);

	if (needed <= size && (size <= most || needed > Max(most, size / 2)))
		return false;
	drop_segment(worker);
	worker->segment = dsm_create(Max(Max(needed, Min(2 * needed, most)), SMALLEST_SEGMENT), 0);
	dsm_pin_mapping(worker->segment);
	charged_bytes += charge_for(worker);
	return true;
}

static size_t
pack_batch(const Worker *worker)
{
	return batch_buffer_pack(&worker->batch, partitions_topics(), retry_set_aside_for,
							 worker->segment ? dsm_segment_address(worker->segment) : NULL,
							 segment_size(worker));
}

static void
send_batch(Worker *worker)
{
	Mailbox *mailbox = &worker->slot->mailbox;

	if (replace_segment(worker, pack_batch(worker)))
		(void) pack_batch(worker);

	/* Starting from the time keeps clear of the index entries of folded rows. */
	mailbox->sent_at = GetCurrentTimestamp();
	mailbox->batch = last_batch = Max(last_batch + 1, mailbox->sent_at);
	mailbox->segment = dsm_segment_handle(worker->segment);
	mailbox->count = worker->batch.count;
	mailbox->output_patience = Min(intake_time_behind() / 2, MOST_OUTPUT_PATIENCE);
	mailbox->holds_version = retry_holds_version();
	mailbox_hand_over(mailbox, MAILBOX_FULL, worker->process);

	busy++;
	worker->busy_since = consumer.now;
	governor_batch_started(&consumer.governor, worker->batch.count);
	retry_batch_started();
}

static bool
is_idle(const Worker *worker)
{
	return worker->process && worker->batch.count == 0;
}

static bool
waits_for_outbox(void)
{
	static Instant look_at = 0;

	if (full_publisher != 0 && consumer.now >= look_at)
	{
		look_at = consumer.now + OUTBOX_INTERVAL;
		if (!wakeup_outbox_is_full(full_publisher))
			full_publisher = 0;
	}
	if (full_publisher != 0)
		consumer_wake_by(look_at);
	return full_publisher != 0 || consumer.task->refused_by != 0;
}

/* 0 if no batch may start now. */
static int
next_batch_size(void)
{
	const SchedulerLoad *load = scheduler_load(consumer.scheduler);
	int limit = retry_batch_limit();
	int size;

	if (intake_is_gathering())
		return 0;

	/* With one worker this never parks a record, so that they run in the order that they came. */
	if (limit == 0 || busy >= governor_width(&consumer.governor) || waits_for_outbox())
		return 0;
	if (!scheduler_has_work(consumer.scheduler, consumer.now))
	{
		consumer_wake_by(scheduler_next_retry(consumer.scheduler));
		return 0;
	}

	size = governor_batch_size(&consumer.governor, load->ready + load->parked, consumer.now);
	rate_limited = size == 0;
	if (rate_limited)
		consumer_wake_by(governor_next_batch_at(&consumer.governor));
	return Min(size, limit);
}

void
pool_dispatch(void)
{
	ListCell *cell;

	/* Those beyond the allowance are left idle, for pool_tend() to retire. */
	foreach (cell, workers)
	{
		Worker *worker = lfirst(cell);
		int size;

		if (!is_idle(worker))
			continue;
		if (busy >= Max(allowed, 1) || (size = next_batch_size()) == 0)
			return;
		(void) scheduler_take(consumer.scheduler, consumer.now, size, batch_bytes(worker),
							  &worker->batch);
		send_batch(worker);
	}
}

static bool
start_worker(void)
{
	MemoryContext before = MemoryContextSwitchTo(TopMemoryContext);
	WorkerArgument argument = {.owner = consumer.stream->owner};
	BackgroundWorkerHandle *handle = NULL;
	Slot *slot;

	task_lock(LW_EXCLUSIVE);
	slot = slot_reserve(consumer.task->key);
	if (slot)
	{
		slot->is_worker = true;
		slot->generation = consumer.generation;
		slot->ledger = consumer.ledger;
		argument.slot = slot_index(slot);
		argument.ticket = slot->ticket;
		handle = background_start("worker", &argument, sizeof(argument));
		slot->consumer = handle ? MyProc : NULL;
	}
	task_unlock();

	if (handle)
	{
		Worker *worker = palloc0(sizeof(Worker));

		worker->slot = slot;
		worker->handle = handle;
		workers = lappend(workers, worker);
		starting++;
	}
	MemoryContextSwitchTo(before);
	return handle != NULL;
}

static void
ask_for_slots(void)
{
	int count = list_length(workers);
	bool has_demand = backlog_seen_at != 0 && consumer.now - backlog_seen_at < DEMAND_TIME;
	int width = governor_width(&consumer.governor);
	int wanted = has_demand ? Max(count, Min(2 * count, width)) : count;

	/* The surplus would keep its segments, and so make the others' batches small. */
	if (governor_lacks_cores(&consumer.governor))
		wanted = Min(wanted, 2 * width);

	task_lock(LW_EXCLUSIVE);
	consumer.task->wanted_workers = wanted;
	allowed = capacity_allowance(consumer.task);
	task_unlock();
	short_of_slots = allowed < wanted;
}

static void
grow(void)
{
	const SchedulerLoad *load = scheduler_load(consumer.scheduler);
	int64 most = Max(list_length(workers) + load->ready + load->parked, 1);

	if (starting > 0 || !consumer_is_due(start_at))
		return;

	ask_for_slots();
	if (list_length(workers) >= allowed)
		start_at = consumer.now + CHECK_INTERVAL;
	while (list_length(workers) < Min(allowed, most))
	{
		if (!start_worker())
		{
			short_of_slots = true;
			start_at = consumer.now + CHECK_INTERVAL;
			break;
		}
	}
	consumer_wake_by(Max(start_at, consumer.now + CHECK_INTERVAL));
}

static void
shrink(void)
{
	for (int i = list_length(workers) - 1; i >= 0 && list_length(workers) > 1; i--)
	{
		Worker *worker = list_nth(workers, i);

		if (is_idle(worker) &&
			(list_length(workers) > allowed || consumer.now - worker->idle_since > IDLE_TIME))
		{
			mailbox_hand_over(&worker->slot->mailbox, MAILBOX_CLOSED, worker->process);
			remove_worker(worker);
			workers = list_delete_nth_cell(workers, i);
		}
	}
}

/* There are `busy` of them, the oldest first. */
static Slot **
busy_slots(void)
{
	Slot **slots = palloc(busy * sizeof(Slot *));
	ListCell *cell;
	int count = 0;

	foreach (cell, workers)
	{
		if (((Worker *) lfirst(cell))->batch.count > 0)
			slots[count++] = ((Worker *) lfirst(cell))->slot;
	}
	return slots;
}

static void
watch_cores(void)
{
	static int watched = 0;
	static Instant until = 0;
	static int64 time = 0;

	if (watched > 0 && !consumer_is_due(until))
		return;
	if (watched > 0)
	{
		governor_watched(&consumer.governor, watched, cores_runnable(), time);
		consumer_wake_by(consumer.now);
		watched = 0;
	}
	else if (starting == 0 && (time = governor_watch_time(&consumer.governor, busy)) > 0)
	{
		cores_watch(busy_slots(), busy);
		watched = busy;
		until = consumer.now + time;
		consumer_wake_by(until);
	}
}

static void
sample_locks(void)
{
	static Instant sample_at = 0;
	LockWaits waits;

	if (busy == 0 || !consumer_is_due(sample_at))
		return;
	sample_at = consumer.now + GOVERNOR_SAMPLE_INTERVAL;
	consumer_wake_by(sample_at);

	waits = lock_waits_sample(busy_slots(), busy);
	waits_for_locks = 2 * waits.waiting >= busy;
	governor_sample(&consumer.governor, busy, waits.on_each_other ? waits.waiting : 0,
					consumer.now);
}

void
pool_tend(void)
{
	static Instant check_at = 0;

	if (retry_is_stopping())
		return;

	if (busy < list_length(workers) - starting || next_batch_size() == 0)
		backlog_since = 0;
	else
	{
		backlog_seen_at = consumer.now;
		if (backlog_since == 0)
			backlog_since = consumer.now;
	}

	if (workers == NIL || (backlog_since != 0 && consumer_is_due(backlog_since + GROWTH_DELAY)))
		grow();
	else if (consumer.now >= check_at && starting == 0)
	{
		int before = allowed;

		check_at = consumer.now + CHECK_INTERVAL;
		ask_for_slots();
		if (allowed > before)
			consumer_wake_by(consumer.now);
	}
	if (list_length(workers) > allowed || consumer.now + CHECK_INTERVAL == check_at)
		shrink();
	sample_locks();
	watch_cores();
}

int
pool_busy(void)
{
	return busy;
}

static int
first_blocker_of(int pid)
{
	ArrayType *pids = DatumGetArrayTypeP(DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(pid)));

	return ArrayGetNItems(ARR_NDIM(pids), ARR_DIMS(pids)) > 0 ? *(int32 *) ARR_DATA_PTR(pids) : 0;
}

bool
pool_longest_batch(LongestBatch *batch)
{
	const Worker *longest = NULL;
	const Position *position;
	ListCell *cell;
	uint32 event;

	foreach (cell, workers)
	{
		const Worker *worker = lfirst(cell);

		if (worker->batch.count > 0 && (!longest || worker->busy_since < longest->busy_since))
			longest = worker;
	}
	if (!longest)
		return false;

	position = &partitions_at(longest->batch.first->partition)->position;
	event = *(volatile uint32 *) &longest->process->wait_event_info;
	*batch = (LongestBatch){
		.pid = longest->process->pid,
		.since = longest->busy_since,
		.record = {.partition = position->partition, .offset = longest->batch.first->offset},
		.wait_event_type = pgstat_get_wait_event_type(event),
		.wait_event = pgstat_get_wait_event(event)};
	strlcpy(batch->record.topic, position->topic, sizeof(batch->record.topic));
	if ((event & 0xFF000000U) == PG_WAIT_LOCK)
		batch->blocking_pid = first_blocker_of(batch->pid);
	return true;
}

static Bottleneck
find_bottleneck(void)
{
	const SchedulerLoad *load = scheduler_load(consumer.scheduler);

	if (busy > 0 && waits_for_locks)
		return BOTTLENECK_CONTENTION;
	if (load->ready + load->parked == 0)
		return retry_has_trouble() ? BOTTLENECK_RETRIES : BOTTLENECK_INPUT;
	if (retry_has_trouble() && busy == 0)
		return BOTTLENECK_RETRIES;
	if (full_publisher != 0 || consumer.task->refused_by != 0)
		return BOTTLENECK_OUTBOX;
	if (rate_limited)
		return BOTTLENECK_RATE_LIMIT;
	if (governor_is_throttling(&consumer.governor))
		return BOTTLENECK_CONTENTION;
	if (governor_lacks_cores(&consumer.governor) && busy >= governor_width(&consumer.governor))
		return BOTTLENECK_CPU;
	if (busy >= governor_width(&consumer.governor) || backlog_since != 0)
		return short_of_slots ? BOTTLENECK_SLOTS : BOTTLENECK_WORKERS;
	return consumer.stream->ordering == ORDERING_PARTITION ? BOTTLENECK_PARTITION_ORDER
														   : BOTTLENECK_HOT_KEY;
}

PoolState
pool_state(void)
{
	return (PoolState){.workers = list_length(workers) - starting,
					   .busy = busy,
					   .committed = committed,
					   .bottleneck = find_bottleneck(),
					   .cannot_start = list_length(workers) == starting && failed_starts > 0};
}
