/*
 * scheduler.h
 *		Forms batches so that no key is in two at once, and each key's items go in order.
 *
 * An item's life is: scheduler_allocate(), scheduler_track(), scheduler_submit(), then
 * scheduler_take() and scheduler_settle() until it is done.
 *
 * Times are microseconds on any one clock.  Partitions are small numbers of the caller's choosing.
 */
#ifndef KAFKASTREAM_SCHEDULE_SCHEDULER_H
#define KAFKASTREAM_SCHEDULE_SCHEDULER_H

#include "schedule/item.h"
#include "schedule/offsets.h"

typedef struct Scheduler Scheduler;

/* Items linked by `next`.  Their keys are busy for as long as they are in the batch. */
typedef struct Batch
{
	WorkItem *first;
	WorkItem *last;
	int count;
	size_t bytes;
} Batch;

/* What has become of an item in a batch. */
typedef enum ItemOutcome
{
	ITEM_RETURNED, /* it goes back to the head of its key's queue */
	ITEM_DONE
} ItemOutcome;

typedef struct SchedulerLoad
{
	size_t bytes;	/* of every unfinished item, and of the keys */
	int64_t ready;	/* submitted and not looked at yet */
	int64_t parked; /* waiting on a key's queue */
	int64_t held_keys;
} SchedulerLoad;

typedef struct PartitionLoad
{
	size_t bytes;	  /* of its unfinished items */
	int64_t finished; /* how many items with an offset, so far */
} PartitionLoad;

/* Called for an item with an attachment, just before the item is freed. */
typedef void (*DetachCallback)(WorkItem *item, void *argument);

/* With `one_partition`, no batch mixes partitions. */
extern Scheduler *scheduler_create(bool one_partition, DetachCallback detach, void *argument);
extern void scheduler_destroy(Scheduler *scheduler);

/*
 * From now on, a batch prefers the partitions whose next records have the lowest rank, instead of
 * taking the partitions in turn.  The order within a partition and within a key stays as it is.
 * This has no effect with `one_partition`.
 */
typedef int64_t (*RankCallback)(const WorkItem *record);
extern void scheduler_merge_by(Scheduler *scheduler, RankCallback rank);

/* Frees the blocks that are kept for new items. */
extern void scheduler_release_memory(Scheduler *scheduler);

/* Returns an item with nothing set but its size, and room for `payload` bytes behind it. */
extern WorkItem *scheduler_allocate(Scheduler *scheduler, size_t payload);

/* Frees an item that was never tracked. */
extern void scheduler_free(Scheduler *scheduler, WorkItem *item);

/*
 * An item counts as unfinished from the first call, and can run from the second, by when its key
 * must be set.  Make each call in offset order within a partition.  An item without an offset runs
 * after the items of its key that were submitted to its partition before it.
 */
extern void scheduler_track(Scheduler *scheduler, WorkItem *item);
extern void scheduler_submit(Scheduler *scheduler, WorkItem *item);

/*
 * Parks every ready item, so that all that a key has waiting, in any partition, goes in one batch.
 * Keys then run in the order in which they first came, whatever their partition.
 */
extern void scheduler_gather(Scheduler *scheduler);

/* Whether scheduler_take() would give a batch. */
extern bool scheduler_has_work(Scheduler *scheduler, int64_t now);

/* Fills `batch`, which must stay where it is until it is empty again.  One item always fits. */
extern bool scheduler_take(Scheduler *scheduler, int64_t now, int max_items, size_t max_bytes,
						   Batch *batch);

/*
 * Moves the batch's items without an offset to its end, also past records of their own key.  Counts
 * the records, and returns the first of the other items, or NULL.
 */
extern WorkItem *scheduler_put_records_first(Batch *batch, int *records);

/*
 * Applies an ItemOutcome to each item of the batch, and empties it.  Keys are independent, so any
 * subset of them can finish.  Within one key, the items that are done must come first.
 */
extern void scheduler_settle(Scheduler *scheduler, Batch *batch, const uint8_t *outcomes);

/* For an item of the batch that is about to be returned: its key is to wait until `retry_at`. */
extern void scheduler_delay(Scheduler *scheduler, const Batch *batch, WorkItem *item,
							int64_t retry_at);

/*
 * Until that partition is dropped, the key's items come out marked `held`.  The mark lasts for good
 * if the partition is -1, or if the key is held for two different partitions.
 */
extern void scheduler_hold_key(Scheduler *scheduler, uint64_t key, int32_t partition);

/*
 * Forgets the partition's items that are submitted and in no batch.  That makes them look finished,
 * so the partition's position means nothing afterwards.
 */
extern void scheduler_drop_partition(Scheduler *scheduler, int32_t partition);

/* When the first delayed key is due, or INT64_MAX. */
extern int64_t scheduler_next_retry(const Scheduler *scheduler);

/*
 * The partition's lowest unfinished offset, given that all below `fetched` have been tracked or
 * need no work.  Unless `done` is NULL, what is finished above that offset is added to it.
 */
extern int64_t scheduler_position(const Scheduler *scheduler, int32_t partition, int64_t fetched,
								  OffsetSet *done);

/* The unfinished item with the lowest offset, or NULL. */
extern const WorkItem *scheduler_oldest(const Scheduler *scheduler, int32_t partition);

extern PartitionLoad scheduler_partition_load(const Scheduler *scheduler, int32_t partition);
extern const SchedulerLoad *scheduler_load(const Scheduler *scheduler);

/* The bytes that finishing work can free, which those of held keys are not. */
extern size_t scheduler_work_bytes(const Scheduler *scheduler);

#endif
