/*
 * part.h
 *		One of the tables that hold dedup entries, and the layout of an entry's hash.
 */
#ifndef KAFKASTREAM_DEDUP_PART_H
#define KAFKASTREAM_DEDUP_PART_H

#include "nodes/pg_list.h"
#include "storage/itemptr.h"
#include "storage/lockdefs.h"
#include "utils/relcache.h"

/*
 * From the top, a stored hash is the part, the shelf, the place and the low bits of the store.  The
 * id decides the part and the place.  The shelf is the one that was open when it was stored.
 */
#define DEDUP_PARTS 16
#define DEDUP_SHELVES 64
#define DEDUP_PLACE_BITS 45
#define DEDUP_PLACES (INT64CONST(1) << DEDUP_PLACE_BITS)

#define DEDUP_PART_SHIFT 59
#define DEDUP_SHELF_SHIFT 53
#define DEDUP_PLACE_SHIFT 8

#define DEDUP_PART_OF(hash) ((int) ((hash) >> DEDUP_PART_SHIFT))
#define DEDUP_SHELF_OF(hash) ((int) ((hash) >> DEDUP_SHELF_SHIFT) & (DEDUP_SHELVES - 1))
#define DEDUP_PLACE_OF(hash) (((hash) >> DEDUP_PLACE_SHIFT) & (DEDUP_PLACES - 1))
#define DEDUP_ON_SHELF(hash, shelf) ((hash) | (int64) (shelf) << DEDUP_SHELF_SHIFT)

/* A bit for each. */
typedef uint64 DedupShelves;

#define DEDUP_SHELF(shelf) (UINT64CONST(1) << (shelf))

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
typedef struct DedupPart
{
	int number;
	LOCKMODE mode;
	Relation table;
	List *indexes;
} DedupPart;

extern DedupPart dedup_part_open(int number, LOCKMODE mode);
extern void dedup_part_close(DedupPart *part);

/* A valid index that starts with this column: the hash or the store. */
extern Relation dedup_part_index(const DedupPart *part, DedupColumn column);
extern bool dedup_part_index_starts_with(Relation index, DedupColumn column);

/* Keeps the open shelves as they are, if shared.  It is held until unlocked or the commit. */
extern void dedup_part_lock(const DedupPart *part, LOCKMODE mode);
extern void dedup_part_unlock(const DedupPart *part, LOCKMODE mode);

/* Returns false if somebody else has deleted it or, unless we `wait`, is doing so. */
extern bool dedup_part_delete(const DedupPart *part, ItemPointer entry, bool wait);

/*
 * Calls `visit` for the hashes from `low` to `high`, in order, until it returns false.  Only the
 * index is read, so they include those of entries that are uncommitted or deleted.
 */
typedef bool (*DedupVisitor)(int64 hash, void *argument);
extern void dedup_part_scan(const DedupPart *part, int64 low, int64 high, DedupVisitor visit,
							void *argument);

/* The same for a shelf's places, from `from` until `until`. */
extern void dedup_part_scan_shelf(const DedupPart *part, int shelf, int64 from, int64 until,
								  DedupVisitor visit, void *argument);

/* The shelves that have anything on them, and the first. */
extern DedupShelves dedup_part_used_shelves(const DedupPart *part);

#endif
