/*
 * catch_up.c
 *		catch_up(): waits until a stream has committed all that its topics held at the call.
 *
 * The caller does not talk to Kafka for a stream that runs on one server.  It asks the consumer,
 * through two counters in the stream's task:
 *
 *		1. The caller increments catch_up_asked, and keeps the result as its ticket, say 7.
 *		2. The consumer sees 7, and only then makes a metadata request for the end offsets.
 *		3. When its positions have reached those offsets, and the timers and the watermark call that
 *		   are then due have run, it sets catch_up_done to 7.
 *		4. The caller, which polls, sees that.  It then waits until the rows that the stream has put
 *		   in the outbox so far are published.
 *
 * For a stream in a group, the caller first waits for the whole group; see group/catch_up.c.
 *
 * produce() only queues a record, so the topic does not hold it yet when the next statement runs.
 * Before all of the above, the caller therefore waits until the records that its session has
 * produced to the stream's topics have left the outbox.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "common/arguments.h"
#include "common/compat.h"
#include "common/internal.h"
#include "common/settings.h"
#include "group/catch_up.h"
#include "group/group.h"
#include "group/refused.h"
#include "kafka/topics.h"
#include "output/outbox.h"
#include "output/publisher_state.h"
#include "runtime/fence.h"
#include "runtime/user_code.h"
#include "stream/access.h"
#include "stream/intent.h"

KS_FUNCTION(ks_catch_up);

#define POLL_MS 5
#define INTENT_INTERVAL MILLISECONDS(100)
#define PROGRESS_INTERVAL SECONDS(2)

typedef struct Wait
{
	const Stream *stream;
	MemoryContext context;	 /* lasts as long as the wait */
	bool may_commit;		 /* this is a CALL that may end its transaction */
	Instant task_created_at; /* a ticket is good only for the task that gave it */
	uint64 ticket;
	int64 left;				/* offsets still to commit, or -1 if that is not known */
	TaskStatus status;		/* of the process that we wait for, to explain a timeout */
	int32 own_publisher;	/* which has the session's records for the stream's topics */
	int64 own_row;			/* the last of those records' rows, or 0 once they are sent */
	int64 last_output;		/* the outbox's last id when the input was committed, or 0 */
	List *publishers;		/* that may still have output up to last_output */
	int64 awaited_row;		/* the first publisher has none of that output above this id */
	GroupWait *group;		/* until the whole group has caught up */
	GroupWait *group_again; /* with event_time, until the consumer has run what is due */
} Wait;

/*
 * Finds the last row that this session may have queued for one of the stream's topics.  There is
 * none to wait for in a transaction that has written, since the row could be its own.
 */
static void
find_own_input(Wait *wait)
{
	Statement query = {"SELECT o.topic, o.publisher_id, max(o.id) "
					   "FROM kafkastream_internal.outbox o "
					   "JOIN kafkastream_internal.publisher p ON p.id = o.publisher_id "
					   "WHERE p.server = $1 AND o.id <= $2 GROUP BY 1, 2 ORDER BY 3",
					   {TEXTOID, INT8OID},
					   .once = true};
	Rows rows;

	if (outbox_last_own_id() == 0 || TransactionIdIsValid(GetTopTransactionIdIfAny()))
		return;
	rows = internal_run(&query, ARG_TEXT(wait->stream->server), ARG_BIGINT(outbox_last_own_id()));
	for (uint64 row = 0; row < rows.count; row++)
	{
		if (outbox_has_used(DatumGetInt32(internal_value(&rows, row, 1))) &&
			topics_match(wait->stream->topic, internal_string(&rows, row, 0)))
		{
			wait->own_publisher = DatumGetInt32(internal_value(&rows, row, 1));
			wait->own_row = DatumGetInt64(internal_value(&rows, row, 2));
		}
	}
}

/* Whether the publisher may still send its rows.  If so, sets wait->status to its status. */
static bool
watch_publisher(Wait *wait, PublisherState *stored)
{
	const Task *task;

	offsets_clear(&stored->pending_rows);
	if (publisher_state_is_stopped(stored))
		return false;

	task_lock(LW_SHARED);
	task = task_find(task_key(TASK_PUBLISHER, stored->publisher));
	if (task)
		wait->status = task->status;
	task_unlock();
	return true;
}

/* Whether the rows that find_own_input() found are sent, or wait for a publisher that is stopped.
 */
static bool
own_input_is_sent(Wait *wait)
{
	if (wait->own_row != 0)
		wait->own_row = outbox_last_row(wait->own_publisher, 0, wait->own_row);
	if (wait->own_row != 0 && !watch_publisher(wait, publisher_state_load(wait->own_publisher)))
		wait->own_row = 0;
	return wait->own_row == 0;
}

/*
 * Whether the consumer has reached our ticket.  Takes the ticket the first time that it finds the
 * stream's task, and again if the task has been replaced.
 */
