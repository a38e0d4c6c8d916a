/*
 * shard.h
 *		One of the tables that hold dedup entries, and the layout of an entry's hash.
 */
#ifndef KAFKASTREAM_DEDUP_SHARD_H
#define KAFKASTREAM_DEDUP_SHARD_H

#include "nodes/pg_list.h"
#include "storage/itemptr.h"
#include "storage/lockdefs.h"
#include "utils/relcache.h"

/*
 * From the top, a stored hash is the part, the shelf, the place and the low bits of the store.  The
 * id decides the part and the place.  The shelf is the one that was open when it was stored.
 */
#define DEDUP_SHARDS 16
#define DEDUP_SEGMENTS 64
#define DEDUP_PLACE_BITS 45
#define DEDUP_PLACES (INT64CONST(1) << DEDUP_PLACE_BITS)

#define DEDUP_SHARD_SHIFT 59
#define DEDUP_SEGMENT_SHIFT 53
#define DEDUP_PLACE_SHIFT 8

#define DEDUP_SHARD_OF(hash) ((int) ((hash) >> DEDUP_SHARD_SHIFT))
#define DEDUP_SEGMENT_OF(hash) ((int) ((hash) >> DEDUP_SEGMENT_SHIFT) & (DEDUP_SEGMENTS - 1))
#define DEDUP_PLACE_OF(hash) (((hash) >> DEDUP_PLACE_SHIFT) & (DEDUP_PLACES - 1))
#define DEDUP_IN_SEGMENT(hash, segment) ((hash) | (int64) (segment) << DEDUP_SEGMENT_SHIFT)

/* A bit for each. */
typedef uint64 DedupSegments;

#define DEDUP_SEGMENT(segment) (UINT64CONST(1) << (segment))

typedef enum DedupColumn
{
	COLUMN_HASH,
	COLUMN_EXPIRES_AT,
	COLUMN_FIRST_SEEN,
	COLUMN_OFFSET,
	COLUMN_STORE,
	COLUMN_ORDINAL,
	COLUMN_ID,
	COLUMNS
} DedupColumn;

/* While REINDEX CONCURRENTLY runs there are more indexes than the two, and each must be kept up. */
typedef struct DedupShard
{
	int number;
	LOCKMODE mode;
	Relation table;
	List *indexes;
} DedupShard;

extern DedupShard dedup_shard_open(int number, LOCKMODE mode);
extern void dedup_shard_close(DedupShard *shard);

/* A valid index that starts with this column: the hash or the store. */
extern Relation dedup_shard_index(const DedupShard *shard, DedupColumn column);
extern bool dedup_shard_index_starts_with(Relation index, DedupColumn column);

/* Keeps the open shelves as they are, if shared.  It is held until unlocked or the commit. */
extern void dedup_shard_lock(const DedupShard *shard, LOCKMODE mode);
extern void dedup_shard_unlock(const DedupShard *shard, LOCKMODE mode);

/* Returns false if somebody else has deleted it or, unless we `wait`, is doing so. */
extern bool dedup_shard_delete(const DedupShard *shard, ItemPointer entry, bool wait);

/*
 * Calls `visit` for the hashes from `low` to `high`, in order, until it returns false.  Only the
 * index is read, so they include those of entries that are uncommitted or deleted.
 */
typedef bool (*DedupVisitor)(int64 hash, void *argument);
extern void dedup_shard_scan(const DedupShard *shard, int64 low, int64 high, DedupVisitor visit,
							 void *argument);

/* The same for a shelf's places, from `from` until `until`. */
extern void dedup_shard_scan_segment(const DedupShard *shard, int segment, int64 from, int64 until,
									 DedupVisitor visit, void *argument);

/* The shelves that have anything on them, and the first. */
extern DedupSegments dedup_shard_used_segments(const DedupShard *shard);

#endif
