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
 * A stored hash is a bigint that is never negative.  From the top, its bits are:
 *
 *		4	shard		from the id
 *		6	segment		the segment that was open when the entry was stored
 *		45	place		from the id; where the entry sorts within its segment
 *		8	store		the low bits of the store's number
 *
 * A segment is therefore one range of the index, and an id has the same place in every segment.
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

/* A set of segments, with a bit for each. */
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

/*
 * An open shard.  It has two indexes, but more during REINDEX CONCURRENTLY, and all need entries.
 */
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

/*
 * Claims take this lock in ShareLock mode, which keeps the summary from changing.  Closing a
 * segment takes it in ExclusiveLock mode.  It is held until it is unlocked or the transaction ends.
 */
extern void dedup_shard_lock(const DedupShard *shard, LOCKMODE mode);
extern void dedup_shard_unlock(const DedupShard *shard, LOCKMODE mode);

/* Returns false if another transaction has deleted the entry or, unless we `wait`, is doing so. */
extern bool dedup_shard_delete(const DedupShard *shard, ItemPointer entry, bool wait);

/*
 * Calls `callback` for the hashes from `low` to `high`, in order, until it returns false.  Only the
 * index is read, so the hashes of uncommitted and deleted entries are included.
 */
typedef bool (*DedupScanCallback)(int64 hash, void *argument);
extern void dedup_shard_scan(const DedupShard *shard, int64 low, int64 high,
							 DedupScanCallback callback, void *argument);

/* The same for the places of one segment, from `from` up to but not including `until`. */
extern void dedup_shard_scan_segment(const DedupShard *shard, int segment, int64 from, int64 until,
									 DedupScanCallback callback, void *argument);

/* The segments that have any index entry.  Segment 0 is always included. */
extern DedupSegments dedup_shard_used_segments(const DedupShard *shard);

#endif
