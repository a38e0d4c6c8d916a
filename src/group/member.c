/*
 * member.c
 *		The member: a stream's place in its group, and its publisher.
 *
 * Kafka cannot fence a commit in PostgreSQL, so in a group Kafka holds the truth, and what this
 * server has done is provisional until the member has told Kafka of it.
 *
 *		logs		makes the changelog's topics, and keeps checking that they fit
 *		handover	claims the partitions that the group assigns, and gives up those that it revokes
 *		cut			sends the journal, with the offsets, in Kafka transactions
 *
 * It is a process apart from the consumer so that control calls, which replace the consumer, cost
 * no rebalance.  A member knows nothing of what its predecessor got through to Kafka, so it starts
 * by throwing everything away.  That makes exiting the answer to any loss.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timeout.h"
#include "utils/timestamp.h"

#include "common/internal.h"
#include "common/record.h"
#include "common/server.h"
#include "group/changelog_topics.h"
#include "group/group.h"
#include "group/handover.h"
#include "group/member.h"
#include "group/sender.h"
#include "group/state_table.h"
#include "kafka/client.h"
#include "runtime/background.h"
#include "runtime/fence.h"
#include "runtime/stall.h"
#include "runtime/wakeup.h"

#define CHECK_INTERVAL SECONDS(1)
#define LEAVE_MS 1000
#define RETIRE_PATIENCE SECONDS(2)

/* A rebalance that waits out the session of a server that crashed is not yet worth a word. */
#define REBALANCE_PATIENCE SECONDS(25)

/* librdkafka repeats a refusal every few seconds, and does not say when it is over. */
#define REPORT_TIME SECONDS(3)

/* Asked to stop, it has this many ticks to hand its partitions over. */
#define TICK_MS 1000
#define GRACE_TICKS 4

Member member;

static MemoryContext round_context;
static Instant reported_at;
static bool is_refused;
static bool lacks_retention;
static bool has_assignment;
static Instant rebalancing_since = NEVER;
static volatile sig_atomic_t stop_asked;
static volatile sig_atomic_t ticks_since;

extern KS_EXPORT void kafkastream_member_main(Datum unused);

static void
ask_to_stop(SIGNAL_ARGS)
{
	int saved_errno = errno;

	/* Whoever has evicted us too is waiting for the database or its tables. */
	if (!member.membership || !fence_is_current(member.task, background_generation()))
		die(postgres_signal_arg);
	stop_asked = true;
	SetLatch(MyLatch);
	errno = saved_errno;
}

static void
tick(void)
{
	if (stop_asked && ++ticks_since >= GRACE_TICKS)
		InterruptPending = ProcDiePending = true;
}

static void
leave_group(int code, Datum unused)
{
	LWLockReleaseAll();
	group_set_assignment_valid(member.task, false);
	if (member.membership)
		membership_leave(member.membership, LEAVE_MS);
}

void
member_begin(void)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(round_context);
}

void
member_commit(void)
{
	PopActiveSnapshot();
	CommitTransactionCommand();
	MemoryContextSwitchTo(round_context);
	pgstat_report_stat(false);
}

void
member_lose_all(const char *reason)
{
	Failure failure;

	failure_set(&failure, ERRCODE_CONNECTION_FAILURE, NULL,
				"this server has lost its partitions of group \"%s\": %s", member.stream->group_id,
				reason);
	failure_log(&failure, member.stream->name, "will join again");
	background_retry(&failure);
}

static void
lose_membership(void)
{
	member_lose_all("the group has not heard from it in time");
}

void
member_check_interrupts(void)
{
	background_check_interrupts();
	if (member.membership && membership_is_lost(member.membership))
		lose_membership();
	if (!member.membership && !fence_is_current(member.task, background_generation()))
		proc_exit(0);
}

void
member_report_wait(const Failure *failure)
{
	reported_at = clock_now();
	stall_report(failure);
	member_check_interrupts();
}

static void
report(void)
{
	bool is_troubled = is_refused || lacks_retention || sender_is_stuck() ||
					   (reported_at != 0 && clock_now() - reported_at < REPORT_TIME);
	TaskState state = is_troubled ? TASK_RETRYING : has_assignment ? TASK_RUNNING : TASK_STARTING;

	if (state == member.task->status.state)
		return;
	if (state == TASK_RUNNING)
		stall_end();
	else
		task_report(member.task, state, NULL);
}

static void
watch_rebalance(void)
{
	Failure failure;

	if (is_refused || sender_is_stuck() || clock_now() - REBALANCE_PATIENCE < rebalancing_since)
		return;
	membership_explain_wait(member.membership, member.stream->server, &failure);
	member_report_wait(&failure);
}

/* Publishes what it can, and leaves nothing here. */
static void
retire(void)
{
	Instant until = clock_now() + RETIRE_PATIENCE;
	SenderResult result = SENDER_SENT;

	handover_stop_work();
	while (result == SENDER_SENT || (result == SENDER_ABORTED && clock_now() < until))
		result = sender_publish();
	membership_leave(member.membership, LEAVE_MS);
	handover_discard_all();
	task_report(member.task, TASK_STARTING, NULL);
	background_finish(LAUNCH_NOW, 0);
}

