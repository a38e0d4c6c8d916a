/*
 * scheduler.c
 *		Forms batches so that no key is in two at once, and each key's records go in order.
 *
 * A record waits first on its partition's ready queue.  Partitions take turns, so that a deep one
 * does not shut out the rest.  A record whose key is in another batch, or has records waiting, is
 * parked on that key's queue.  When a batch ends, its keys with parked records are released, and
 * released keys go first, each as a run.  That is constant work a record, and it batches a hot key.
 *
 * A key has a KeyQueue only while it is in a batch, has parked records, or is on hold.  One with
 * parked records is in exactly one place: in a batch, on the released list, or in the delay heap.
 * An unordered record that has to wait gets a queue of its own, outside the hash table.
 */
#include "schedule/scheduler.h"

#include <stdlib.h>
#include <string.h>

#include "schedule/memory.h"

/* Every so many batches start with the ready queues, or busy keys could starve them. */
#define READY_FIRST_EVERY 8

#define PREFETCH_STEPS 16

/*
 * The blocks of a finished batch are kept for the next records.  malloc() is slow for blocks that
 * come and go by the thousand.
 */
#define BLOCK_STEP 32
#define BLOCK_SIZES 64
#define SPARE_BYTES ((size_t) 6 * 1024 * 1024)
#define MALLOC_OVERHEAD 8

typedef struct RecordList
{
	WorkItem *head;
	WorkItem *tail;
} RecordList;

typedef struct KeyQueue
{
	uint64_t key;
	struct KeyQueue *next_in_bucket;
	struct KeyQueue *next; /* on the released list or the free list */
	const Batch *batch;
	RecordList parked;
	int64_t retry_at;
	int in_batch; /* how many of its records the batch has */
	bool held;
	int32_t held_for; /* a partition, or -1 */
} KeyQueue;

typedef struct PartitionQueue
{
	RecordList ready;
	WorkItem *oldest;
	WorkItem *newest;
	PartitionLoad load;
	int64_t finished_end; /* above every finished record */
	int32_t next_turn;
} PartitionQueue;

struct Scheduler
{
	PartitionQueue *partitions;
	int32_t partition_count;
	int32_t first_turn; /* of the partitions that have ready records, or -1 */
	int32_t last_turn;

	KeyQueue **buckets;
	size_t bucket_count; /* a power of two */
	size_t key_count;
	KeyQueue *spare;

	KeyQueue *first_released;
	KeyQueue *last_released;

	KeyQueue **delays; /* a binary heap on retry_at, of load.delayed entries */
	int64_t delay_capacity;

	WorkItem *spare_blocks[BLOCK_SIZES];
	size_t spare_bytes;

	bool keeps_apart;
	unsigned batches;
	unsigned steps; /* for prefetch_keys() */
	SchedulerLoad load;
};

static void
list_append(RecordList *list, WorkItem *record)
{
	record->next = NULL;
	if (list->head)
		list->tail->next = record;
	else
		list->head = record;
	list->tail = record;
}

static void
list_prepend(RecordList *list, WorkItem *record)
{
	if (!list->head)
		list->tail = record;
	record->next = list->head;
	list->head = record;
}

static WorkItem *
list_pop(RecordList *list)
{
	WorkItem *record = list->head;

	list->head = record->next;
	return record;
}

static KeyQueue **
bucket_of(const Scheduler *scheduler, uint64_t key)
{
	/* Keys need not be well mixed: under partition ordering they are small numbers. */
	return &scheduler->buckets[(key * 0x9E3779B97F4A7C15U >> 32) & (scheduler->bucket_count - 1)];
}

static void
resize_buckets(Scheduler *scheduler, size_t count)
{
	KeyQueue **old = scheduler->buckets;
	size_t old_count = scheduler->bucket_count;

	scheduler->buckets = memory_resize(NULL, count * sizeof(KeyQueue *));
	memset(scheduler->buckets, 0, count * sizeof(KeyQueue *));
	scheduler->bucket_count = count;

	for (size_t i = 0; i < old_count; i++)
	{
		while (old[i])
		{
			KeyQueue *queue = old[i];
			KeyQueue **bucket = bucket_of(scheduler, queue->key);

			old[i] = queue->next_in_bucket;
			queue->next_in_bucket = *bucket;
			*bucket = queue;
		}
	}
	free(old);
}

