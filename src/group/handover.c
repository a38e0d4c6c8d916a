/*
 * handover.c
 *		Claims the partitions that the group assigns, and gives up those that it revokes.
 *
 * A rebalance waits while we drain a revoked partition, send its journal to Kafka and delete its
 * rows.  The consumer does the draining, so that the other partitions keep running.  We take the
 * stream's fence, which cancels every batch, only if the consumer is absent or too slow.
 *
 * An eager rebalance revokes every partition, and then gives many of them back.  In that case the
 * rows stay until the new assignment arrives, and the restorer checks whether they are still
 * current.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "group/assignment.h"
#include "group/group.h"
#include "group/handover.h"
#include "group/journal.h"
#include "group/member.h"
#include "group/restore.h"
#include "group/sender.h"
#include "runtime/fence.h"

#define DRAIN_PATIENCE SECONDS(5)

/* If Kafka keeps refusing our output, give up after this long, since the group is waiting. */
#define PUBLISH_PATIENCE SECONDS(15)

static bool under_way;
static List *leaving = NIL; /* the numbers of the revoked partitions */
static Instant begun_at;

/* Deletes the partitions from the assignment table, along with their state. */
static void
discard(List *partitions)
{
	/* Read the stream again, since it may have gained state tables after we started. */
	const Stream *stream = stream_by_id(member.stream->id);
	List *present = assignment_delete(member.stream->id, partitions);

	Assert(IsTransactionState());
	if (stream)
		restore_discard(stream, present);
}

void
handover_claim(List *partitions)
{
	static int64 epoch = 0;

	epoch = Max(epoch + 1, GetCurrentTimestamp());
	list_sort(partitions, list_int_cmp);

	member_begin();
	assignment_claim(member.stream->id, partitions, epoch);
	discard(assignment_partitions(member.stream->id, ASSIGNMENT_RELEASED));
	member_commit();
	if (partitions != NIL)
		group_notify(TASK_RESTORER, member.stream);
}

/* Asks the consumer to give the partitions up or, `with_fence`, takes them by force. */
static void
withdraw(List *partitions, bool with_fence)
{
	member_begin();
	if (with_fence)
		fence_now(member.stream->id, member.stream->owner);
	assignment_withdraw(member.stream->id, partitions, with_fence);
	member_commit();
	group_notify(TASK_STREAM, member.stream);
}

void
handover_begin(List *partitions)
{
	MemoryContext before = MemoryContextSwitchTo(TopMemoryContext);

	list_free(leaving);
	leaving = list_copy(partitions);
	MemoryContextSwitchTo(before);
	under_way = true;
	begun_at = clock_now();
	withdraw(leaving, false);
}

static bool
has_consumer(void)
{
	const Task *stream;
	bool runs;

	task_lock(LW_SHARED);
	stream = task_find(task_key(TASK_STREAM, member.stream->id));
	runs = stream && stream->admitted;
	task_unlock();
	return runs;
}

bool
handover_run(void)
{
	bool is_drained;
	bool is_published;

	if (!under_way)
		return false;

	/* Check the drain first: a drained partition can add nothing more to the journal. */
	member_begin();
	is_drained = assignment_partitions(member.stream->id, ASSIGNMENT_LEAVING) == NIL;
	is_published = is_drained && !journal_has_partitions(member.stream->id, leaving);
	if (is_published && !membership_is_eager())
		discard(leaving);
	member_commit();

	if (is_published)
	{
		membership_give_up(member.membership);
		under_way = false;
	}
	else if (!is_drained && (!has_consumer() || clock_now() - begun_at > DRAIN_PATIENCE))
		withdraw(leaving, true);
	else if (sender_is_stuck() && clock_now() - begun_at > PUBLISH_PATIENCE)
		member_lose_all("it could not publish in time to hand them over");
	return under_way;
}

static List *
all_partitions(void)
{
	List *partitions;

	member_begin();
	partitions = assignment_all_partitions(member.stream->id);
	member_commit();
	return partitions;
}

void
handover_stop_work(void)
{
	List *partitions = all_partitions();

	if (partitions != NIL)
		withdraw(partitions, true);
}

void
handover_discard_all(void)
{
	List *partitions = all_partitions();

	handover_stop_work();
	member_begin();
	discard(partitions);
	member_commit();
	pg_atomic_write_u64(&member.task->backlog, 0);
}
