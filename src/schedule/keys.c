/*
 * keys.c
 *		The hash table and the heap that hold the scheduler's key queues.
 */
#include "schedule/keys.h"

#include <stdlib.h>
#include <string.h>

#include "schedule/memory.h"

static void
resize_buckets(KeyTable *table, size_t count)
{
	KeyQueue **old = table->buckets;
	size_t old_count = table->bucket_count;

	table->buckets = memory_resize(NULL, count * sizeof(KeyQueue *));
	memset(table->buckets, 0, count * sizeof(KeyQueue *));
	table->bucket_count = count;

	for (size_t i = 0; i < old_count; i++)
	{
		while (old[i])
		{
			KeyQueue *queue = old[i];
			KeyQueue **bucket = keys_bucket(table, queue->key);

			old[i] = queue->next_in_bucket;
			queue->next_in_bucket = *bucket;
			*bucket = queue;
		}
	}
	free(old);
}

void
keys_init(KeyTable *table)
{
	*table = (KeyTable){0};
	resize_buckets(table, 256);
}

void
keys_destroy(KeyTable *table)
{
	for (size_t i = 0; i < table->bucket_count; i++)
	{
		while (table->buckets[i])
			keys_remove(table, table->buckets[i]);
	}
	while (table->spare)
	{
		KeyQueue *queue = table->spare;

		table->spare = queue->next;
		free(queue);
	}
	free(table->buckets);
}

KeyQueue *
keys_add(KeyTable *table, uint64_t key)
{
	KeyQueue *queue = table->spare;

	if (queue)
		table->spare = queue->next;
	else
		queue = memory_resize(NULL, sizeof(KeyQueue));
	*queue = (KeyQueue){.key = key};

	if (key != ITEM_UNORDERED)
	{
		KeyQueue **bucket;

		if (++table->key_count > table->bucket_count / 2)
			resize_buckets(table, 2 * table->bucket_count);
		bucket = keys_bucket(table, key);
		queue->next_in_bucket = *bucket;
		*bucket = queue;
	}
	return queue;
}

void
keys_remove(KeyTable *table, KeyQueue *queue)
{
	if (queue->key != ITEM_UNORDERED)
	{
		KeyQueue **link = keys_bucket(table, queue->key);

		while (*link != queue)
			link = &(*link)->next_in_bucket;
		*link = queue->next_in_bucket;
		table->key_count--;
	}
	queue->next = table->spare;
	table->spare = queue;
}

void
keys_delay(DelayHeap *heap, KeyQueue *queue)
{
	int64_t at = heap->count++;

	if (at == heap->capacity)
	{
		heap->capacity = 2 * at + 16;
		heap->queues = memory_resize(heap->queues, heap->capacity * sizeof(KeyQueue *));
	}
	for (; at > 0 && heap->queues[(at - 1) / 2]->retry_at > queue->retry_at; at = (at - 1) / 2)
		heap->queues[at] = heap->queues[(at - 1) / 2];
	heap->queues[at] = queue;
}

KeyQueue *
keys_take_due(DelayHeap *heap, int64_t now)
{
	KeyQueue **queues = heap->queues;
	KeyQueue *due;
	KeyQueue *moved;
	int64_t at = 0;

	if (heap->count == 0 || queues[0]->retry_at > now)
		return NULL;
	due = queues[0];
	moved = queues[--heap->count];
	for (int64_t child = 1; child < heap->count; at = child, child = 2 * at + 1)
	{
		if (child + 1 < heap->count && queues[child + 1]->retry_at < queues[child]->retry_at)
			child++;
		if (moved->retry_at <= queues[child]->retry_at)
			break;
		queues[at] = queues[child];
	}
	queues[at] = moved;
	due->retry_at = 0;
	return due;
}