static KeyQueue *
find_queue(const Scheduler *scheduler, uint64_t key)
{
	KeyQueue *queue = key == SCHEDULER_UNORDERED ? NULL : *bucket_of(scheduler, key);

	while (queue && queue->key != key)
		queue = queue->next_in_bucket;
	return queue;
}

/*
 * With large batches, the table of keys outgrows the processor's cache.  So at every so many steps
 * of a walk along a list, we ask for the next records' entries together, and the waits overlap.
 */
static void
prefetch_keys(Scheduler *scheduler, const WorkItem *record)
{
	KeyQueue **buckets[PREFETCH_STEPS];
	int count = 0;

	if (++scheduler->steps % PREFETCH_STEPS != 0)
		return;
	for (; record && count < PREFETCH_STEPS; record = record->next)
	{
		buckets[count] = bucket_of(scheduler, record->key);
		__builtin_prefetch(buckets[count++]);
		__builtin_prefetch(record->queue);
	}

	/* Without the volatile, GCC finds that nothing happens here, and drops the calls. */
	for (int i = 0; i < count; i++)
		__builtin_prefetch(*(KeyQueue *volatile *) buckets[i]);
}

static KeyQueue *
create_queue(Scheduler *scheduler, uint64_t key)
{
	KeyQueue *queue = scheduler->spare;

	if (queue)
		scheduler->spare = queue->next;
	else
		queue = memory_resize(NULL, sizeof(KeyQueue));
	*queue = (KeyQueue){.key = key};
	scheduler->load.bytes += sizeof(KeyQueue);

	if (key != SCHEDULER_UNORDERED)
	{
		KeyQueue **bucket;

		if (++scheduler->key_count > scheduler->bucket_count / 2)
			resize_buckets(scheduler, 2 * scheduler->bucket_count);
		bucket = bucket_of(scheduler, key);
		queue->next_in_bucket = *bucket;
		*bucket = queue;
	}
	return queue;
}

static void
drop_queue(Scheduler *scheduler, KeyQueue *queue)
{
	if (queue->key != SCHEDULER_UNORDERED)
	{
		KeyQueue **link = bucket_of(scheduler, queue->key);

		while (*link != queue)
			link = &(*link)->next_in_bucket;
		*link = queue->next_in_bucket;
		scheduler->key_count--;
	}
	queue->next = scheduler->spare;
	scheduler->spare = queue;
	scheduler->load.bytes -= sizeof(KeyQueue);
}

static void
release_last(Scheduler *scheduler, KeyQueue *queue)
{
	queue->next = NULL;
	if (scheduler->first_released)
		scheduler->last_released->next = queue;
	else
		scheduler->first_released = queue;
	scheduler->last_released = queue;
}

static void
release_first(Scheduler *scheduler, KeyQueue *queue)
{
	if (!scheduler->first_released)
		scheduler->last_released = queue;
	queue->next = scheduler->first_released;
	scheduler->first_released = queue;
}

static void
delay(Scheduler *scheduler, KeyQueue *queue)
{
	int64_t at = scheduler->load.delayed++;

	if (at == scheduler->delay_capacity)
	{
		scheduler->delay_capacity = 2 * at + 16;
		scheduler->delays =
			memory_resize(scheduler->delays, scheduler->delay_capacity * sizeof(KeyQueue *));
	}
	for (; at > 0 && scheduler->delays[(at - 1) / 2]->retry_at > queue->retry_at; at = (at - 1) / 2)
		scheduler->delays[at] = scheduler->delays[(at - 1) / 2];
	scheduler->delays[at] = queue;
}