static bool
input_is_committed(Wait *wait)
{
	Task *task;
	bool done = false;

	task_lock(LW_EXCLUSIVE);
	task = task_find(task_key(TASK_STREAM, wait->stream->id));
	if (task && task->created_at != wait->task_created_at)
	{
		wait->task_created_at = task->created_at;
		if (task->catch_up_asked == task->catch_up_done)
			task->catch_up_left = -1;
		wait->ticket = ++task->catch_up_asked;
		if (task->process)
			SetLatch(&task->process->procLatch);
	}
	if (task)
	{
		done = task->catch_up_done >= wait->ticket;
		wait->left = task->catch_up_left;
		wait->status = task->status;
	}
	task_unlock();
	return done;
}

static void
read_group_status(Wait *wait)
{
	const Task *task;

	task_lock(LW_SHARED);
	task = task_find(task_key(TASK_STREAM, wait->stream->id));
	wait->status = task ? task->status : (TaskStatus){0};
	(void) group_merge_status(wait->stream->id, &wait->status);
	task_unlock();
}

/*
 * Whether the output that the stream had at the first call has left the outbox.  If not, sets
 * wait->status to that of a publisher which still has some.
 */
static bool
output_is_published(Wait *wait)
{
	if (wait->last_output == 0)
	{
		List *publishers = publisher_state_list(NULL);
		MemoryContext before = MemoryContextSwitchTo(wait->context);

		wait->publishers = list_copy(publishers);
		MemoryContextSwitchTo(before);
		wait->awaited_row = wait->last_output = outbox_last_id();
	}
	while (wait->publishers != NIL)
	{
		int32 publisher = linitial_int(wait->publishers);
		PublisherState *stored;

		wait->awaited_row = outbox_last_row(publisher, wait->stream->id, wait->awaited_row);
		if (wait->awaited_row == 0)
		{
			wait->publishers = list_delete_first(wait->publishers);
			wait->awaited_row = wait->last_output;
			continue;
		}

		stored = publisher_state_load(publisher);
		if (!watch_publisher(wait, stored))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the publisher of server \"%s\" is stopped", stored->server),
					errhint("See last_error in kafkastream.publishers."));
		return false;
	}
	return true;
}

/* Polls once: the group, then the input, then the output. */
static bool
is_caught_up(Wait *wait)
{
	bool done;

	if (wait->group && catch_up_group_is_done(wait->group, &wait->left))
		wait->group = NULL;
	if (wait->group)
		read_group_status(wait);
	done = !wait->group && (wait->last_output != 0 || input_is_committed(wait));
	if (done && wait->group_again)
	{
		/* What the timers and windows have done since is not in Kafka yet. */
		catch_up_group_extend(wait->group_again);
		wait->group = wait->group_again;
		wait->group_again = NULL;
	}
	return done && !wait->group && output_is_published(wait);
}

static bool
poll_once(Wait *wait, bool (*is_done)(Wait *))
{
	MemoryContext before = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream catch_up", ALLOCSET_SMALL_SIZES));
	bool done = is_done(wait);

	MemoryContextDelete(MemoryContextSwitchTo(before));
	return done;
}

static void
warn_of_refusals(const Stream *stream)
{
	bool has_refusals = refused_exists(stream->id);
	ListCell *cell;

	foreach (cell, publisher_state_list(NULL))
		has_refusals |= list_member_int(outbox_streams_refused(lfirst_int(cell), 0), stream->id);
	if (has_refusals)
		ereport(WARNING,
				errmsg("Kafka has refused some of the output of stream \"%s\"", stream->name),
				errhint("See the rows of kafkastream.outbox that have an error."));
}

/* Raises an error if the stream is failed, dropped or paused, as the wait would never end. */
static void
check_intent(const Wait *wait)
{
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream catch_up", ALLOCSET_SMALL_SIZES);
	MemoryContext before = MemoryContextSwitchTo(scratch);
	const char *name = wait->stream->name;
	Failure failure;
	StreamIntent intent = stream_get_intent(wait->stream->id, &failure);

	if (intent == STREAM_FAILED)
		failure_raise(&failure, psprintf("stream \"%s\" has failed: ", name));
	if (intent != STREAM_RUN && !stream_by_id(wait->stream->id))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("stream \"%s\" was dropped", name));
	if (intent != STREAM_RUN)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("stream \"%s\" is paused", name),
				errhint("Start it with kafkastream.resume_stream()."));

	MemoryContextSwitchTo(before);
	MemoryContextDelete(scratch);

	/* A snapshot held for the whole wait would keep the stream's dead rows from being pruned. */
	if (wait->may_commit)
		SPI_commit();
}

