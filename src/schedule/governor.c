/*
 * governor.c
 *		Decides how large a batch is and how many run at once.
 *
 * Batch size.  A batch gets about 100 ms of work, and no more than a fair share of the records that
 * wait.  We never wait for more records to arrive.  Batches start at one record, grow fourfold as
 * the processor proves fast, and shrink after a failure.
 *
 * Some of a batch's time can be a fixed cost, such as one call to a remote service, which a smaller
 * batch would not save.  So we size by the time that each further record adds.  If one record takes
 * 200 ms and eleven take 210 ms, a record adds 1 ms and the rest is fixed.  The records may then
 * add as much as the fixed cost, which gives batches of about 200.  Batches of one record cannot
 * tell the two costs apart, so after 32 of them in a row we send a pair.
 *
 * Contention.  Batches that touch shared rows wait for each other or deadlock, and more workers
 * then make a stream slower.  How we back off depends on the processor:
 *
 *		- A fast processor, under 1 ms a record, spends most of its time holding the lock.  We halve
 *		  the number of batches that run at once.
 *		- A slow processor does most of its work before it needs the lock, but a batch holds the
 * lock from its first record until it commits.  We reduce batches to one record.
 *
 * Later we probe: we raise the limit again and watch for contention.  A probe that fails is undone,
 * and doubles the time until the next, from one second up to a minute.
 *
 * Cores.  Workers that only queue for a core cost memory and time to start, and make all batches
 * smaller.  We therefore limit a fast processor to about two runnable workers per core.  Workers
 * that wait for I/O or a remote service are not runnable, so they do not count.  A slow processor
 * most likely waits for something, and gets all its workers at once.  But queueing for a core makes
 * any processor look slow, so a slow processor gets the same limit once it proves to be CPU-bound.
 */
#include "schedule/governor.h"

/* Splitting less work than this among workers costs more in commits than it gains. */
#define SMALLEST_SHARE_TIME 1000

/* A processor that takes this long for a record is slow, and can afford a commit for each. */
#define SLOW_RECORD_TIME 1000

/* However large the fixed cost is, the records add no more than this to a batch. */
#define MOST_ADDED_TIME 1000000

#define SINGLES_BEFORE_PAIR 32

/* Lock waits are judged over a window.  A probe must last PROBE_TIME to succeed. */
#define WINDOW_TIME 100000
#define PROBE_TIME 300000
#define FIRST_PROBE_INTERVAL 1000000
#define LAST_PROBE_INTERVAL 60000000

#define RUNNABLE_PER_CORE 2

/* A processor is CPU-bound if this share of its busy workers is runnable. */
#define CPU_BOUND_SHARE 0.75

/*
 * We measure use of the cores briefly at first.  Once they have been full, we measure for long
 * enough to span a WAL flush.
 */
#define FIRST_WATCH_TIME 20000
#define LATER_WATCH_TIME 500000

/*
 * The rate limit is a token bucket.  A batch waits for up to 10 ms worth of tokens, and an idle
 * stream can save 100 ms worth.
 */
#define RATE_STEP_SECONDS 0.01
#define RATE_BURST_SECONDS 0.1

static double
larger(double a, double b)
{
	return a > b ? a : b;
}

static double
smaller(double a, double b)
{
	return a < b ? a : b;
}

/* Starts counting lock waits and collisions afresh. */
static void
open_window(Governor *governor, int64_t now)
{
	governor->window_start = now;
	governor->busy_samples = 0;
	governor->waiting_samples = 0;
	governor->batches = 0;
	governor->collisions = 0;
}

void
governor_init(Governor *governor, int workers, int batch_size, double rate_limit, int64_t now)
{
	*governor = (Governor){
		.active = workers,
		.max_workers = workers,
		.max_batch = batch_size,
		.rate_limit = rate_limit,
		.singles = SINGLES_BEFORE_PAIR,
		.ramp = 1,
		.batch_cap = batch_size,
		.tokens = 1,
		.tokens_at = now,
		.probe_interval = FIRST_PROBE_INTERVAL,
		.least_core_limit = workers,
		.core_limit = workers,
		.watch_time = FIRST_WATCH_TIME,
	};
	open_window(governor, now);
}

static bool
is_slow(const Governor *governor)
{
	return governor->unloaded_time >= SLOW_RECORD_TIME;
}

int
governor_width(const Governor *governor)
{
	if (is_slow(governor) && !governor->is_cpu_bound)
		return governor->active;
	return (int) smaller(governor->active, governor->core_limit);
}