static void
release_due(Scheduler *scheduler, int64_t now)
{
	KeyQueue **heap = scheduler->delays;

	while (scheduler->load.delayed > 0 && heap[0]->retry_at <= now)
	{
		int64_t count = --scheduler->load.delayed;
		KeyQueue *moved = heap[count];
		int64_t at = 0;

		heap[0]->retry_at = 0;
		release_first(scheduler, heap[0]);

		for (int64_t child = 1; child < count; at = child, child = 2 * at + 1)
		{
			if (child + 1 < count && heap[child + 1]->retry_at < heap[child]->retry_at)
				child++;
			if (moved->retry_at <= heap[child]->retry_at)
				break;
			heap[at] = heap[child];
		}
		heap[at] = moved;
	}
}

static void
join_turns(Scheduler *scheduler, int32_t partition)
{
	scheduler->partitions[partition].next_turn = -1;
	if (scheduler->first_turn >= 0)
		scheduler->partitions[scheduler->last_turn].next_turn = partition;
	else
		scheduler->first_turn = partition;
	scheduler->last_turn = partition;
}

/* The partition must have ready records. */
static void
leave_turns(Scheduler *scheduler, int32_t partition)
{
	int32_t *link = &scheduler->first_turn;
	int32_t before = -1;

	for (; *link != partition; link = &scheduler->partitions[before].next_turn)
		before = *link;
	*link = scheduler->partitions[partition].next_turn;
	if (scheduler->last_turn == partition)
		scheduler->last_turn = before;
}

static void
jump_turns(Scheduler *scheduler, int32_t partition)
{
	leave_turns(scheduler, partition);
	if (scheduler->first_turn < 0)
		scheduler->last_turn = partition;
	scheduler->partitions[partition].next_turn = scheduler->first_turn;
	scheduler->first_turn = partition;
}

static WorkItem *
pop_ready(Scheduler *scheduler)
{
	PartitionQueue *partition = &scheduler->partitions[scheduler->first_turn];
	WorkItem *record = list_pop(&partition->ready);

	if (!partition->ready.head)
		scheduler->first_turn = partition->next_turn;
	else
		prefetch_keys(scheduler, partition->ready.head);
	scheduler->load.ready--;
	return record;
}

/* `queue` is its key's, or NULL if that has none yet. */
static void
park(Scheduler *scheduler, WorkItem *record, KeyQueue *queue)
{
	record->queue = queue = queue ? queue : create_queue(scheduler, record->key);
	if (!queue->parked.head && !queue->batch)
		release_last(scheduler, queue);
	list_append(&queue->parked, record);
	scheduler->load.parked++;
}

/* Parks ready records up to the first that could join `batch`, and returns that one, unpopped. */
static WorkItem *
next_ready(Scheduler *scheduler, const Batch *batch)
{
	while (scheduler->first_turn >= 0)
	{
		WorkItem *record = scheduler->partitions[scheduler->first_turn].ready.head;
		KeyQueue *queue = find_queue(scheduler, record->key);
		bool busy = queue && (queue->parked.head || (queue->batch && queue->batch != batch));

		record->queue = queue;
		if (!busy && !record->alone)
			return record;

		park(scheduler, pop_ready(scheduler), queue);
	}
	return NULL;
}

typedef struct BatchLimit
{
	int records;
	size_t bytes;
	bool one_partition;
} BatchLimit;

static bool
fits(const Batch *batch, const WorkItem *record, BatchLimit limit)
{
	return batch->count == 0 ||
		   (batch->count < limit.records && !record->alone && !batch->first->alone &&
			batch->bytes + record->size <= limit.bytes &&
			(!limit.one_partition || record->partition == batch->first->partition));
}

static void
add_to_batch(Batch *batch, WorkItem *record)
{
	KeyQueue *queue = record->queue;

	if (queue)
	{
		queue->batch = batch;
		queue->in_batch++;
	}
	record->held = queue && queue->held;
	record->next = NULL;
	if (batch->count++ == 0)
		batch->first = record;
	else
		batch->last->next = record;
	batch->last = record;
	batch->bytes += record->size;
}

