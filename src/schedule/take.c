/*
 * take.c
 *		Fills a batch from the scheduler's queues, which scheduler.c describes.
 */
#include "schedule/queues.h"

/* Every so many batches start with the ready queues, or busy keys could starve them. */
#define READY_FIRST_EVERY 8

/* For scheduler_merge_by(): a batch takes this many items from the best of so many partitions. */
#define MERGE_STEP 256
#define MERGE_CANDIDATES 32

/* A batch that is being filled, and its limits. */
typedef struct Filling
{
	Batch *batch;
	Trail trail;
	int max_items;
	size_t max_bytes;
	bool one_partition;
} Filling;

static void
rotate_to(Scheduler *scheduler, int32_t partition)
{
	leave_rotation(scheduler, partition);
	if (scheduler->rotation_head == END)
		scheduler->rotation_tail = partition;
	scheduler->partitions[partition].next_in_rotation = scheduler->rotation_head;
	scheduler->rotation_head = partition;
}

/* Takes the first ready item of the partition at the head of the rotation. */
static inline WorkItem *
pop_ready(Scheduler *scheduler)
{
	PartitionQueue *partition = &scheduler->partitions[scheduler->rotation_head];
	WorkItem *item = item_list_pop(&partition->ready);

	keys_prefetch_ahead(&scheduler->keys, item);
	if (item == partition->ready_trail.item)
		partition->ready_trail.item = NULL;
	if (!partition->ready.head)
		scheduler->rotation_head = partition->next_in_rotation;
	scheduler->load.ready--;
	return item;
}

/* `entry` is what keys_find() gives for the item's key. */
static void
park(Scheduler *scheduler, WorkItem *item, KeyEntry *entry)
{
	KeyQueue *queue = item->queue = keys_need_queue(&scheduler->keys, entry, item->key);

	if (!queue->parked.head && !queue->batch)
		release_last(scheduler, queue);
	item_list_append(&queue->parked, item);
	scheduler->load.parked++;
}

/* Whether an item of this key must wait, rather than join `batch`. */
static inline bool
is_busy(const KeyEntry *entry, const Batch *batch)
{
	const KeyQueue *queue = keys_queue(entry);
	const Batch *holder = queue ? queue->batch : keys_lone_batch(entry);

	return (queue && queue->parked.head) || (holder && holder != batch);
}

/*
 * Parks ready items up to the first that could join `batch`, and returns that one, unpopped.  Sets
 * *entry to what keys_find() gives for its key.
 */
static inline WorkItem *
next_ready(Scheduler *scheduler, const Batch *batch, KeyEntry **entry)
{
	while (scheduler->rotation_head != END)
	{
		WorkItem *item = scheduler->partitions[scheduler->rotation_head].ready.head;

		*entry = keys_find(&scheduler->keys, item->key);
		if (!is_busy(*entry, batch) && !item->alone)
			return item;
		park(scheduler, pop_ready(scheduler), *entry);
	}
	return NULL;
}

static inline bool
fits(const Filling *filling, const WorkItem *item)
{
	const Batch *batch = filling->batch;

	return batch->count == 0 ||
		   (batch->count < filling->max_items && !item->alone && !batch->first->alone &&
			batch->bytes + item->size <= filling->max_bytes &&
			(!filling->one_partition || item->partition == batch->first->partition));
}

static inline void
link_into_batch(Batch *batch, WorkItem *item)
{
	item->next = NULL;
	if (batch->count++ == 0)
		batch->first = item;
	else
		batch->last->next = item;
	batch->last = item;
	batch->bytes += item->size;
}

static inline void
add_to_batch(Filling *filling, WorkItem *item)
{
	KeyQueue *queue = item->queue;

	if (queue)
	{
		queue->batch = filling->batch;
		queue->in_batch++;
	}
	item->held = queue && queue->held;
	link_into_batch(filling->batch, item);
	item_trail_follow(&filling->trail, item);
}

static void
take_released(Scheduler *scheduler, Filling *filling)
{
	while (scheduler->first_released && fits(filling, scheduler->first_released->parked.head))
	{
		KeyQueue *queue = scheduler->first_released;

		if ((scheduler->first_released = queue->next))
		{
			__builtin_prefetch(queue->next->next);
			item_prefetch_head(queue->next->parked.head);
		}
		do
		{
			WorkItem *item = item_list_pop(&queue->parked);

			/* Keys are released in about the order in which their items were ready. */
			if (item->ahead)
				item_prefetch_head(item->ahead);
			add_to_batch(filling, item);
			scheduler->load.parked--;
		} while (queue->parked.head && fits(filling, queue->parked.head));
	}
}