void
governor_set_cores(Governor *governor, int cores)
{
	if (cores > 0 && RUNNABLE_PER_CORE * cores < governor->max_workers)
		governor->core_limit = governor->least_core_limit = RUNNABLE_PER_CORE * cores;
}

int64_t
governor_watch_time(const Governor *governor, int busy)
{
	if (governor->least_core_limit >= governor->active || busy < governor->least_core_limit)
		return 0;
	return is_slow(governor) ? LATER_WATCH_TIME : governor->watch_time;
}

void
governor_watched(Governor *governor, int busy, double runnable, int64_t time)
{
	/* `fitting` workers would keep two per core runnable.  Grow to at most twice the busy ones. */
	double most = smaller(larger(governor->core_limit, 2 * busy), governor->max_workers);
	double fitting = (double) busy * governor->least_core_limit / larger(runnable, 0.01);

	governor->cores_are_full = fitting < most;
	governor->core_limit = (int) larger(governor->least_core_limit, smaller(fitting, most));
	if (governor->cores_are_full)
		governor->watch_time = LATER_WATCH_TIME;

	/* Trust only a long measurement: any worker is CPU-bound while it first fills its caches. */
	if (time >= LATER_WATCH_TIME && runnable >= CPU_BOUND_SHARE * busy)
		governor->is_cpu_bound = true;
	if (governor->core_limit == governor->max_workers)
		governor->is_cpu_bound = false;
}

bool
governor_lacks_cores(const Governor *governor)
{
	return governor->cores_are_full && governor_width(governor) < governor->active;
}

/* The fewest records that are worth a batch under the rate limit. */
static double
rate_step(const Governor *governor)
{
	return larger(1, governor->rate_limit * RATE_STEP_SECONDS);
}

/* The batch size that the processor's speed allows, before contention and fair shares. */
static double
timed_size(const Governor *governor)
{
	double size = governor->singles >= SINGLES_BEFORE_PAIR ? 2 : 1;

	if (governor->record_time > 0)
		size = larger(size, GOVERNOR_BATCH_TIME / governor->record_time);
	if (governor->extra_time > 0)
	{
		double fixed = smaller(governor->single_time - governor->extra_time, MOST_ADDED_TIME);

		size = larger(size, larger(GOVERNOR_BATCH_TIME, fixed) / governor->extra_time);
	}
	return smaller(size, governor->ramp);
}

int
governor_batch_size(Governor *governor, int64_t waiting, int64_t now)
{
	int64_t even_share = (waiting + governor_width(governor) - 1) / governor_width(governor);
	double share = (double) even_share;
	double size = smaller(timed_size(governor), governor->batch_cap);

	if (governor->record_time > 0)
		share = larger(share, SMALLEST_SHARE_TIME / governor->record_time);
	size = larger(1, smaller(size, share));

	if (governor->rate_limit > 0)
	{
		double burst = 1 + governor->rate_limit * RATE_BURST_SECONDS;
		double earned =
			larger(0, (double) (now - governor->tokens_at)) * governor->rate_limit / 1e6;

		governor->tokens = smaller(burst, governor->tokens + earned);
		governor->tokens_at = now;
		if (governor->tokens < smaller(size, rate_step(governor)))
			return 0;
		size = smaller(size, governor->tokens);
	}
	return (int) size;
}

int64_t
governor_time_for(const Governor *governor, int64_t records)
{
	return (int64_t) smaller((double) records * governor->record_time / governor_width(governor),
							 60e6);
}

int64_t
governor_next_batch_at(const Governor *governor)
{
	double needed =
		smaller(smaller(timed_size(governor), governor->batch_cap), rate_step(governor));

	if (governor->rate_limit <= 0 || governor->tokens >= needed)
		return governor->tokens_at;
	return governor->tokens_at + 1 +
		   (int64_t) ((needed - governor->tokens) * 1e6 / governor->rate_limit);
}

void
governor_batch_started(Governor *governor, int records)
{
	governor->tokens -= records;
	governor->singles = records > 1 ? 0 : (int) smaller(governor->singles + 1, SINGLES_BEFORE_PAIR);

	/* After so many batches of one, the next pair measures afresh. */
	if (governor->singles == SINGLES_BEFORE_PAIR)
		governor->extra_time = 0;
}

/*
 * Answers contention: undoes the probe that caused it, or else lowers the batch size or the number
 * of batches.  `collided` means a deadlock or the like, as opposed to mere lock waits.
 */