/* Raises the error for a timeout, with the best explanation that we have. */
static void
time_out(const Wait *wait)
{
	const TaskStatus *status = &wait->status;
	bool is_stuck = status->state != TASK_RUNNING && status->failure.kind != FAILURE_NONE;
	const char *detail = "It has not reached its topics yet.";

	if (is_stuck)
		detail = psprintf("Its last error was: %s", status->failure.message);
	else if (!settings_enabled)
		detail = "kafkastream.enabled is off.";
	else if (wait->own_row != 0)
		detail = "The records that this session has produced for it are still being published.";
	else if (wait->last_output != 0)
		detail = "Its output is still being published.";
	else if (wait->left > 0)
		detail = psprintf("%lld offsets are left%s.", (long long) wait->left,
						  wait->group ? " in the whole group" : "");
	else if (wait->group && wait->left == 0)
		detail = "Its partitions are still moving.";
	else if (wait->left == 0)
		detail = "Its due timers, windows or on_watermark are still running.";

	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("timed out waiting for stream \"%s\" to catch up", wait->stream->name),
		errdetail_internal("%s", detail),
		is_stuck
			? 0
			: errhint(
				  "Pass a longer timeout, and see %s. An open Kafka transaction also holds a "
				  "stream back.",
				  wait->group
					  ? "state and limited_by in kafkastream.status on every server of the group"
					  : "limited_by in kafkastream.status"));
}

static void
report_progress(const Wait *wait)
{
	const char *name = wait->stream->name;

	if (wait->own_row != 0)
		ereport(NOTICE, errmsg("the records that this session has produced for stream \"%s\" are "
							   "being published",
							   name));
	else if (wait->last_output != 0)
		ereport(NOTICE, errmsg("the output of stream \"%s\" is being published", name));
	else if (wait->left > 0)
		ereport(NOTICE,
				errmsg("stream \"%s\" has %lld offsets to go, at %.0f records a second", name,
					   (long long) wait->left, wait->status.activity.records_per_second));
	else if (wait->left == 0 && !wait->group)
		ereport(NOTICE,
				errmsg("stream \"%s\" is running its due timers and watermark calls", name));
	else
		ereport(NOTICE, errmsg("stream \"%s\" has not reached its topics yet", name));
}

/* Polls until `is_done`, with a notice of progress every two seconds. */
static void
poll_until(Wait *wait, bool (*is_done)(Wait *), Instant deadline)
{
	Instant now = clock_now();
	Instant intent_at = now;
	Instant progress_at = now + PROGRESS_INTERVAL;

	for (; !poll_once(wait, is_done); now = clock_now())
	{
		if (now >= intent_at || now >= deadline)
		{
			check_intent(wait);
			intent_at = now + INTENT_INTERVAL;
		}
		if (now >= deadline)
			time_out(wait);
		if (now >= progress_at)
		{
			report_progress(wait);
			progress_at = now + PROGRESS_INTERVAL;
		}

		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, POLL_MS,
						 PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
}

static void
wait_for(const Stream *stream, Instant deadline, bool may_commit)
{
	MemoryContext caller = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream wait", ALLOCSET_SMALL_SIZES));
	Wait wait = {
		.stream = stream, .context = CurrentMemoryContext, .may_commit = may_commit, .left = -1};

	if (fence_is_pending(stream->id))
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("this transaction has changed stream \"%s\"", stream->name),
				errhint("Commit first: the change takes effect only then."));
	find_own_input(&wait);
	poll_until(&wait, own_input_is_sent, deadline);

	wait.status = (TaskStatus){0};
	wait.group = catch_up_group_begin(stream);
	wait.group_again = stream->event_time ? wait.group : NULL;
	poll_until(&wait, is_caught_up, deadline);
	warn_of_refusals(stream);
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

Datum
ks_catch_up(PG_FUNCTION_ARGS)
{
	const Stream *stream = access_stream(arguments_text(fcinfo, 0, "name"));
	const Stream *upstream = stream->upstream ? access_stream(stream->upstream) : NULL;
	Instant deadline =
		PG_ARGISNULL(1) ? NEVER : clock_now() + stream_duration(PG_GETARG_INTERVAL_P(1));
	bool may_commit = fcinfo->context && IsA(fcinfo->context, CallContext) &&
					  !castNode(CallContext, fcinfo->context)->atomic && !IsSubTransaction() &&
					  !TransactionIdIsValid(GetTopTransactionIdIfAny());

	user_code_refuse_control_call();
	(void) task_check_preload(ERROR);
	if (RecoveryInProgress())
		ereport(ERROR, errcode(ERRCODE_READ_ONLY_SQL_TRANSACTION),
				errmsg("streams do not run on a standby"),
				errhint("Call catch_up() on the primary."));

	SPI_connect_ext(may_commit ? SPI_OPT_NONATOMIC : 0);
	if (upstream)
		wait_for(upstream, deadline, may_commit);
	wait_for(stream, deadline, may_commit);
	SPI_finish();
	PG_RETURN_VOID();
}