/* Work without an offset goes before any record. */
static void
rotate_to_lowest_rank(Scheduler *scheduler)
{
	int32_t lowest = END;
	int64_t lowest_rank = INT64_MAX;
	int32_t each = scheduler->rotation_head;

	for (int seen = 0; each != END && seen < MERGE_CANDIDATES; seen++)
	{
		const WorkItem *item = scheduler->partitions[each].ready.head;
		bool is_record = item->offset != ITEM_NO_OFFSET;
		int64_t rank = is_record ? scheduler->rank(item) : INT64_MIN;

		if (rank < lowest_rank || !is_record)
		{
			lowest = each;
			lowest_rank = rank;
		}
		each = scheduler->partitions[each].next_in_rotation;
	}
	if (lowest != END)
		rotate_to(scheduler, lowest);
}

static void
take_ready(Scheduler *scheduler, Filling *filling)
{
	const Batch *batch = filling->batch;
	int32_t served = END;

	if (filling->one_partition && batch->count > 0 &&
		scheduler->partitions[batch->first->partition].ready.head)
		rotate_to(scheduler, batch->first->partition);

	while (batch->count < filling->max_items)
	{
		KeyEntry *entry;
		WorkItem *item;

		if (scheduler->rank && batch->count % MERGE_STEP == MERGE_STEP - 1)
			rotate_to_lowest_rank(scheduler);
		item = next_ready(scheduler, batch, &entry);
		if (!item || !fits(filling, item))
			break;
		pop_ready(scheduler);
		if (entry->key != ITEM_UNORDERED)
			item->queue = keys_need_queue(&scheduler->keys, entry, item->key);
		else if (item->key != ITEM_UNORDERED)
			keys_add_lone(&scheduler->keys, entry, item->key, batch);
		add_to_batch(filling, item);
		served = item->partition;
	}

	/* The next batch starts with another partition. */
	if (served != END && served == scheduler->rotation_head)
	{
		scheduler->rotation_head = scheduler->partitions[served].next_in_rotation;
		join_rotation(scheduler, served);
	}
}

void
scheduler_merge_by(Scheduler *scheduler, RankCallback rank)
{
	scheduler->rank = scheduler->one_partition ? NULL : rank;
}

void
scheduler_gather(Scheduler *scheduler)
{
	while (scheduler->rotation_head != END)
	{
		WorkItem *item = pop_ready(scheduler);

		park(scheduler, item, keys_find(&scheduler->keys, item->key));
	}
}

bool
scheduler_has_work(Scheduler *scheduler, int64_t now)
{
	KeyEntry *entry;

	for (KeyQueue *due; (due = keys_take_due(&scheduler->delayed, now));)
		release_first(scheduler, due);

	/* Looking through the ready items can release a key. */
	return scheduler->first_released || next_ready(scheduler, NULL, &entry) ||
		   scheduler->first_released;
}

bool
scheduler_take(Scheduler *scheduler, int64_t now, int max_items, size_t max_bytes, Batch *batch)
{
	Filling filling = {batch, {0}, max_items, max_bytes, scheduler->one_partition};

	*batch = (Batch){0};
	if (!scheduler_has_work(scheduler, now))
		return false;

	if (++scheduler->batches % READY_FIRST_EVERY != 0)
		take_released(scheduler, &filling);
	take_ready(scheduler, &filling);
	take_released(scheduler, &filling);
	return true;
}

WorkItem *
scheduler_put_records_first(Batch *batch, int *records)
{
	ItemList first = {0};
	ItemList last = {0};

	*records = 0;
	for (WorkItem *item = batch->first, *next; item; item = next)
	{
		next = item->next;
		__builtin_prefetch(item_upcoming(item));
		*records += item->offset != ITEM_NO_OFFSET;
		item_list_append(item->offset != ITEM_NO_OFFSET ? &first : &last, item);
	}
	if (first.head && last.head)
	{
		first.tail->next = last.head;
		batch->first = first.head;
		batch->last = last.tail;
	}
	return last.head;
}