static void
back_off(Governor *governor, bool collided, int busy, int64_t now)
{
	if (governor->probing)
	{
		governor->active = governor->active_before;
		governor->batch_cap = governor->batch_cap_before;
		governor->probe_interval =
			(int64_t) smaller(2 * (double) governor->probe_interval, LAST_PROBE_INTERVAL);
	}
	else if (is_slow(governor) && governor->batch_cap > 1)
		governor->batch_cap = 1;
	else if (!is_slow(governor) || collided)
		governor->active = (int) larger(1, smaller(governor->active, busy + 1) / 2);

	/* Otherwise single records queue for a lock, which is as fast as they can go. */

	governor->probing = false;
	governor->probe_at = now + governor->probe_interval;
	governor->stale_batches = busy;
	open_window(governor, now);
}

/* Raises one of the limits that contention lowered: first the workers, then the batch size. */
static void
probe(Governor *governor, int64_t now)
{
	/* A probe that lasted has succeeded, and the next follows at once. */
	if (governor->probing)
		governor->probe_interval = FIRST_PROBE_INTERVAL;
	governor->probing = governor_is_throttling(governor);
	governor->active_before = governor->active;
	governor->batch_cap_before = governor->batch_cap;

	if (governor->active < governor->max_workers)
		governor->active = (int) smaller(2 * governor->active, governor->max_workers);
	else
		governor->batch_cap = (int) smaller(4.0 * governor->batch_cap, governor->max_batch);

	governor->probe_at = now + (int64_t) larger(PROBE_TIME, 10 * governor->record_time);
	open_window(governor, now);
}

/* Updates the estimates of a batch's fixed cost and of what each further record adds. */
static void
separate_costs(Governor *governor, const BatchReport *report)
{
	double time = (double) report->time;
	double extra;

	/* No batch is faster than one of a single record would be. */
	if (governor->single_time == 0 || time < governor->single_time)
		governor->single_time = time;
	else if (report->records == 1)
		governor->single_time += (time - governor->single_time) / 2;
	if (report->records == 1)
		return;

	extra = larger(0.01, (time - governor->single_time) / (report->records - 1));
	if (governor->extra_time == 0)
		governor->extra_time = extra;
	else
		governor->extra_time += (extra - governor->extra_time) / 2;
}

/* Updates the estimates of the time for one record, with and without lock waits. */
static void
measure(Governor *governor, const BatchReport *report)
{
	double time = larger(0.01, (double) report->time / report->records);
	double fastest = larger(0.01, (double) report->fastest_call);

	if (governor->record_time == 0)
		governor->record_time = time;
	else
		governor->record_time += (time - governor->record_time) / 2;

	if (governor->unloaded_time == 0 || fastest < governor->unloaded_time)
		governor->unloaded_time = fastest;
	else if (report->records > 1)
		governor->unloaded_time += (fastest - governor->unloaded_time) / 8;
}

void
governor_batch_ended(Governor *governor, const BatchReport *report, int busy, int64_t now)
{
	if (report->records > 0)
	{
		measure(governor, report);
		separate_costs(governor, report);
	}

	if (report->failed)
		governor->ramp = (int) larger(governor->ramp / 2.0, larger(1, report->records));
	else if (!report->collided)
		governor->ramp =
			(int) smaller(larger(governor->ramp, 4.0 * report->records), governor->max_batch);

	if (governor->stale_batches > 0)
	{
		governor->stale_batches--;
		return;
	}

	/* One collision among many batches is cheaper than running fewer of them. */
	governor->batches++;
	governor->collisions += report->collided;
	if (report->collided && 16 * governor->collisions >= governor->batches)
		back_off(governor, true, busy, now);
}

void
governor_sample(Governor *governor, int busy, int waiting, int64_t now)
{
	/* A batch that is stuck for good must not keep the governor from ever judging again. */
	if (governor->stale_batches > 0 && now < governor->probe_at)
	{
		open_window(governor, now);
		return;
	}
	governor->stale_batches = 0;

	governor->busy_samples += busy;
	governor->waiting_samples += waiting;
	if (now - governor->window_start < WINDOW_TIME)
		return;

	/* Back off if a third of the busy workers were waiting for each other. */
	if (governor->waiting_samples > 1 && 3 * governor->waiting_samples >= governor->busy_samples)
		back_off(governor, false, busy, now);
	else if ((governor->probing || governor_is_throttling(governor)) && now >= governor->probe_at)
		probe(governor, now);
	else
		open_window(governor, now);
}

bool
governor_is_throttling(const Governor *governor)
{
	return governor->active < governor->max_workers || governor->batch_cap < governor->max_batch;
}
