/*
 * report.c
 *		Keeps the stream's status in shared memory true.
 *
 * The view kafkastream.status reads the state, the last error and the activity from the stream's
 * task.  Its column limited_by is whichever bottleneck held for most of the last second.
 */
#include "postgres.h"

#include "consumer/calls.h"
#include "consumer/dispatch.h"
#include "consumer/refresh.h"
#include "consumer/report.h"
#include "consumer/retry.h"
#include "consumer/sampler.h"
#include "consumer/watchdog.h"
#include "runtime/capacity.h"
#include "runtime/fence.h"

#define REPORT_INTERVAL MILLISECONDS(50)

/* The rate and the bottleneck are those of the last window. */
#define WINDOW SECONDS(1)

/* The log gets one line in this time, or in the longer if the error has the same code. */
#define LOG_INTERVAL SECONDS(1)
#define SAME_LOG_INTERVAL SECONDS(60)

typedef struct Report
{
	Instant publish_at;
	TaskState published_state;
	TaskActivity activity;

	Instant window_start;
	int64 committed_before; /* the window */
	Instant sampled_at;
	Bottleneck bottleneck; /* at that time */
	int64 bottleneck_time[BOTTLENECKS];

	Instant logged_at;
	int logged_sqlstate;
} Report;

Report *
report_create(const Consumer *consumer)
{
	Report *report = consumer_allocate(sizeof(Report));

	report->published_state = TASK_STARTING;
	report->activity.bottleneck = BOTTLENECK_INPUT;
	report->window_start = report->sampled_at = consumer->now;
	return report;
}

void
report_failure(Consumer *consumer, const Failure *failure, const char *outcome)
{
	Report *report = consumer->report;

	task_lock(LW_EXCLUSIVE);
	if (fence_is_current(consumer->task, consumer->generation))
		consumer->task->status.failure = *failure;
	task_unlock();

	if (outcome && !consumer->is_stopped &&
		consumer->now - report->logged_at >
			(failure->sqlstate == report->logged_sqlstate ? SAME_LOG_INTERVAL : LOG_INTERVAL))
	{
		failure_log(failure, consumer->stream->name, outcome);
		report->logged_at = consumer->now;
		report->logged_sqlstate = failure->sqlstate;
	}
}

static TaskState
current_state(const Consumer *consumer)
{
	if (retry_has_trouble(consumer) || refresh_has_trouble(consumer) ||
		pool_state(consumer).cannot_start)
		return TASK_RETRYING;
	return refresh_trusts_cluster(consumer) ? TASK_RUNNING : TASK_STARTING;
}

static Bottleneck
current_bottleneck(const Consumer *consumer)
{
	const Governor *governor = &consumer->governor;
	DispatchState dispatch = dispatch_state(consumer);
	PoolState pool = pool_state(consumer);
	int busy = dispatch_busy(consumer);

	if (busy > 0 && sampler_saw_lock_waits(consumer))
		return BOTTLENECK_CONTENTION;
	if (consumer->calls && calls_bottleneck(consumer) != BOTTLENECK_NONE)
		return calls_bottleneck(consumer);
	if (dispatch_waiting(consumer) == 0)
		return retry_has_trouble(consumer) ? BOTTLENECK_RETRIES : BOTTLENECK_INPUT;
	if (retry_has_trouble(consumer) && busy == 0)
		return BOTTLENECK_RETRIES;
	if (dispatch.waits_for_output)
		return BOTTLENECK_OUTBOX;
	if (dispatch.is_rate_limited)
		return BOTTLENECK_RATE_LIMIT;
	if (governor_is_throttling(governor))
		return BOTTLENECK_CONTENTION;
	if (governor_lacks_cores(governor) && busy >= governor_width(governor))
		return BOTTLENECK_CPU;
	if (busy >= governor_width(governor) || pool.has_backlog)
		return pool.short_of_slots ? BOTTLENECK_SLOTS : BOTTLENECK_WORKERS;
	return consumer->stream->ordering == ORDERING_PARTITION ? BOTTLENECK_PARTITION_ORDER
															: BOTTLENECK_HOT_KEY;
}

/* Adds this round to the window and, if that ends it, takes its rate and its bottleneck. */
static void
measure(Consumer *consumer)
{
	Report *report = consumer->report;
	TaskActivity *activity = &report->activity;
	int64 committed = dispatch_state(consumer).committed;

	report->bottleneck_time[report->bottleneck] += consumer->now - report->sampled_at;
	report->bottleneck = current_bottleneck(consumer);
	report->sampled_at = consumer->now;
	if (consumer->now - report->window_start < WINDOW)
		return;

	activity->records_per_second = (double) (committed - report->committed_before) * 1e6 /
								   (double) (consumer->now - report->window_start);
	for (int each = BOTTLENECK_INPUT; each < BOTTLENECKS; each++)
	{
		if (report->bottleneck_time[each] > report->bottleneck_time[activity->bottleneck])
			activity->bottleneck = each;
	}
	memset(report->bottleneck_time, 0, sizeof(report->bottleneck_time));
	report->window_start = consumer->now;
	report->committed_before = committed;
}

void
report_now(Consumer *consumer)
{
	Report *report = consumer->report;
	TaskActivity *activity = &report->activity;
	const char *stall = watchdog_describe_stall(consumer, report->bottleneck);
	TaskState state = report->published_state = current_state(consumer);
	Task *task = consumer->task;

	activity->workers = pool_state(consumer).ready;
	activity->busy_workers = dispatch_busy(consumer);
	activity->queued = dispatch_waiting(consumer);
	activity->in_flight = consumer->calls ? calls_open(consumer) : 0;
	activity->record_milliseconds = consumer->governor.record_time / 1000;
	report->publish_at = consumer->now + REPORT_INTERVAL;

	task_lock(LW_EXCLUSIVE);
	if (fence_is_current(task, consumer->generation))
	{
		if (activity->bottleneck == BOTTLENECK_SLOTS && task->status.failure.kind == FAILURE_NONE)
			capacity_report_shortage(task);
		task->status.activity = *activity;
		task->heard_at = consumer->now;

		/* A stream that is retrying has an error to show, and has logged it. */
		task_set_stall(task, state == TASK_RETRYING ? "" : stall);

		/* After a predecessor that failed, the stream is retrying until we get it to run. */
		if (state != TASK_STARTING)
			task_set_state(task, state);
	}
	task_unlock();
}

void
report_run(Consumer *consumer)
{
	const Report *report = consumer->report;

	measure(consumer);
	if (current_state(consumer) != report->published_state ||
		consumer_chore_is_due(consumer, report->publish_at))
		report_now(consumer);
}
