/*
 * scheduler.c
 *		Forms batches so that no key is in two at once, and each key's items go in order.
 *
 * An item waits first on its partition's ready queue.  Batches are filled from the partitions in
 * rotation, so that a deep one does not shut out the rest.  An item whose key is in another batch,
 * or has items waiting, is parked on that key's queue.  When a key leaves its batch with items
 * parked, it is released, and released keys go into the next batches first.
 *
 * Say that a1 b1 a2 c1 a3 are ready, and a batch takes two.  The first gets a1 and b1.  The second
 * parks a2, takes c1 and parks a3.  When a1 is done, the third gets a2 and a3 together.  That is
 * constant work for each item, and a hot key's items are batched.
 *
 * A key is in the table only while it is in a batch, has parked items, or is on hold.  It needs no
 * KeyQueue for a single item in a batch; see keys.h.  A key with parked items is in exactly one
 * place: in a batch, on the released list, or in the delay heap.  An unordered item that has to
 * wait gets a queue of its own.
 *
 * take.c fills the batches.  This file has the rest of an item's life.
 */
#include <stdlib.h>

#include "schedule/memory.h"
#include "schedule/queues.h"

/* Puts a key that is now in no batch where it belongs.  An `urgent` one runs before other keys. */
static inline void
requeue_key(Scheduler *scheduler, KeyQueue *queue, bool urgent)
{
	queue->batch = NULL;
	if (!queue->parked.head)
	{
		queue->retry_at = 0;
		if (!queue->held)
			keys_remove(&scheduler->keys, queue);
	}
	else if (queue->retry_at != 0)
		keys_delay(&scheduler->delayed, queue);
	else if (urgent)
		release_first(scheduler, queue);
	else
		release_last(scheduler, queue);
}

static inline Unfinished *
unfinished_list(PartitionQueue *partition, const WorkItem *item)
{
	return item->offset == ITEM_NO_OFFSET ? &partition->others : &partition->records;
}

/* Counts the item as finished, and frees it.  The caller sees to its key's queue. */
static inline void
finish_item(Scheduler *scheduler, WorkItem *item)
{
	PartitionQueue *partition = &scheduler->partitions[item->partition];
	Unfinished *unfinished = unfinished_list(partition, item);

	*(item->older ? &item->older->newer : &unfinished->oldest) = item->newer;
	*(item->newer ? &item->newer->older : &unfinished->newest) = item->older;
	partition->load.bytes -= item->size;
	partition->load.finished += item->offset != ITEM_NO_OFFSET;
	if (item->offset >= partition->finished_end)
		partition->finished_end = item->offset + 1;
	scheduler->load.bytes -= item->size;
	if (item->attachment)
		scheduler->detach(item, scheduler->detach_argument);
	item_free(&scheduler->pool, item);
}

Scheduler *
scheduler_create(bool one_partition, DetachCallback detach, void *argument)
{
	Scheduler *scheduler = memory_resize(NULL, sizeof(Scheduler));

	*scheduler = (Scheduler){.rotation_head = END,
							 .one_partition = one_partition,
							 .detach = detach,
							 .detach_argument = argument};
	scheduler->partitions = memory_resize(NULL, sizeof(PartitionQueue));
	*scheduler->partitions++ = (PartitionQueue){0};
	keys_init(&scheduler->keys, &scheduler->load.bytes);
	return scheduler;
}

static void
destroy_items(Scheduler *scheduler, const Unfinished *unfinished)
{
	WorkItem *newer;

	for (WorkItem *item = unfinished->oldest; item; item = newer)
	{
		newer = item->newer;
		if (item->queue && item->key == ITEM_UNORDERED)
			keys_remove(&scheduler->keys, item->queue);
		finish_item(scheduler, item);
	}
}

void
scheduler_destroy(Scheduler *scheduler)
{
	for (int32_t i = ITEM_NO_PARTITION; i < scheduler->partition_count; i++)
	{
		destroy_items(scheduler, &scheduler->partitions[i].records);
		destroy_items(scheduler, &scheduler->partitions[i].others);
	}
	keys_destroy(&scheduler->keys);
	item_pool_clear(&scheduler->pool);
	free(scheduler->partitions - 1);
	free(scheduler->delayed.queues);
	free(scheduler);
}

