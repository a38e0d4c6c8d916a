/*
 * document_cache.c
 *		Lets all of the readers in a pipeline share one parse of each record's value.
 *
 * dedup_by, each parameter of the processor, the target and a kafka_value column each have a
 * reader.  A stage runs for the whole batch before the next one starts, so the first reader's
 * results must be kept for the batch.  They are found by the address of their record.
 *
 * A stream with only one reader, such as a plain table load, keeps nothing after its first batch.
 */
#include "postgres.h"

#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "format/document_cache.h"

/* A parsed value can take 16 times its text.  Beyond this, each reader parses the rest itself. */
#define MAX_CACHE_BYTES ((Size) 16 * 1024 * 1024)

void
document_cache_begin(DocumentCache *cache, int count)
{
	Assert(!cache->entries);
	if (cache->has_run && cache->readers < 2)
		return;
	cache->context = AllocSetContextCreate(CurrentMemoryContext, "kafkastream documents",
										   ALLOCSET_DEFAULT_SIZES);
	cache->mask = pg_nextpower2_32(2 * count) - 1;
	cache->entries = palloc0((cache->mask + (Size) 1) * sizeof(CachedDocument));
}

void
document_cache_end(DocumentCache *cache)
{
	cache->has_run = true;
	if (!cache->entries)
		return;
	MemoryContextDelete(cache->context);
	pfree(cache->entries);
	cache->entries = NULL;
}

CachedDocument *
document_cache_find(DocumentCache *cache, const Record *record)
{
	if (!cache->entries)
		return NULL;

	/* A batch's records are in an array, so this walks the entries in order, as CPU caches like. */
	for (uint32 at = (uint32) ((uintptr_t) record / sizeof(Record));; at++)
	{
		CachedDocument *entry = &cache->entries[at & cache->mask];

		if (entry->record == record)
			return entry;
		if (!entry->record)
			return MemoryContextMemAllocated(cache->context, false) < MAX_CACHE_BYTES ? entry
																					  : NULL;
	}
}
