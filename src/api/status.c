/*
 * status.c
 *		What the views read from shared memory.  The views decide who sees which rows.
 *
 * A stream's state, rate and last error change too often to store, so its processes keep them in
 * the task registry and in their slots.  These functions copy them out as rows.  They check no
 * privileges, and must add their columns in the order of the SQL declarations.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xlog.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "common/settings.h"
#include "common/version.h"
#include "group/group.h"
#include "runtime/slot.h"

KS_FUNCTION(ks_live_status);
KS_FUNCTION(ks_live_publisher);
KS_FUNCTION(ks_live_workers);
KS_FUNCTION(ks_node_name);
KS_FUNCTION(ks_warn_unless_preloaded);

/* Reading the status of a stopped stream has its lag looked up again, at most this often. */
#define REFRESH_INTERVAL SECONDS(1)

#define MAX_COLUMNS 20

static const char *const states[] = {
	[TASK_STARTING] = "starting", [TASK_RUNNING] = "running", [TASK_RETRYING] = "retrying"};

static const char *const bottlenecks[BOTTLENECKS] = {
	[BOTTLENECK_INPUT] = "input",
	[BOTTLENECK_WORKERS] = "workers",
	[BOTTLENECK_CPU] = "cpu",
	[BOTTLENECK_SLOTS] = "worker slots",
	[BOTTLENECK_HOT_KEY] = "one hot key",
	[BOTTLENECK_PARTITION_ORDER] = "partition order",
	[BOTTLENECK_CONTENTION] = "lock contention",
	[BOTTLENECK_RATE_LIMIT] = "rate limit",
	[BOTTLENECK_RETRIES] = "retries",
	[BOTTLENECK_OUTBOX] = "outbox",
	[BOTTLENECK_IN_FLIGHT] = "in flight",
	[BOTTLENECK_REMOTE] = "remote",
};

/* A result row, filled in from left to right. */
typedef struct Row
{
	int count;
	Datum values[MAX_COLUMNS];
	bool nulls[MAX_COLUMNS];
} Row;

/* Adds a column, which is null unless `present`. */
static void
add(Row *row, bool present, Datum value)
{
	row->values[row->count] = value;
	row->nulls[row->count++] = !present;
}

static void
add_text(Row *row, const char *value)
{
	add(row, value != NULL, value ? CStringGetTextDatum(value) : 0);
}

static void
add_address(Row *row, bool present, const RecordAddress *record)
{
	add_text(row, present ? record->topic : NULL);
	add(row, present, Int32GetDatum(record->partition));
	add(row, present, Int64GetDatum(record->offset));
}

static Datum
finish_row(FunctionCallInfo fcinfo, Row *row)
{
	TupleDesc desc;

	/* Until ALTER EXTENSION UPDATE, the function is declared with an older version's columns. */
	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE || desc->natts > row->count)
		elog(ERROR, "unexpected result type");
	return HeapTupleGetDatum(heap_form_tuple(desc, row->values, row->nulls));
}

/* Why nothing runs on this server, or NULL. */
static const char *
reason_not_running(void)
{
	if (!task_registry)
		return "not preloaded";
	if (RecoveryInProgress())
		return "standby";
	return settings_enabled ? NULL : "kafkastream.enabled";
}

/*
 * Copies the status of the stream's task, and returns false if there is no task.  With `refresh`,
 * also has the launcher check a stopped stream's lag soon, instead of at its next regular time.
 */
static bool
read_status(int32 stream, bool refresh, TaskStatus *status, double *restored)
{
	Task *task;

	task_lock(LW_EXCLUSIVE);
	task = task_find(task_key(TASK_STREAM, stream));
	if (task)
		*status = task->status;
	if (task && task->has_member)
		*restored = group_merge_status(stream, status);
	if (task && refresh && task->policy == LAUNCH_PERIODICALLY && !task->process &&
		task->failures == 0 && task->start_at > task->ended_at + SECONDS(30))
	{
		task->start_at = task->ended_at + REFRESH_INTERVAL;
		task_wake_launcher();
	}
	task_unlock();
	return task != NULL;
}

/*
 * Whether the last error still applies.  A stream that lacks the worker slots to run at all has
 * such an error, although its state is "starting".  One that runs, and waits for its turn at a
 * worker, has none.
 */
static bool
error_is_current(const TaskStatus *status)
{
	return status->state == TASK_RETRYING ||
		   (status->state == TASK_STARTING && status->activity.bottleneck == BOTTLENECK_SLOTS &&
			status->failure.sqlstate == ERRCODE_CONFIGURATION_LIMIT_EXCEEDED);
}

