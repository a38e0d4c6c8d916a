/*
 * report.c
 *		Keeps the stream's status in shared memory true.
 */
#include "postgres.h"

#include "consumer/pool.h"
#include "consumer/refresh.h"
#include "consumer/report.h"
#include "consumer/retry.h"
#include "consumer/watchdog.h"
#include "runtime/capacity.h"
#include "runtime/fence.h"

#define REPORT_INTERVAL MILLISECONDS(50)

/* The rate and the bottleneck are those of the last window. */
#define WINDOW SECONDS(1)

/* The log gets one line in this time, or in the longer if the error has the same code. */
#define LOG_INTERVAL SECONDS(1)
#define SAME_LOG_INTERVAL SECONDS(60)

static Instant report_at;
static TaskState reported_state = TASK_STARTING;
static TaskActivity activity = {.bottleneck = BOTTLENECK_INPUT};

static Instant window_start;
static int64 window_committed;
static Instant sampled_at;
static Bottleneck last_bottleneck;
static int64 bottleneck_time[BOTTLENECKS];

void
report_failure(const Failure *failure, const char *outcome)
{
	static Instant logged_at = 0;
	static int logged_sqlstate = 0;

	task_lock(LW_EXCLUSIVE);
	if (fence_is_current(consumer.task, consumer.generation))
		consumer.task->status.failure = *failure;
	task_unlock();

	if (outcome && !consumer.watching &&
		consumer.now - logged_at >
			(failure->sqlstate == logged_sqlstate ? SAME_LOG_INTERVAL : LOG_INTERVAL))
	{
		failure_log(failure, consumer.stream->name, outcome);
		logged_at = consumer.now;
		logged_sqlstate = failure->sqlstate;
	}
}

static TaskState
current_state(const PoolState *pool)
{
	if (retry_has_trouble() || refresh_has_trouble() || pool->cannot_start)
		return TASK_RETRYING;
	return refresh_trusts_cluster() ? TASK_RUNNING : TASK_STARTING;
}

static void
measure(const PoolState *pool)
{
	if (window_start == 0)
		window_start = sampled_at = consumer.now;
	bottleneck_time[last_bottleneck] += consumer.now - sampled_at;
	last_bottleneck = pool->bottleneck;
	sampled_at = consumer.now;
	if (consumer.now - window_start < WINDOW)
		return;

	activity.records_per_second = (double) (pool->committed - window_committed) * 1e6 /
								  (double) (consumer.now - window_start);
	for (int each = BOTTLENECK_INPUT; each < BOTTLENECKS; each++)
	{
		if (bottleneck_time[each] > bottleneck_time[activity.bottleneck])
			activity.bottleneck = each;
	}
	memset(bottleneck_time, 0, sizeof(bottleneck_time));
	window_start = consumer.now;
	window_committed = pool->committed;
}

static void
publish(const PoolState *pool)
{
	const SchedulerLoad *load = scheduler_load(consumer.scheduler);
	const char *stall = watchdog_describe_stall(pool);

	activity.workers = pool->workers;
	activity.busy_workers = pool->busy;
	activity.queued = load->ready + load->parked;
	activity.record_milliseconds = consumer.governor.record_time / 1000;
	reported_state = current_state(pool);
	report_at = consumer.now + REPORT_INTERVAL;

	task_lock(LW_EXCLUSIVE);
	if (fence_is_current(consumer.task, consumer.generation))
	{
		if (activity.bottleneck == BOTTLENECK_SLOTS &&
			consumer.task->status.failure.kind == FAILURE_NONE)
			capacity_report_shortage(consumer.task);
		consumer.task->status.activity = activity;
		consumer.task->heard_at = consumer.now;

		/* A stream that is retrying has an error to show, and has logged it. */
		task_set_stall(consumer.task, reported_state == TASK_RETRYING ? "" : stall);

		/* After a predecessor that failed, it is retrying until it runs. */
		if (reported_state != TASK_STARTING)
			task_set_state(consumer.task, reported_state);
	}
	task_unlock();
}

void
report_now(void)
{
	PoolState pool = pool_state();

	publish(&pool);
}

void
report_run(void)
{
	PoolState pool = pool_state();

	measure(&pool);
	if (consumer.now >= report_at || current_state(&pool) != reported_state)
		publish(&pool);
	else
		consumer_wake_by(report_at);
}
