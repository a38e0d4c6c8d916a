/*
 * holds.h
 *		Tells a worker whether a record's ordering key is on hold.
 */
#ifndef KAFKASTREAM_WORKER_HOLDS_H
#define KAFKASTREAM_WORKER_HOLDS_H

#include "stream/dead_letter.h"
#include "stream/expression.h"
#include "stream/stream.h"

/* Lasts for one transaction.  Set `stream`, and leave the rest zero. */
typedef struct HoldFinder
{
	const Stream *stream;
	Expression *order_by; /* compiled at its first use */
} HoldFinder;

/*
 * Call it before each batch.  `version` must change whenever a key is put on hold, which empties
 * the cache.  The holds that were returned for earlier batches may be freed.
 */
extern void holds_begin_batch(uint64 version);

/* The hold on the record's key, whose hash is given, or NULL if that key is free. */
extern const Hold *holds_find(HoldFinder *finder, const Record *record, uint64 hash);

/* The same for a record that puts its key on hold, so the result is never NULL. */
extern const Hold *holds_start(HoldFinder *finder, const Record *record, uint64 hash);

#endif