static void
take_released(Scheduler *scheduler, Batch *batch, BatchLimit limit)
{
	while (scheduler->first_released && fits(batch, scheduler->first_released->parked.head, limit))
	{
		KeyQueue *queue = scheduler->first_released;

		scheduler->first_released = queue->next;
		do
		{
			add_to_batch(batch, list_pop(&queue->parked));
			scheduler->load.parked--;
		} while (queue->parked.head && fits(batch, queue->parked.head, limit));
	}
}

static void
take_ready(Scheduler *scheduler, Batch *batch, BatchLimit limit)
{
	int32_t turn = -1;

	if (limit.one_partition && batch->count > 0 &&
		scheduler->partitions[batch->first->partition].ready.head)
		jump_turns(scheduler, batch->first->partition);

	while (batch->count < limit.records)
	{
		WorkItem *record = next_ready(scheduler, batch);

		if (!record || !fits(batch, record, limit))
			break;
		pop_ready(scheduler);
		if (!record->queue && record->key != SCHEDULER_UNORDERED)
			record->queue = create_queue(scheduler, record->key);
		add_to_batch(batch, record);
		turn = record->partition;
	}

	if (turn >= 0 && turn == scheduler->first_turn)
	{
		scheduler->first_turn = scheduler->partitions[turn].next_turn;
		join_turns(scheduler, turn);
	}
}

static void
forget(Scheduler *scheduler, WorkItem *record)
{
	PartitionQueue *partition = &scheduler->partitions[record->partition];

	*(record->older ? &record->older->newer : &partition->oldest) = record->newer;
	*(record->newer ? &record->newer->older : &partition->newest) = record->older;
	partition->load.bytes -= record->size;
	partition->load.finished++;
	if (record->offset >= partition->finished_end)
		partition->finished_end = record->offset + 1;
	scheduler->load.bytes -= record->size;
	if (record->note)
		free(record->note);

	if (record->size / BLOCK_STEP >= BLOCK_SIZES || scheduler->spare_bytes > SPARE_BYTES)
	{
		free(record);
		return;
	}
	record->next = scheduler->spare_blocks[record->size / BLOCK_STEP];
	scheduler->spare_blocks[record->size / BLOCK_STEP] = record;
	scheduler->spare_bytes += record->size;
}

WorkItem *
scheduler_allocate(Scheduler *scheduler, size_t payload)
{
	size_t steps = (sizeof(WorkItem) + payload + MALLOC_OVERHEAD + BLOCK_STEP - 1) / BLOCK_STEP;
	WorkItem *record = steps < BLOCK_SIZES ? scheduler->spare_blocks[steps] : NULL;

	if (record)
	{
		scheduler->spare_blocks[steps] = record->next;
		scheduler->spare_bytes -= record->size;
		if (record->next)
			scheduler_prefetch(record->next, record->size);
	}
	else
		record = memory_resize(NULL, steps * BLOCK_STEP - MALLOC_OVERHEAD);
	*record = (WorkItem){.size = (uint32_t) (steps * BLOCK_STEP)};
	return record;
}

Scheduler *
scheduler_create(bool keeps_apart)
{
	Scheduler *scheduler = memory_resize(NULL, sizeof(Scheduler));

	*scheduler = (Scheduler){.first_turn = -1, .keeps_apart = keeps_apart};
	resize_buckets(scheduler, 256);
	return scheduler;
}

void
scheduler_destroy(Scheduler *scheduler)
{
	for (int32_t i = 0; i < scheduler->partition_count; i++)
	{
		WorkItem *newer;

		for (WorkItem *record = scheduler->partitions[i].oldest; record; record = newer)
		{
			newer = record->newer;
			if (record->queue && record->key == SCHEDULER_UNORDERED)
				drop_queue(scheduler, record->queue);
			forget(scheduler, record);
		}
	}
	for (size_t i = 0; i < scheduler->bucket_count; i++)
	{
		while (scheduler->buckets[i])
			drop_queue(scheduler, scheduler->buckets[i]);
	}
	while (scheduler->spare)
	{
		KeyQueue *queue = scheduler->spare;

		scheduler->spare = queue->next;
		free(queue);
	}
	for (int steps = 0; steps < BLOCK_SIZES; steps++)
	{
		while (scheduler->spare_blocks[steps])
		{
			WorkItem *record = scheduler->spare_blocks[steps];

			scheduler->spare_blocks[steps] = record->next;
			free(record);
		}
	}
	free(scheduler->partitions);
	free(scheduler->buckets);
	free(scheduler->delays);
	free(scheduler);
}