Datum
ks_live_status(PG_FUNCTION_ARGS)
{
	const char *not_running = reason_not_running();
	TaskStatus status = {0};
	double restored = 0;
	bool known =
		!not_running && read_status(PG_GETARG_INT32(0), PG_GETARG_BOOL(1), &status, &restored);
	const TaskActivity *activity = &status.activity;
	const Failure *failure = &status.failure;
	bool failed;
	Row row = {0};

	if (!task_registry)
		failure_set(&status.failure, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, TASK_PRELOAD_HINT,
					TASK_PRELOAD_MESSAGE);
	else if (!not_running && version_differs(&status.failure))
	{
		/* The stream may have no task, since discovery cannot read the streams either. */
		known = true;
		status.state = TASK_RETRYING;
	}
	failed = failure->kind != FAILURE_NONE;

	add_text(&row, not_running ? "paused" : known ? states[status.state] : NULL);
	add(&row, known, TimestampTzGetDatum(status.state_since));
	add(&row, known, Int32GetDatum(activity->workers));
	add(&row, known, Int32GetDatum(activity->busy_workers));
	add(&row, known, Int64GetDatum(activity->queued));
	add(&row, known, Float8GetDatum(activity->records_per_second));
	add(&row, activity->record_milliseconds > 0, Float8GetDatum(activity->record_milliseconds));
	add_text(&row, not_running ? not_running : bottlenecks[activity->bottleneck]);
	add_text(&row, failed ? failure->message : NULL);
	add(&row, failed, TimestampTzGetDatum(failure->at));
	add_text(&row, failed ? unpack_sql_state(failure->sqlstate) : NULL);
	add_address(&row, failure->has_record, &failure->record);
	add(&row, true, Float8GetDatum(restored));
	add(&row, true, BoolGetDatum(!task_registry || error_is_current(&status)));
	add_text(&row, status.stall[0] ? status.stall : NULL);
	add(&row, known, Int32GetDatum(activity->in_flight));

	return finish_row(fcinfo, &row);
}

/* The status of a publisher or, if the second argument is true, of a stream's member. */
Datum
ks_live_publisher(PG_FUNCTION_ARGS)
{
	const char *state = reason_not_running() ? "paused" : "idle";
	int64 published = 0;
	TaskStatus status = {0};
	Row row = {0};

	if (!reason_not_running())
	{
		const Task *task;

		task_lock(LW_SHARED);
		task = task_find(
			task_key(PG_GETARG_BOOL(1) ? TASK_MEMBER : TASK_PUBLISHER, PG_GETARG_INT32(0)));
		if (task)
		{
			status = task->status;
			published = task->published;
		}
		if (task && task->policy != LAUNCH_ON_DEMAND)
			state = states[error_is_current(&status) && task->refused_since != 0 ? TASK_RETRYING
																				 : status.state];
		task_unlock();
		if (version_differs(&status.failure))
			state = states[TASK_RETRYING];
	}

	add_text(&row, state);
	add_text(&row, status.failure.kind != FAILURE_NONE ? status.failure.message : NULL);
	add(&row, status.failure.kind != FAILURE_NONE, TimestampTzGetDatum(status.failure.at));
	add(&row, true, Int64GetDatum(published));
	return finish_row(fcinfo, &row);
}

static void
describe_worker(Slot *slot, Row *row)
{
	MailboxPhase phase = mailbox_phase(&slot->mailbox);
	RecordAddress record = slot_record(slot);
	bool busy = phase == MAILBOX_FULL;

	add(row, true, Int32GetDatum(slot->task.id));
	add(row, true, Int32GetDatum(slot->process->pid));
	add_text(row, busy ? "busy" : phase == MAILBOX_STARTING ? "starting" : "idle");
	add(row, busy, Int32GetDatum(slot->mailbox.count));
	add(row, busy, TimestampTzGetDatum(slot->mailbox.sent_at));
	add_address(row, busy && slot->on_record, &record);
}

/* A row for each worker in this database. */
Datum
ks_live_workers(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Row *rows = palloc0(slot_count() * sizeof(Row));
	int count = 0;

	InitMaterializedSRF(fcinfo, 0);
	if (!task_registry)
		return 0;

	task_lock(LW_SHARED);
	for (int i = 0; i < slot_count(); i++)
	{
		Slot *slot = slot_at(i);

		if (slot->process && slot->is_worker && slot->task.database == MyDatabaseId)
			describe_worker(slot, &rows[count++]);
	}
	task_unlock();

	for (int i = 0; i < count; i++)
		tuplestore_putvalues(result->setResult, result->setDesc, rows[i].values, rows[i].nulls);
	return 0;
}

Datum
ks_node_name(PG_FUNCTION_ARGS)
{
	return CStringGetTextDatum(settings_node_name());
}

Datum
ks_warn_unless_preloaded(PG_FUNCTION_ARGS)
{
	if (!IsBinaryUpgrade)
		(void) task_check_preload(WARNING);
	PG_RETURN_VOID();
}