void
scheduler_release_memory(Scheduler *scheduler)
{
	item_pool_clear(&scheduler->pool);
}

WorkItem *
scheduler_allocate(Scheduler *scheduler, size_t payload)
{
	return item_allocate(&scheduler->pool, payload);
}

void
scheduler_free(Scheduler *scheduler, WorkItem *item)
{
	item_free(&scheduler->pool, item);
}

void
scheduler_track(Scheduler *scheduler, WorkItem *item)
{
	PartitionQueue *partition;
	Unfinished *unfinished;

	if (item->partition >= scheduler->partition_count)
	{
		int32_t count = 2 * item->partition + 1;
		PartitionQueue *all =
			memory_resize(scheduler->partitions - 1, (count + 1) * sizeof(PartitionQueue));

		scheduler->partitions = all + 1;
		while (scheduler->partition_count < count)
			scheduler->partitions[scheduler->partition_count++] = (PartitionQueue){0};
	}

	partition = &scheduler->partitions[item->partition];
	unfinished = unfinished_list(partition, item);
	item->queue = NULL;
	item->newer = NULL;
	item->older = unfinished->newest;
	*(unfinished->newest ? &unfinished->newest->newer : &unfinished->oldest) = item;
	unfinished->newest = item;
	partition->load.bytes += item->size;
	scheduler->load.bytes += item->size;
}

void
scheduler_submit(Scheduler *scheduler, WorkItem *item)
{
	PartitionQueue *partition = &scheduler->partitions[item->partition];

	if (!partition->ready.head)
		join_rotation(scheduler, item->partition);
	item_list_append(&partition->ready, item);
	item_trail_follow(&partition->ready_trail, item);
	scheduler->load.ready++;
}

static KeyQueue *
queue_of_key(Scheduler *scheduler, uint64_t key)
{
	return keys_need_queue(&scheduler->keys, keys_find(&scheduler->keys, key), key);
}

/* The queue of an item in `batch`.  An unordered item or a lone key gets one only now. */
static KeyQueue *
queue_in_batch(Scheduler *scheduler, const Batch *batch, WorkItem *item)
{
	if (item->queue)
		return item->queue;
	item->queue = queue_of_key(scheduler, item->key);
	if (item->key == ITEM_UNORDERED)
	{
		item->queue->batch = batch;
		item->queue->in_batch = 1;
	}
	return item->queue;
}

/* For an item of a batch that is done. */
static inline void
leave_key(Scheduler *scheduler, const WorkItem *item)
{
	KeyQueue *queue = item->queue;

	/* Its key was lone when it went into the batch, but may have got a queue since. */
	if (!queue && item->key != ITEM_UNORDERED)
	{
		KeyEntry *entry = keys_find(&scheduler->keys, item->key);

		if (!(queue = keys_queue(entry)))
			keys_remove_lone(&scheduler->keys, entry);
	}
	if (queue && --queue->in_batch == 0)
		requeue_key(scheduler, queue, false);
}

void
scheduler_delay(Scheduler *scheduler, const Batch *batch, WorkItem *item, int64_t retry_at)
{
	queue_in_batch(scheduler, batch, item)->retry_at = retry_at;
}

void
scheduler_settle(Scheduler *scheduler, Batch *batch, const uint8_t *outcomes)
{
	WorkItem *item = batch->first;
	ItemList returned = {0}; /* last first */

	*batch = (Batch){0};
	for (WorkItem *next; item; item = next, outcomes++)
	{
		next = item->next;
		keys_prefetch_ahead(&scheduler->keys, item);
		if (*outcomes == ITEM_DONE)
		{
			leave_key(scheduler, item);
			finish_item(scheduler, item);
		}
		else
			item_list_prepend(&returned, item);
	}

	/* Going backwards leaves each key's items, and the keys themselves, in their old order. */
	while (returned.head)
	{
		KeyQueue *queue = queue_in_batch(scheduler, batch, returned.head);

		item_list_prepend(&queue->parked, item_list_pop(&returned));
		scheduler->load.parked++;
		if (--queue->in_batch == 0)
			requeue_key(scheduler, queue, true);
	}
}

