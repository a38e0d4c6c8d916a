/*
 * member.c
 *		The member: the process that keeps a stream in its Kafka consumer group.
 *
 * A stream with a group_id runs on several PostgreSQL servers, and Kafka shares the topic's
 * partitions among them.  A partition's state (rows of state tables, dedup entries and dead
 * letters) must move with the partition.  Kafka cannot fence a commit in PostgreSQL, so Kafka holds
 * the truth, in changelog topics, and what this server commits is provisional until the member has
 * sent it there.
 *
 * Say that partition 3 moves from server A to server B:
 *
 *		1. A's member is told that the partition is revoked, and marks it as leaving.
 *		2. A's consumer lets the running batches end.  Each has stored its changes in the journal.
 *		3. A's member sends the journal to Kafka, and lets the rebalance go on.
 *		4. B's member is assigned the partition, and starts a restorer.  A deletes the rows.
 *		5. B's restorer loads the state and the position from the changelog.
 *		6. B's consumer reads on from that position.
 *
 * If A crashes instead, B starts from A's last Kafka transaction, and runs the later records again.
 *
 * The files of this folder, by the process that runs them:
 *
 *		the member
 *			member.c			the main loop
 *			handover.c			claims assigned partitions, and gives up revoked partitions
 *			sender.c			sends the journal, with the offsets, in Kafka transactions
 *			batch.c				makes one transaction's records, positions and notes
 *			identity.c			the name by which Kafka knows it
 *			agreement.c			compares its settings with those of the other servers
 *			changelog_topics.c	creates and checks the changelog's topics
 *		the restorer
 *			restorer.c			fetches the changelog of each claimed partition
 *			take_back.c			decides how much of it the state that is here lacks
 *			restore.c			turns those records into state
 *			state_load.c		inserts the rows of state tables
 *		workers, and sessions that run records
 *			sink.c				copies what a transaction does into the journal
 *			state_trigger.c		the trigger function of state tables
 *			capture.c			collects the rows that changed
 *		SQL calls
 *			define.c			checks for defining, dropping and seeking a stream
 *			catch_up.c			waits for the other servers
 *		all of them
 *			assignment.c		the table of this server's partitions
 *			group.c				wakeups and status between the processes
 *			journal.c			the table of changes that Kafka does not have yet
 *			refused.c			output that Kafka refuses, once it is set aside
 *			changelog_reader.c	reads the changelog's topics
 *			changelog.c			the format of changelog records
 *			note.c				the format of the note that goes with an offset
 *			state_row.c			the format of a row in such a record
 *			time_state.c		the format of timers, cutoffs and chunks in such records
 *			window_rows.c		the format of a chunk's rows
 *			state_table.c		the rules for state tables
 *
 * The consumer's side is in consumer/group_mode.c.  The member is a separate process so that
 * control calls, which replace the consumer, cause no rebalance.
 *
 * A new member starts with no partitions, but keeps the state and the journal that its predecessor
 * left.  The restorer finds out what they are worth when their partitions come back.  A member that
 * has lost its partitions therefore only has to exit.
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
#include "group/agreement.h"
#include "group/assignment.h"
#include "group/changelog_topics.h"
#include "group/group.h"
#include "group/handover.h"
#include "group/journal.h"
#include "group/member.h"
#include "group/sender.h"
#include "group/state_table.h"
#include "kafka/client.h"
#include "runtime/background.h"
#include "runtime/fence.h"
#include "runtime/stall.h"
#include "runtime/wakeup.h"
#include "stream/intent.h"

#define CHECK_INTERVAL SECONDS(1)
#define RETENTION_INTERVAL SECONDS(3)
#define LEAVE_MS 1000
#define RETIRE_PATIENCE SECONDS(2)

/* A rebalance is reported after this long.  Waiting out a crashed server's session takes less. */
#define REBALANCE_PATIENCE SECONDS(25)

/*
 * How long an error stays in the status.  librdkafka repeats an error every few seconds, and does
 * not say when the trouble is over.
 */
#define REPORT_TIME SECONDS(3)

/* After SIGTERM, the member has this many ticks to hand its partitions over. */
#define TICK_MS 1000
#define GRACE_TICKS 4

Member member;

static MemoryContext loop_context;
static Instant reported_at;		 /* the last call of member_report_wait() */
static bool is_refused;			 /* the group gave an error before our first assignment */
static bool lacks_retention;	 /* the dedup topic's retention.ms is below dedup_ttl */
static bool has_assignment;		 /* with partitions, or with none and no more to come */
static Instant spare_at = NEVER; /* when an empty first assignment starts to count */
static Instant rebalancing_since = NEVER;
static volatile sig_atomic_t stop_asked;
static volatile sig_atomic_t ticks_since_stop;

extern KS_EXPORT void kafkastream_member_main(Datum unused);

