/*
 * scheduler.h
 *		Forms batches so that no key is in two at once, and each key's records go in order.
 *
 * Times are microseconds on any one clock.  Partitions are small numbers of the caller's choosing.
 */
#ifndef KAFKASTREAM_SCHEDULER_H
#define KAFKASTREAM_SCHEDULER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "schedule/offsets.h"

/* The key of a record that need not wait for any other. */
#define SCHEDULER_UNORDERED 0

typedef struct Scheduler Scheduler;

/*
 * The head of a block from scheduler_allocate(), with the caller's payload behind it.  The
 * scheduler takes the block back, and frees `note`, once the record is finished.
 */
typedef struct WorkItem
{
	/* Set by the caller. */
	uint64_t key; /* a hash: a collision costs parallelism, never order */
	int64_t offset;
	int32_t partition;
	void *note;
	bool alone; /* it gets a batch to itself */

	/* Set by the scheduler. */
	bool held;	   /* its key was on hold when it went into a batch */
	uint32_t size; /* what the block takes in memory */

	struct WorkItem *next;	/* in a queue or a batch; the caller's until it is submitted */
	struct WorkItem *older; /* among its partition's unfinished records */
	struct WorkItem *newer;
	struct KeyQueue *queue;
} WorkItem;

/* Asks for the start of a block that will be used soon, and has probably left the cache. */
static inline void
scheduler_prefetch(const WorkItem *record, size_t size)
{
	for (size_t at = 0; at < size && at < 1024; at += 64)
		__builtin_prefetch((const char *) record + at);
}

typedef struct Batch
{
	WorkItem *first;
	WorkItem *last;
	int count;
	size_t bytes;
} Batch;

typedef struct SchedulerLoad
{
	size_t bytes;	 /* of every unfinished record, and of the keys */
	int64_t ready;	 /* submitted and not looked at yet */
	int64_t parked;	 /* waiting on a key's queue */
	int64_t delayed; /* keys that wait to be tried again */
	int64_t held_keys;
} SchedulerLoad;

typedef struct PartitionLoad
{
	size_t bytes;	  /* of its unfinished records */
	int64_t finished; /* how many records so far */
} PartitionLoad;

/* With `keeps_apart`, a batch holds records of one partition. */
extern Scheduler *scheduler_create(bool keeps_apart);
extern void scheduler_destroy(Scheduler *scheduler);

/* A record with nothing set but its size, and room for that much behind it. */
extern WorkItem *scheduler_allocate(Scheduler *scheduler, size_t payload);

/*
 * A record comes in two steps, each in offset order within its partition: it counts as unfinished
 * from the first, and can run from the second, by when its key must be set.
 */
extern void scheduler_track(Scheduler *scheduler, WorkItem *record);
extern void scheduler_submit(Scheduler *scheduler, WorkItem *record);

/*
 * Parks every ready record, so that all that a key has waiting, in any partition, goes in one
 * batch. Keys then run in the order in which they first came, and partitions do not take turns.
 */
extern void scheduler_gather(Scheduler *scheduler);

/* Whether scheduler_take() would give a batch. */
extern bool scheduler_has_work(Scheduler *scheduler, int64_t now);

/* Fills `batch`, which must stay where it is until it is finished.  One record always fits. */
extern bool scheduler_take(Scheduler *scheduler, int64_t now, int max_records, size_t max_bytes,
						   Batch *batch);

/*
 * The first `done` records are finished, and the rest return to the heads of their keys' queues.
 * Unless `retry_at` is 0, the first of the rest, and so its key, waits until then.
 */
extern void scheduler_finish(Scheduler *scheduler, Batch *batch, int done, int64_t retry_at);

/*
 * Until that partition is dropped, the key's records come out marked `held`.  The mark lasts for
 * good if the partition is -1, or if the key is held for two different partitions.
 */
extern void scheduler_hold_key(Scheduler *scheduler, uint64_t key, int32_t partition);

/*
 * Forgets the partition's records that are submitted and in no batch, showing each to `farewell`
 * first.  That makes them look finished, so its position means nothing afterwards.
 */
typedef void (*SchedulerFarewell)(const WorkItem *record);
extern void scheduler_drop_partition(Scheduler *scheduler, int32_t partition,
									 SchedulerFarewell farewell);

/* When the first delayed key is due, or INT64_MAX. */
extern int64_t scheduler_next_retry(const Scheduler *scheduler);

/*
 * The partition's lowest unfinished offset, given that all below `fetched` have been tracked or
 * need no work.  Unless `done` is NULL, what is finished above that offset is added to it.
 */
extern int64_t scheduler_position(const Scheduler *scheduler, int32_t partition, int64_t fetched,
								  OffsetSet *done);

/* The unfinished record with the lowest offset, or NULL. */
extern const WorkItem *scheduler_oldest(const Scheduler *scheduler, int32_t partition);

extern PartitionLoad scheduler_partition_load(const Scheduler *scheduler, int32_t partition);
extern const SchedulerLoad *scheduler_load(const Scheduler *scheduler);

#endif