/* The rows stay, since they may now be the only copy. */
static void
stop_stream(const Failure *failure)
{
	member_begin();
	stream_set_intent(member.stream->id, STREAM_FAILED, failure);
	fence_at_commit(member.stream->id);
	member_commit();
	failure_log(failure, member.stream->name, "has stopped");
	task_report(member.task, TASK_STARTING, NULL);
	background_finish(LAUNCH_ON_DEMAND, 0);
}

static void
check_catalog(void)
{
	const Stream *stream;
	bool same;

	member_begin();
	stream = OidIsValid(internal_table("stream")) ? stream_by_id(member.stream->id) : NULL;
	if (!stream)
	{
		if (OidIsValid(internal_table("stream")))
			stream_delete_state(member.stream->id);
		member_commit();
		background_finish(LAUNCH_NEVER, 0);
	}
	same = stream->owner == member.stream->owner &&
		   strcmp(stream->server, member.stream->server) == 0 &&
		   equal(server_options(stream->server, stream->owner), member.options);
	sender_count_backlog();
	member_commit();

	if (!same)
		retire();

	/* Nothing is lost before the old TTL is over, so there is time for somebody to act. */
	if (stream->dedup_ttl != member.stream->dedup_ttl || lacks_retention)
	{
		Failure failure;

		member.stream->dedup_ttl = stream->dedup_ttl;
		lacks_retention = !changelog_topics_retain_enough(&failure);
		if (lacks_retention)
			stall_report(&failure);
	}
}

static void
hear_from_group(void)
{
	MembershipNews news;
	List *partitions;
	Failure failure;

	while ((news = membership_poll(member.membership, &partitions, &failure)) != MEMBERSHIP_QUIET)
	{
		if (news == MEMBERSHIP_LOST)
			lose_membership();
		else if (news == MEMBERSHIP_REVOKED)
		{
			handover_begin(partitions);
			rebalancing_since = Min(rebalancing_since, clock_now());
		}
		else if (news == MEMBERSHIP_ASSIGNED)
		{
			handover_claim(partitions);
			has_assignment = true;
			rebalancing_since = NEVER;
			is_refused = false;
		}
		else
		{
			is_refused = !has_assignment;
			member_report_wait(&failure);
		}
	}
}

static void
start_afresh(void)
{
	Failure failure;
	StreamIntent intent;

	wakeup_acknowledge(member.task);
	member_begin();
	MemoryContextSwitchTo(TopMemoryContext);
	member.stream = group_read_stream(member.task);
	intent = stream_get_intent(member.stream->id, &failure);
	member_commit();
	background_adopt(member.stream);
	stall_set_name(member.stream->name);

	/* See stop_stream().  The consumer's errors of that code name a record. */
	if (intent != STREAM_FAILED || failure.sqlstate != ERRCODE_KS_POSITION_LOST ||
		failure.has_record)
		handover_discard_all();
	if (intent != STREAM_RUN)
	{
		task_report(member.task, TASK_STARTING, NULL);
		background_finish(LAUNCH_ON_DEMAND, 0);
	}

	member_begin();
	(void) state_tables_protect(member.stream, NIL);
	MemoryContextSwitchTo(TopMemoryContext);
	member.options = server_options(member.stream->server, member.stream->owner);
	member_commit();
}

static void
join(void)
{
	Failure failure;

	pgstat_report_activity(STATE_RUNNING, psprintf("stream %s: member of group %s",
												   member.stream->name, member.stream->group_id));
	if (!changelog_topics_prepare(&failure))
		stop_stream(&failure);
	sender_connect();

	group_set_assignment_valid(member.task, true);
	MemoryContextSwitchTo(TopMemoryContext);
	member.membership =
		membership_join(member.options, member.stream->group_id, member.stream->topic);
	rebalancing_since = clock_now();
	enable_timeout_every(RegisterTimeout(USER_TIMEOUT, tick), GetCurrentTimestamp(), TICK_MS);
}

void
kafkastream_member_main(Datum unused)
{
	Instant check_at = 0;

	member.task = background_claim(NULL);
	stall_watch(member.task);
	before_shmem_exit(leave_group, 0);
	pqsignal(SIGTERM, ask_to_stop);
	round_context =
		AllocSetContextCreate(TopMemoryContext, "kafkastream member", ALLOCSET_DEFAULT_SIZES);
	start_afresh();
	join();

	for (;;)
	{
		Instant wake_at;
		Failure failure;

		MemoryContextReset(round_context);
		MemoryContextSwitchTo(round_context);
		background_check_interrupts();
		if (stop_asked || !fence_is_current(member.task, background_generation()))
			retire();
		if (clock_now() >= check_at)
		{
			check_catalog();
			check_at = clock_now() + CHECK_INTERVAL;
		}
		if (!changelog_topics_watch(&failure))
			stop_stream(&failure);

		hear_from_group();
		wake_at = sender_run();
		if (handover_run())
			wake_at = Min(wake_at, clock_now() + MILLISECONDS(10));
		watch_rebalance();
		report();
		client_wait(clock_timeout(Min(wake_at, check_at), clock_now()));
	}
}
