/*
 * keys.h
 *		The scheduler's queue for each key, found by the key or by when it may be tried again.
 *
 * Only scheduler.c includes this file.
 */
#ifndef KAFKASTREAM_SCHEDULE_KEYS_H
#define KAFKASTREAM_SCHEDULE_KEYS_H

#include "schedule/item.h"

typedef struct KeyQueue
{
	uint64_t key;
	struct KeyQueue *next_in_bucket;
	struct KeyQueue *next;	   /* on the scheduler's list of released keys, or among the spare */
	const struct Batch *batch; /* the one that has items of this key, or NULL */
	ItemList parked;		   /* the items that wait */
	int64_t retry_at;		   /* 0 unless the key must wait until then */
	int in_batch;			   /* how many of its items the batch has */
	bool held;
	int32_t held_for; /* a partition, or -1 */
} KeyQueue;

/* A chained hash table. */
typedef struct KeyTable
{
	KeyQueue **buckets;
	size_t bucket_count; /* a power of two */
	size_t key_count;
	KeyQueue *spare;
} KeyTable;

/* A binary heap on retry_at.  Start from zeros. */
typedef struct DelayHeap
{
	KeyQueue **queues;
	int64_t count;
	int64_t capacity;
} DelayHeap;

extern void keys_init(KeyTable *table);

/* Also frees the queues that are in the table. */
extern void keys_destroy(KeyTable *table);

/* A queue for ITEM_UNORDERED belongs to one item, and keys_find() does not return it. */
extern KeyQueue *keys_add(KeyTable *table, uint64_t key);
extern void keys_remove(KeyTable *table, KeyQueue *queue);

static inline KeyQueue **
keys_bucket(const KeyTable *table, uint64_t key)
{
	/* Keys need not be well mixed: under partition ordering they are small numbers. */
	return &table->buckets[(key * 0x9E3779B97F4A7C15U >> 32) & (table->bucket_count - 1)];
}

static inline KeyQueue *
keys_find(const KeyTable *table, uint64_t key)
{
	KeyQueue *queue = key == ITEM_UNORDERED ? NULL : *keys_bucket(table, key);

	while (queue && queue->key != key)
		queue = queue->next_in_bucket;
	return queue;
}

extern void keys_delay(DelayHeap *heap, KeyQueue *queue);

/* Takes out the queue with the earliest retry_at, and clears that.  NULL if none is due. */
extern KeyQueue *keys_take_due(DelayHeap *heap, int64_t now);

#endif
