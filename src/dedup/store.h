/*
 * store.h
 *		The names and owners of dedup stores.
 */
#ifndef KAFKASTREAM_DEDUP_STORE_H
#define KAFKASTREAM_DEDUP_STORE_H

#include "nodes/pg_list.h"

#include "stream/stream.h"

/*
 * The store's id.  If there is none, it is created for the current user or, without `create`, the
 * result is 0.  Raises an error if it is another role's.  While there is a
 * ChangeSink, it is the store of that sink's partition.
 */
extern int32 dedup_store_open(const char *name, bool create);
extern int32 dedup_store_open_partition(const Stream *stream, const char *name, int32 partition);

/* Gives the stream the store of its name if it needs one, and has its store follow its owner. */
extern void dedup_store_attach(const Stream *stream, bool per_partition);

/* The store that the stream has used, or 0. */
extern int32 dedup_store_of(int32 stream);

/* The stream's stores vanish at once, and their entries are purged later. */
extern void dedup_store_drop(int32 stream);
extern void dedup_store_drop_partitions(int32 stream, List *partitions);

/* The ids of those that are in use, or that were dropped. */
extern List *dedup_store_list(bool dropped);
extern void dedup_store_delete(int32 store);

#endif