void
scheduler_track(Scheduler *scheduler, WorkItem *record)
{
	PartitionQueue *partition;

	if (record->partition >= scheduler->partition_count)
	{
		int32_t count = 2 * record->partition + 1;

		scheduler->partitions =
			memory_resize(scheduler->partitions, count * sizeof(PartitionQueue));
		while (scheduler->partition_count < count)
			scheduler->partitions[scheduler->partition_count++] = (PartitionQueue){0};
	}

	partition = &scheduler->partitions[record->partition];
	record->queue = NULL;
	record->newer = NULL;
	record->older = partition->newest;
	*(partition->newest ? &partition->newest->newer : &partition->oldest) = record;
	partition->newest = record;
	partition->load.bytes += record->size;
	scheduler->load.bytes += record->size;
}

void
scheduler_submit(Scheduler *scheduler, WorkItem *record)
{
	RecordList *ready = &scheduler->partitions[record->partition].ready;

	if (!ready->head)
		join_turns(scheduler, record->partition);
	list_append(ready, record);
	scheduler->load.ready++;
}

void
scheduler_gather(Scheduler *scheduler)
{
	while (scheduler->first_turn >= 0)
	{
		WorkItem *record = pop_ready(scheduler);

		park(scheduler, record, find_queue(scheduler, record->key));
	}
}

bool
scheduler_has_work(Scheduler *scheduler, int64_t now)
{
	release_due(scheduler, now);

	/* Looking through the ready records can release a key. */
	return scheduler->first_released || next_ready(scheduler, NULL) || scheduler->first_released;
}

bool
scheduler_take(Scheduler *scheduler, int64_t now, int max_records, size_t max_bytes, Batch *batch)
{
	BatchLimit limit = {max_records, max_bytes, scheduler->keeps_apart};

	*batch = (Batch){0};
	if (!scheduler_has_work(scheduler, now))
		return false;

	if (++scheduler->batches % READY_FIRST_EVERY != 0)
		take_released(scheduler, batch, limit);
	take_ready(scheduler, batch, limit);
	take_released(scheduler, batch, limit);
	return true;
}

void
scheduler_finish(Scheduler *scheduler, Batch *batch, int done, int64_t retry_at)
{
	WorkItem *record = batch->first;
	WorkItem *returned = NULL; /* last first */

	for (int i = 0; record; i++)
	{
		WorkItem *next = record->next;
		KeyQueue *queue = record->queue;

		prefetch_keys(scheduler, next);
		if (i >= done)
		{
			record->next = returned;
			returned = record;
		}
		else
		{
			forget(scheduler, record);
			if (queue && --queue->in_batch == 0)
			{
				queue->batch = NULL;
				if (queue->parked.head)
					release_last(scheduler, queue);
				else if (!queue->held)
					drop_queue(scheduler, queue);
			}
		}
		record = next;
	}

	while ((record = returned))
	{
		KeyQueue *queue = record->queue;

		returned = record->next;
		if (queue)
			queue->in_batch--;
		else
			record->queue = queue = create_queue(scheduler, SCHEDULER_UNORDERED);
		list_prepend(&queue->parked, record);
		scheduler->load.parked++;

		if (queue->in_batch > 0)
			continue;
		queue->batch = NULL;
		if (!returned && retry_at != 0)
		{
			queue->retry_at = retry_at;
			delay(scheduler, queue);
		}
		else
			release_first(scheduler, queue);
	}
	*batch = (Batch){0};
}

