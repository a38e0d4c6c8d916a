/*
 * queues.h
 *		The scheduler's state, which only scheduler.c and take.c see.
 */
#ifndef KAFKASTREAM_SCHEDULE_QUEUES_H
#define KAFKASTREAM_SCHEDULE_QUEUES_H

#include "schedule/keys.h"
#include "schedule/scheduler.h"

/* Ends the rotation.  It is below every partition, ITEM_NO_PARTITION included. */
#define END (-2)

/* Items linked by `older` and `newer`, in the order in which they were tracked. */
typedef struct Unfinished
{
	WorkItem *oldest;
	WorkItem *newest;
} Unfinished;

typedef struct PartitionQueue
{
	ItemList ready;
	Trail ready_trail;
	Unfinished records;
	Unfinished others; /* without an offset */
	PartitionLoad load;
	int64_t finished_end; /* above every finished offset */
	int32_t next_in_rotation;
} PartitionQueue;

struct Scheduler
{
	PartitionQueue *partitions; /* the array starts at ITEM_NO_PARTITION */
	int32_t partition_count;
	int32_t rotation_head; /* of the partitions that have ready items, or END */
	int32_t rotation_tail;

	KeyTable keys;
	KeyQueue *first_released;
	KeyQueue *last_released;
	DelayHeap delayed;

	ItemPool pool;
	DetachCallback detach;
	void *detach_argument;

	RankCallback rank; /* or NULL */
	bool one_partition;
	unsigned batches;
	SchedulerLoad load;
};

static inline void
release_last(Scheduler *scheduler, KeyQueue *queue)
{
	queue->next = NULL;
	if (scheduler->first_released)
		scheduler->last_released->next = queue;
	else
		scheduler->first_released = queue;
	scheduler->last_released = queue;
}

static inline void
release_first(Scheduler *scheduler, KeyQueue *queue)
{
	if (!scheduler->first_released)
		scheduler->last_released = queue;
	queue->next = scheduler->first_released;
	scheduler->first_released = queue;
}

static inline void
join_rotation(Scheduler *scheduler, int32_t partition)
{
	scheduler->partitions[partition].next_in_rotation = END;
	if (scheduler->rotation_head != END)
		scheduler->partitions[scheduler->rotation_tail].next_in_rotation = partition;
	else
		scheduler->rotation_head = partition;
	scheduler->rotation_tail = partition;
}

/* The partition must have ready items. */
static inline void
leave_rotation(Scheduler *scheduler, int32_t partition)
{
	int32_t *link = &scheduler->rotation_head;
	int32_t before = END;

	for (; *link != partition; link = &scheduler->partitions[before].next_in_rotation)
		before = *link;
	*link = scheduler->partitions[partition].next_in_rotation;
	if (scheduler->rotation_tail == partition)
		scheduler->rotation_tail = before;
}

#endif