void
scheduler_hold_key(Scheduler *scheduler, uint64_t key, int32_t partition)
{
	KeyQueue *queue;

	if (key == ITEM_UNORDERED)
		return;
	queue = queue_of_key(scheduler, key);
	scheduler->load.held_keys += !queue->held;
	queue->held_for = queue->held && queue->held_for != partition ? -1 : partition;
	queue->held = true;
}

/* Takes the partition's items out of the list, and subtracts them from *count. */
static void
drop_items(Scheduler *scheduler, ItemList *list, int32_t partition, int64_t *count)
{
	ItemList kept = {0};

	while (list->head)
	{
		WorkItem *item = item_list_pop(list);

		if (item->partition != partition)
			item_list_append(&kept, item);
		else
		{
			finish_item(scheduler, item);
			(*count)--;
		}
	}
	*list = kept;
}

/* A key's delay is on account of its first parked item, and ends if that one is dropped. */
static void
drop_parked(Scheduler *scheduler, KeyQueue *queue, int32_t partition)
{
	if (queue->parked.head && queue->parked.head->partition == partition)
		queue->retry_at = 0;
	drop_items(scheduler, &queue->parked, partition, &scheduler->load.parked);
}

void
scheduler_drop_partition(Scheduler *scheduler, int32_t partition)
{
	KeyQueue *released = scheduler->first_released;
	int64_t delayed = scheduler->delayed.count;
	KeyQueue *next;

	if (partition < scheduler->partition_count && scheduler->partitions[partition].ready.head)
	{
		leave_rotation(scheduler, partition);
		scheduler->partitions[partition].ready_trail.item = NULL;
		drop_items(scheduler, &scheduler->partitions[partition].ready, partition,
				   &scheduler->load.ready);
	}

	/* We empty the released list and the heap, and put back the keys that still have items. */
	scheduler->first_released = NULL;
	for (KeyQueue *queue = released; queue; queue = next)
	{
		next = queue->next;
		drop_parked(scheduler, queue, partition);
		requeue_key(scheduler, queue, false);
	}

	/* The new heap never reaches past the entry that is being read. */
	scheduler->delayed.count = 0;
	for (int64_t i = 0; i < delayed; i++)
	{
		KeyQueue *queue = scheduler->delayed.queues[i];

		drop_parked(scheduler, queue, partition);
		requeue_key(scheduler, queue, false);
	}

	/* Removing a key can move another into its entry, which we must then look at again. */
	for (size_t i = 0; i <= scheduler->keys.mask;)
	{
		KeyQueue *queue = keys_queue(&scheduler->keys.entries[i]);

		if (queue && queue->held && queue->held_for == partition)
		{
			queue->held = false;
			scheduler->load.held_keys--;
		}
		if (queue && queue->batch)
			drop_parked(scheduler, queue, partition);
		if (queue && !queue->batch && !queue->parked.head && !queue->held)
			keys_remove(&scheduler->keys, queue);
		else
			i++;
	}
}

int64_t
scheduler_next_retry(const Scheduler *scheduler)
{
	return scheduler->delayed.count > 0 ? scheduler->delayed.queues[0]->retry_at : INT64_MAX;
}

const WorkItem *
scheduler_oldest(const Scheduler *scheduler, int32_t partition)
{
	if (partition >= scheduler->partition_count)
		return NULL;
	return scheduler->partitions[partition].records.oldest;
}

int64_t
scheduler_position(const Scheduler *scheduler, int32_t partition, int64_t fetched, OffsetSet *done)
{
	const WorkItem *oldest = scheduler_oldest(scheduler, partition);

	if (!oldest)
		return fetched;

	/* What lies between two unfinished records is finished, or was never a record. */
	for (const WorkItem *item = oldest;
		 done && item && item->offset < scheduler->partitions[partition].finished_end;
		 item = item->newer)
		offsets_add(done, item->offset + 1, item->newer ? item->newer->offset : fetched);
	return oldest->offset;
}

PartitionLoad
scheduler_partition_load(const Scheduler *scheduler, int32_t partition)
{
	return partition < scheduler->partition_count ? scheduler->partitions[partition].load
												  : (PartitionLoad){0};
}

const SchedulerLoad *
scheduler_load(const Scheduler *scheduler)
{
	return &scheduler->load;
}

size_t
scheduler_work_bytes(const Scheduler *scheduler)
{
	return scheduler->load.bytes - (size_t) scheduler->load.held_keys * sizeof(KeyQueue);
}