void
scheduler_hold_key(Scheduler *scheduler, uint64_t key, int32_t partition)
{
	KeyQueue *queue = find_queue(scheduler, key);

	if (key == SCHEDULER_UNORDERED)
		return;
	if (!queue)
		queue = create_queue(scheduler, key);
	scheduler->load.held_keys += !queue->held;
	queue->held_for = queue->held && queue->held_for != partition ? -1 : partition;
	queue->held = true;
}

static void
drop_records(Scheduler *scheduler, RecordList *list, int32_t partition, int64_t *count,
			 SchedulerFarewell farewell)
{
	RecordList kept = {0};

	while (list->head)
	{
		WorkItem *record = list_pop(list);

		if (record->partition != partition)
			list_append(&kept, record);
		else
		{
			farewell(record);
			forget(scheduler, record);
			(*count)--;
		}
	}
	*list = kept;
}

/* For a queue that is in no batch, and has been taken off the released list or the delay heap. */
static void
sift_waiting(Scheduler *scheduler, KeyQueue *queue, int32_t partition, SchedulerFarewell farewell)
{
	if (queue->parked.head->partition == partition)
		queue->retry_at = 0;
	drop_records(scheduler, &queue->parked, partition, &scheduler->load.parked, farewell);
	if (queue->retry_at != 0)
		delay(scheduler, queue);
	else if (queue->parked.head)
		release_last(scheduler, queue);
	else if (queue->key == SCHEDULER_UNORDERED)
		drop_queue(scheduler, queue);
}

void
scheduler_drop_partition(Scheduler *scheduler, int32_t partition, SchedulerFarewell farewell)
{
	KeyQueue *released = scheduler->first_released;
	int64_t delayed = scheduler->load.delayed;
	KeyQueue *next;

	if (partition < scheduler->partition_count && scheduler->partitions[partition].ready.head)
	{
		leave_turns(scheduler, partition);
		drop_records(scheduler, &scheduler->partitions[partition].ready, partition,
					 &scheduler->load.ready, farewell);
	}

	scheduler->first_released = NULL;
	for (KeyQueue *queue = released; queue; queue = next)
	{
		next = queue->next;
		sift_waiting(scheduler, queue, partition, farewell);
	}

	/* The new heap never reaches past the entry that is being read. */
	scheduler->load.delayed = 0;
	for (int64_t i = 0; i < delayed; i++)
		sift_waiting(scheduler, scheduler->delays[i], partition, farewell);

	for (size_t i = 0; i < scheduler->bucket_count; i++)
	{
		for (KeyQueue *queue = scheduler->buckets[i]; queue; queue = next)
		{
			next = queue->next_in_bucket;
			if (queue->held && queue->held_for == partition)
			{
				queue->held = false;
				scheduler->load.held_keys--;
			}
			if (queue->batch)
				drop_records(scheduler, &queue->parked, partition, &scheduler->load.parked,
							 farewell);
			else if (!queue->parked.head && !queue->held)
				drop_queue(scheduler, queue);
		}
	}
}

int64_t
scheduler_next_retry(const Scheduler *scheduler)
{
	return scheduler->load.delayed > 0 ? scheduler->delays[0]->retry_at : INT64_MAX;
}

int64_t
scheduler_position(const Scheduler *scheduler, int32_t partition, int64_t fetched, OffsetSet *done)
{
	const PartitionQueue *queue;

	if (partition >= scheduler->partition_count || !scheduler->partitions[partition].oldest)
		return fetched;

	queue = &scheduler->partitions[partition];
	for (const WorkItem *record = queue->oldest;
		 done && record && record->offset < queue->finished_end; record = record->newer)
		offsets_add(done, record->offset + 1, record->newer ? record->newer->offset : fetched);
	return queue->oldest->offset;
}

const WorkItem *
scheduler_oldest(const Scheduler *scheduler, int32_t partition)
{
	return partition < scheduler->partition_count ? scheduler->partitions[partition].oldest : NULL;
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
