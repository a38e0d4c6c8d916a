/*
 * ownership.c
 *		In a group: takes up the partitions that have been restored, and lets go of those that
 * leave.
 *
 * There a partition's ordinal is its number, and it is subscribed while it is ours to work on.
 * group/assignment.h has the steps that we take in turn with the member and the restorer.
 */
#include "postgres.h"

#include "nodes/bitmapset.h"
#include "utils/memutils.h"

#include "consumer/intake.h"
#include "consumer/ownership.h"
#include "consumer/partitions.h"
#include "consumer/refresh.h"
#include "consumer/retry.h"
#include "group/assignment.h"
#include "group/group.h"

static uint64 seen_changes;
static List *draining = NIL;

static Partition *
partition_numbered(int32 number)
{
	while (partitions_count() <= number)
		(void) partitions_add(consumer.stream->topic, partitions_count());
	return partitions_at(number);
}

/* A count of crashes stays, since a crash of this server takes the partition away too. */
static void
take_up(Partition *partition, const Assignment *assignment)
{
	Position *position = &partition->position;

	offsets_clear(&position->done);
	for (size_t i = 0; i < assignment->done.count; i++)
		offsets_add(&position->done, assignment->done.ranges[i].start,
					assignment->done.ranges[i].end);

	/* The fingerprint from the last time that it was here holds, unless the group starts afresh. */
	if (!assignment->note[0] || strcmp(position->topic_id, assignment->topic_id) != 0)
		position->fingerprint = NO_FINGERPRINT;
	position->unfinished_since = partition->last_timestamp = NO_TIMESTAMP;
	partition->log_check = LOG_UNDOUBTED;
	partition->is_unproven = false;
	partition->lost_since = 0;
	strlcpy(position->topic_id, assignment->topic_id, POSITION_ID_SIZE);
	position->cluster_id[0] = '\0';
	position->subscribed = true;
	position->next_offset = position->end_offset = assignment->next_offset;
	partition->fetched = partition->read_at_refresh = assignment->next_offset;
	partition->journaled = UNPLACED;
	partition->changed = true;
}

/* Returns whether it has no batch left. */
static bool
drain(Partition *partition)
{
	partition->changed |= partition->position.subscribed;
	partition->position.subscribed = false;
	partition->target = 0;
	intake_drop(partition);
	scheduler_drop_partition(consumer.scheduler, partition->position.ordinal, retry_forget);
	return scheduler_partition_load(consumer.scheduler, partition->position.ordinal).bytes == 0;
}

/* Returns the partitions that it has taken up. */
static List *
follow(List *assignments)
{
	List *taken = NIL;
	ListCell *cell;

	list_free(draining);
	draining = NIL;
	foreach (cell, assignments)
	{
		const Assignment *assignment = lfirst(cell);
		Partition *partition = partition_numbered(assignment->partition);

		if (assignment->state == ASSIGNMENT_RESTORED &&
			assignment_move(consumer.stream->id, assignment, ASSIGNMENT_RESTORED,
							ASSIGNMENT_RUNNING))
		{
			take_up(partition, assignment);
			taken = lappend(taken, partition);
		}
		else if (assignment->state == ASSIGNMENT_LEAVING && drain(partition))
			(void) assignment_move(consumer.stream->id, assignment, ASSIGNMENT_LEAVING,
								   ASSIGNMENT_RELEASED);
		else if (assignment->state == ASSIGNMENT_LEAVING)
		{
			MemoryContext before = MemoryContextSwitchTo(TopMemoryContext);

			draining = lappend(draining, partition);
			MemoryContextSwitchTo(before);
		}
	}

	/* This also folds away every ledger row of the last time that one of them was here. */
	partitions_save_durably();
	return taken;
}

static List *
read_assignments(void)
{
	task_lock(LW_SHARED);
	seen_changes = consumer.task->assignment_changes;
	task_unlock();
	return group_assignment_is_valid(consumer.stream->id) ? assignment_list(consumer.stream->id)
														  : NIL;
}

void
ownership_load(void)
{
	MemoryContext before;
	List *assignments;
	Bitmapset *running = NULL;
	ListCell *cell;

	if (!consumer.stream->group_id)
		return;
	before = MemoryContextSwitchTo(CurTransactionContext);
	assignments = read_assignments();
	foreach (cell, assignments)
	{
		if (((const Assignment *) lfirst(cell))->state == ASSIGNMENT_RUNNING)
			running = bms_add_member(running, ((const Assignment *) lfirst(cell))->partition);
	}
	for (int number = 0; number < partitions_count(); number++)
	{
		Partition *partition = partitions_at(number);

		partition->changed |= partition->position.subscribed != bms_is_member(number, running);
		partition->position.subscribed = bms_is_member(number, running);
	}
	if (!partitions_started())
		partitions_set_started();
	(void) follow(assignments);
	MemoryContextSwitchTo(before);
}

void
ownership_run(void)
{
	bool is_due;
	List *taken;
	ListCell *cell;

	if (!consumer.stream->group_id)
		return;

	/* A stale read only delays us until the latch that comes with it. */
	is_due = *(volatile uint64 *) &consumer.task->assignment_changes != seen_changes;
	foreach (cell, draining)
		is_due |= drain(lfirst(cell));
	if (!is_due)
		return;

	consumer_begin();
	taken = follow(read_assignments());
	foreach (cell, taken)
		retry_take_up(lfirst(cell));
	if (taken != NIL)
		refresh_soon();
	consumer_commit();
}