/* The SIGTERM handler.  Normally it leaves the main loop to call retire(). */
static void
ask_to_stop(SIGNAL_ARGS)
{
	int saved_errno = errno;

	/*
	 * Exit at once if we have not joined, or if we have been evicted as well: the evicting session
	 * is waiting for the database or its tables.
	 */
	if (!member.membership || !fence_is_current(member.task, background_generation()))
		die(postgres_signal_arg);
	stop_asked = true;
	SetLatch(MyLatch);
	errno = saved_errno;
}

/* A timer handler, which ends the process if retire() takes too long. */
static void
enforce_stop_deadline(void)
{
	if (stop_asked && ++ticks_since_stop >= GRACE_TICKS)
		InterruptPending = ProcDiePending = true;
}

/* At exit: stops the consumer, and spares the group the wait for our session to time out. */
static void
leave_group(int code, Datum unused)
{
	LWLockReleaseAll();
	group_set_assignment_valid(member.task, false);
	if (member.membership)
		(void) membership_leave(member.membership, LEAVE_MS);
}

void
member_begin(void)
{
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	PushActiveSnapshot(GetTransactionSnapshot());
	MemoryContextSwitchTo(loop_context);
}

void
member_commit(void)
{
	PopActiveSnapshot();
	CommitTransactionCommand();
	MemoryContextSwitchTo(loop_context);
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

void
member_lose_to_rival(const char *reason)
{
	member.task->fencings++;
	member_lose_all(reason);
}

void
member_lose_membership(void)
{
	if (membership_was_replaced(member.membership))
		member_lose_to_rival("a copy of this server has taken its place");
	member_lose_all("the group has not heard from it in time");
}

void
member_check_interrupts(void)
{
	background_check_interrupts();
	if (member.membership && membership_is_lost(member.membership))
		member_lose_membership();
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

/* Brings the member's state in shared memory up to date, for kafkastream.status. */
static void
report_state(void)
{
	bool is_troubled = is_refused || lacks_retention || sender_is_stuck() ||
					   (reported_at != 0 && clock_now() - reported_at < REPORT_TIME);
	TaskState state = is_troubled ? TASK_RETRYING : has_assignment ? TASK_RUNNING : TASK_STARTING;
	const Failure *difference = state == TASK_RUNNING ? agreement_watch() : NULL;

	if (difference)
	{
		if (member.task->status.state != TASK_RETRYING ||
			strcmp(member.task->status.failure.message, difference->message) != 0)
			stall_report(difference);
		return;
	}
	if (state == member.task->status.state)
		return;
	if (state == TASK_RUNNING)
		stall_end();
	else
		task_report(member.task, state, NULL);
}

/* Reports a rebalance that is taking too long, unless another error already explains it. */
static void
watch_rebalance(void)
{
	Failure failure;

	if (is_refused || sender_is_stuck() || clock_now() - REBALANCE_PATIENCE < rebalancing_since)
		return;
	membership_explain_wait(member.membership, member.stream->server, &failure);
	member_report_wait(&failure);
}

void
member_leave(void)
{
	Instant until = clock_now() + RETIRE_PATIENCE;
	SenderResult result = SENDER_SENT;
	bool has_left;

	handover_stop_work();
	while (result == SENDER_SENT || (result == SENDER_ABORTED && clock_now() < until))
	{
		MemoryContextReset(loop_context);
		result = sender_publish();
	}
	has_left = membership_leave(member.membership, LEAVE_MS);
	member_begin();
	if (has_left)
		identity_mark_left(member.stream->id);
	member_commit();
}

/* Exits in an orderly way.  The launcher starts a new member if the stream still needs one. */
static void
retire(void)
{
	member_leave();
	task_report(member.task, TASK_STARTING, NULL);
	background_finish(LAUNCH_NOW, 0);
}

/* Marks the stream as failed, and exits. */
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

/*
 * Reports a dedup topic whose retention is too short for a new TTL.  No id is lost before the old
 * TTL is over, so the user has time to raise the retention.
 *
 * We look again until that is done.  Each look makes a client and holds the member up, so they are
 * spaced to take at most a fifth of its time.
 */
static void
check_retention(int64 dedup_ttl)
{
	static Instant look_at = 0;
	Instant began_at = clock_now();
	Failure failure;

	if (dedup_ttl == member.stream->dedup_ttl && !(lacks_retention && began_at >= look_at))
		return;
	member.stream->dedup_ttl = dedup_ttl;
	lacks_retention = !changelog_topics_retain_enough(&failure);
	if (lacks_retention)
		stall_report(&failure);
	look_at = clock_now() + Max(RETENTION_INTERVAL, 4 * (clock_now() - began_at));
}

/*
 * Follows changes to the stream's definition.  Exits if the stream has been dropped, or if its
 * owner or its connection options have changed.
 */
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
	agreement_set(stream);
	sender_count_backlog();
	sender_renew_notes();
	member_commit();

	if (!same)
		retire();
	check_retention(stream->dedup_ttl);
}

/* Ends the wait for a rebalance. */
static void
accept_assignment(void)
{
	has_assignment = true;
	rebalancing_since = spare_at = NEVER;
}

/*
 * In a cooperative rebalance, a server that joins gets nothing at first, even if it is about to get
 * partitions; see handover.c.  So an empty first assignment counts only if no second one has come
 * for as long as the session timeout.  Until then the stream is starting, and catch_up() waits.
 *
 * Kafka could say at once whether the other servers have every partition.  But librdkafka uses
 * freed memory if rd_kafka_DescribeConsumerGroups() times out before it finds the coordinator.
 */
static void
handle_group_events(void)
{
	MembershipNews news;
	List *partitions;
	Failure failure;

	while ((news = membership_poll(member.membership, &partitions, &failure)) != MEMBERSHIP_QUIET)
	{
		if (news == MEMBERSHIP_LOST)
			member_lose_membership();
		else if (news == MEMBERSHIP_REVOKED)
		{
			handover_begin(partitions);
			rebalancing_since = Min(rebalancing_since, clock_now());
		}
		else if (news == MEMBERSHIP_ASSIGNED)
		{
			handover_claim(partitions);
			is_refused = false;
			if (partitions != NIL || has_assignment || spare_at != NEVER || membership_is_eager())
				accept_assignment();
			else
			{
				rebalancing_since = NEVER;
				spare_at =
					clock_now() + MILLISECONDS(membership_session_timeout(member.membership));
			}
		}
		else
		{
			is_refused = !has_assignment && spare_at == NEVER;
			member_report_wait(&failure);
		}
	}
	if (clock_now() >= spare_at)
		accept_assignment();
}

/*
 * Takes the identity, and has the state restored in full if it may differ from what its notes and
 * the journal say.
 */
static void
inspect_state(void)
{
	int32 stream = member.stream->id;
	List *in_use = NIL;
	bool lacked_triggers;
	ListCell *cell;

	foreach (cell, assignment_list(stream))
	{
		if (((const Assignment *) lfirst(cell))->next_offset >= 0)
			in_use = member.stream->state_tables;
	}
	lacked_triggers = state_tables_protect(member.stream, in_use);
	member.identity = identity_take(stream, member.task->fencings > 0);
	if (member.identity.is_new || lacked_triggers || state_tables_may_be_reset(member.stream))
		assignment_distrust(stream);
	pg_atomic_write_u64(&member.task->backlog, journal_bytes(stream));
}

/* Reads the stream, and keeps what earlier members left.  Exits unless the stream should run. */
static void
start(void)
{
	StreamIntent intent;

	wakeup_acknowledge(member.task);
	member_begin();
	MemoryContextSwitchTo(TopMemoryContext);
	member.stream = group_read_stream(member.task);
	intent = stream_get_intent(member.stream->id, NULL);
	member_commit();
	background_adopt(member.stream);
	stall_set_name(member.stream->name);

	handover_keep_all();
	if (intent != STREAM_RUN)
	{
		task_report(member.task, TASK_STARTING, NULL);
		background_finish(LAUNCH_ON_DEMAND, 0);
	}

	member_begin();
	inspect_state();
	MemoryContextSwitchTo(TopMemoryContext);
	member.identity.name = pstrdup(member.identity.name);
	member.options = server_options(member.stream->server, member.stream->owner);
	member_commit();
	member.task->fencings = 0;
}

/* Prepares the changelog's topics and the producer, and then asks to join the group. */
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
	member.membership = membership_join(member.options, member.stream->group_id,
										member.stream->topic, member.identity.name);
	rebalancing_since = clock_now();
	enable_timeout_every(RegisterTimeout(USER_TIMEOUT, enforce_stop_deadline),
						 GetCurrentTimestamp(), TICK_MS);
}

void
kafkastream_member_main(Datum unused)
{
	Instant check_at = 0;

	member.task = background_claim(NULL);
	stall_watch(member.task);
	before_shmem_exit(leave_group, 0);
	pqsignal(SIGTERM, ask_to_stop);
	loop_context =
		AllocSetContextCreate(TopMemoryContext, "kafkastream member", ALLOCSET_DEFAULT_SIZES);
	start();
	join();

	for (;;)
	{
		Instant wake_at;
		Failure failure;

		MemoryContextReset(loop_context);
		MemoryContextSwitchTo(loop_context);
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

		handle_group_events();
		wake_at = sender_run();
		wake_at = Min(wake_at, spare_at);
		if (handover_run())
			wake_at = Min(wake_at, clock_now() + MILLISECONDS(10));
		if (!handover_expire())
			retire();
		watch_rebalance();
		report_state();
		client_wait(clock_timeout(Min(wake_at, check_at), clock_now()));
	}
}
