/*
 * document_cache.h
 *		Lets all of the readers in a pipeline share one parse of each record's value.
 */
#ifndef KAFKASTREAM_FORMAT_DOCUMENT_CACHE_H
#define KAFKASTREAM_FORMAT_DOCUMENT_CACHE_H

#include "format/convert/convert.h"

/* A value as a reader has left it, once any envelope is taken off. */
typedef struct CachedDocument
{
	const Record *record; /* NULL in an unused entry */
	const Value *values;
	uint32 count;
	bool has_nul;
	Span json; /* as in Reader */
} CachedDocument;

typedef struct DocumentCache
{
	int readers;  /* how many share it; reader_create() counts them */
	bool has_run; /* until a batch has run, not all readers have been made */

	/* Between begin and end, if the cache is in use. */
	MemoryContext context;
	CachedDocument *entries;
	uint32 mask;
} DocumentCache;

/* For a batch of that many records, which must not move until document_cache_end(). */
extern void document_cache_begin(DocumentCache *cache, int count);
extern void document_cache_end(DocumentCache *cache);

/*
 * Returns the record's entry, or else an unused one for the caller to fill with memory from
 * cache->context.  Returns NULL if the record is not there and is not to be added.
 */
extern CachedDocument *document_cache_find(DocumentCache *cache, const Record *record);

#endif
