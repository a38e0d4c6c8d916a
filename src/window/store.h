/*
 * store.h
 *		The table that holds the rows of open windows, in chunks.
 */
#ifndef KAFKASTREAM_WINDOW_STORE_H
#define KAFKASTREAM_WINDOW_STORE_H

#include "access/sdir.h"
#include "datatype/timestamp.h"
#include "storage/lockdefs.h"
#include "utils/snapshot.h"

#include "common/compat.h"
#include "window/pack.h"

/*
 * Which windows a chunk's rows belong to.  With fixed windows, those are the windows that end from
 * `first_at` to `last_at`, and the key is empty.  With sessions, `first_at` and `last_at` are the
 * start and the end of a session of just these rows, and the key stands for `session_by`.
 */
typedef struct Extent
{
	TimestampTz first_at;
	TimestampTz last_at;
	const bytea *key;
} Extent;

typedef struct Store Store;
typedef struct ChunkScan ChunkScan;

/* What a scan has found.  It is good until the scan moves on. */
typedef struct Chunk
{
	Extent extent;
	int64 id;
	int32 row_count;
} Chunk;

/* The key of every chunk of fixed windows. */
extern const bytea *store_no_key(void);

static inline bool
store_is_session_key(const bytea *key)
{
	return VARSIZE_ANY_EXHDR(key) > 0;
}

/*
 * Opens the chunks of one partition, or of WHOLE_STREAM.  Scans use `snapshot`, which the caller
 * keeps registered or active.  Closing ends them.
 */
extern Store *store_open(int32 stream, int32 partition, Snapshot snapshot, LOCKMODE lock);
extern void store_close(Store *store);

/* Stores the rows that pack_row() has gathered, and empties `rows`. */
extern void store_insert(Store *store, const Extent *extent, const Packer *packer, StringInfo rows);

/* Stores the chunk with its id or, for a NULL `pack`, deletes any with its key, last_at and id. */
extern void store_restore(Store *store, const Chunk *chunk, const bytea *pack);

/*
 * Start or restart a scan of the chunks whose last_at is from `low` to `high`, inclusive.  A store
 * has one scan of each kind.  Both are in the order of last_at, and a key's chunks then in the
 * order of id.  `key` must last as long as the scan is used.
 */
extern ChunkScan *store_scan_by_time(Store *store, TimestampTz low, TimestampTz high);
extern ChunkScan *store_scan_by_key(Store *store, const bytea *key, TimestampTz low,
									TimestampTz high);

/* NULL at the end. */
extern const Chunk *store_next(ChunkScan *scan, ScanDirection direction);

/* These act on the chunk that store_next() has returned. */
extern void store_unpack(ChunkScan *scan, Unpacker *unpacker, Tuplestorestate *rows);
extern void store_delete(ChunkScan *scan);

/* The partitions that have chunks in the snapshot, in order.  Outside a group: WHOLE_STREAM, or
 * none. */
extern List *store_partitions(int32 stream, Snapshot snapshot);

/* Whether the stream has no chunk, in the latest snapshot. */
extern bool store_is_empty(int32 stream);

/* Raises an error unless the rows of one stored chunk, if there is any, have these columns. */
extern void store_check_columns(int32 stream, TupleDesc columns);

/* Deletes all of the stream's chunks.  Call it under the fence. */
extern void window_store_clear(int32 stream);

#endif
