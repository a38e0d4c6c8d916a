/*
 * summary.c
 *		Says which segments of a shard may have an id, and which segment is open to new entries.
 *
 * Searching all 64 segments for every id would bring the whole index back into the cache.  Instead
 * the summary has a mark of three bytes for each entry outside the open segment: 18 bits of the
 * entry's place, and its segment.  A row holds the few hundred marks of one range of places, a
 * bucket.
 *
 * To locate an id, we read its bucket's row and look for marks with the same 18 bits.  With 320
 * marks in a row, about one new id in 800 has a false match, which costs one search of the index.
 *
 * Rows are never updated.  segment.c writes a new edition of the summary bucket by bucket, and
 * deletes the previous edition as it goes, so a shard's last row says how far that has come.  The
 * edition is part of the key, so a reader never meets the dead rows that an old snapshot keeps.
 *
 * The summary is derived from the entries, and is not dumped.  While there is none, every segment
 * that is in use may have the id.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/indexing.h"
#include "storage/bufmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "common/internal.h"
#include "dedup/summary.h"

#define MARK_BYTES (DEDUP_MARK_BITS / BITS_PER_BYTE)

/* From the top, a row's key is the shard, the edition and the bucket. */
#define EDITION_SHIFT DEDUP_MAX_BUCKET_BITS
#define LAST_EDITION ((INT64CONST(1) << (DEDUP_SHARD_SHIFT - EDITION_SHIFT)) - 1)
#define LAST_BUCKET ((INT64CONST(1) << EDITION_SHIFT) - 1)

/*
 * Hints save the index search, which is half of the cost of a lookup.  A summary with more than
 * 2^HINT_BUCKET_BITS rows gets none, since a hint would seldom be used twice.
 */
#define HINT_BUCKET_BITS 13
#define HINTS_AT_ONCE 64

typedef enum Field
{
	FIELD_KEY,
	FIELD_BUCKET_BITS,
	FIELD_OPEN_SEGMENT,
	FIELD_MARKS,
	FIELDS
} Field;

typedef struct Marks
{
	const uint8 *bytes;
	int count;
	bytea *copy; /* of a toasted row, for the caller to free; or NULL */
} Marks;

/* Where this process last saw a bucket's row.  The row may have moved, so we check its key. */
typedef struct Hint
{
	ItemPointerData row;
	uint16 edition;
} Hint;

static Hint *hints = NULL;

Oid
dedup_summary_table(void)
{
	return get_relname_relid("dedup_summary", internal_schema());
}

DedupSummary
dedup_summary_open(const DedupShard *shard, LOCKMODE mode)
{
	DedupSummary summary = {.shard = shard, .mode = mode};

	summary.table = table_open(dedup_summary_table(), mode);
	summary.index = index_open(get_relname_relid("dedup_summary_pkey", internal_schema()), mode);
	summary.row = table_slot_create(summary.table, NULL);
	return summary;
}

void
dedup_summary_release(DedupSummary *summary)
{
	ExecClearTuple(summary->row);
	if (summary->scan)
		index_endscan(summary->scan);
	if (summary->snapshot && IsMVCCSnapshot(summary->snapshot))
		UnregisterSnapshot(summary->snapshot);
	summary->scan = NULL;
	summary->snapshot = NULL;
	summary->pages = 0;
}

void
dedup_summary_close(DedupSummary *summary)
{
	dedup_summary_release(summary);
	ExecDropSingleTupleTableSlot(summary->row);
	index_close(summary->index, summary->mode);
	table_close(summary->table, summary->mode == AccessShareLock ? AccessShareLock : NoLock);
}

static int64
key_of(const DedupSummary *summary, int64 edition, int64 bucket)
{
	return (int64) summary->shard->number << DEDUP_SHARD_SHIFT | edition << EDITION_SHIFT | bucket;
}

static IndexScanDesc
scan_keys(const DedupSummary *summary, int64 low, int64 high, bool wants_keys)
{
	IndexScanDesc scan =
		compat_index_beginscan(summary->table, summary->index, summary->snapshot, 2);
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], 1, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(low));
	ScanKeyInit(&keys[1], 1, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(high));
	scan->xs_want_itup = wants_keys;
	index_rescan(scan, keys, 2, NULL, 0);
	return scan;
}

/* Finds the newest edition up to `max_number`.  Returns the place at which its rows end. */
static int64
find_edition(DedupSummary *summary, int64 max_number, DedupEdition *edition)
{
	IndexScanDesc scan =
		scan_keys(summary, key_of(summary, 0, 0), key_of(summary, max_number, LAST_BUCKET), false);
	int64 reached = DEDUP_PLACES;

	*edition = (DedupEdition){0};
	if (index_getnext_slot(scan, BackwardScanDirection, summary->row))
	{
		const Datum *values = summary->row->tts_values;
		int64 key;

		slot_getallattrs(summary->row);
		key = DatumGetInt64(values[FIELD_KEY]);
		edition->number = key >> EDITION_SHIFT & LAST_EDITION;
		edition->bucket_bits = DatumGetInt16(values[FIELD_BUCKET_BITS]);
		edition->open_segment = DatumGetInt16(values[FIELD_OPEN_SEGMENT]);
		reached = ((key & LAST_BUCKET) + 1) << dedup_summary_bucket_shift(edition);
	}
	ExecClearTuple(summary->row);
	index_endscan(scan);
	return reached;
}

bool
dedup_summary_read(DedupSummary *summary, bool locked)
{
	int64 number = summary->newest.number;
	int64 reached = summary->reached;

	/* A catalog snapshot is the one fresh kind that can be had in parallel mode. */
	dedup_summary_release(summary);
	summary->snapshot =
		locked ? SnapshotSelf
			   : RegisterSnapshot(GetCatalogSnapshot(RelationGetRelid(summary->table)));

	summary->reached = find_edition(summary, LAST_EDITION, &summary->newest);
	summary->previous = summary->newest;
	if (summary->reached < DEDUP_PLACES)
		(void) find_edition(summary, summary->newest.number - 1, &summary->previous);
	summary->used = summary->previous.number == 0 ? dedup_shard_used_segments(summary->shard) : 0;
	return summary->newest.number != number || summary->reached != reached;
}

static Hint *
hint_for(const DedupSummary *summary, int64 bucket)
{
	if (!hints)
		hints = MemoryContextAllocZero(TopMemoryContext,
									   sizeof(Hint) * (DEDUP_SHARDS << HINT_BUCKET_BITS));
	return &hints[bucket * DEDUP_SHARDS + summary->shard->number];
}

/* Fills in the hints for a bucket and its neighbours, with one scan of the index. */
static void
gather_hints(const DedupSummary *summary, const DedupEdition *edition, int64 bucket)
{
	int64 low = key_of(summary, edition->number, bucket - bucket % HINTS_AT_ONCE);
	IndexScanDesc scan = scan_keys(summary, low, low + HINTS_AT_ONCE - 1, true);
	bool isnull;

	while (index_getnext_tid(scan, ForwardScanDirection))
	{
		int64 key = DatumGetInt64(index_getattr(scan->xs_itup, 1, scan->xs_itupdesc, &isnull));

		*hint_for(summary, key & LAST_BUCKET) = (Hint){scan->xs_heaptid, (uint16) edition->number};
	}
	index_endscan(scan);
}

/* Fetches a bucket's row into summary->row.  Returns false if the hint was wrong. */
static bool
fetch_by_hint(DedupSummary *summary, const DedupEdition *edition, int64 bucket)
{
	Hint *hint = hint_for(summary, bucket);
	bool isnull;

	if (hint->edition != (uint16) edition->number)
		gather_hints(summary, edition, bucket);
	if (summary->pages == 0)
		summary->pages = RelationGetNumberOfBlocks(summary->table);
	if (ItemPointerIsValid(&hint->row) && ItemPointerGetBlockNumber(&hint->row) < summary->pages &&
		table_tuple_fetch_row_version(summary->table, &hint->row, summary->snapshot,
									  summary->row) &&
		DatumGetInt64(slot_getattr(summary->row, FIELD_KEY + 1, &isnull)) ==
			key_of(summary, edition->number, bucket))
		return true;
	hint->edition = (uint16) (edition->number - 1);
	return false;
}

/* Fetches a bucket's row into summary->row through the index. */
static void
fetch_by_key(DedupSummary *summary, const DedupEdition *edition, int64 bucket)
{
	ScanKeyData key;

	if (!summary->scan)
		summary->scan =
			compat_index_beginscan(summary->table, summary->index, summary->snapshot, 1);
	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum(key_of(summary, edition->number, bucket)));
	index_rescan(summary->scan, &key, 1, NULL, 0);
	if (!index_getnext_slot(summary->scan, ForwardScanDirection, summary->row))
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("a row of the dedup summary is missing"),
				errhint("Truncate kafkastream_internal.dedup_summary, and it will be rebuilt."));
}

static Marks
marks_of_row(const DedupSummary *summary)
{
	bool isnull;
	Datum stored = slot_getattr(summary->row, FIELD_MARKS + 1, &isnull);
	bytea *marks = DatumGetByteaPP(stored);

	return (Marks){(const uint8 *) VARDATA_ANY(marks), (int) VARSIZE_ANY_EXHDR(marks) / MARK_BYTES,
				   PointerGetDatum(marks) != stored ? marks : NULL};
}

static inline uint32
mark_at(Marks marks, int position)
{
	const uint8 *bytes = marks.bytes + (size_t) position * MARK_BYTES;

	return (uint32) bytes[0] << 16 | (uint32) bytes[1] << 8 | bytes[2];
}

DedupSegments
dedup_summary_locate(DedupSummary *summary, int64 hash, int *open_segment)
{
	int64 place = DEDUP_PLACE_OF(hash);
	const DedupEdition *edition = place < summary->reached ? &summary->newest : &summary->previous;
	int shift = dedup_summary_bucket_shift(edition);
	DedupSegments segments = DEDUP_SEGMENT(edition->open_segment);
	uint32 lowest = (uint32) (place >> (shift - DEDUP_MARK_PLACE_BITS) << DEDUP_MARK_SEGMENT_BITS) &
					((1U << DEDUP_MARK_BITS) - 1);
	Marks marks;
	int position;

	Assert(summary->snapshot != NULL);
	*open_segment = edition->open_segment;
	if (edition->number == 0)
		return summary->used;

	if (!summary->uses_hints || edition->bucket_bits > HINT_BUCKET_BITS ||
		!fetch_by_hint(summary, edition, place >> shift))
		fetch_by_key(summary, edition, place >> shift);
	marks = marks_of_row(summary);

	/* Marks are evenly spread, so a guess touches less memory than a binary search. */
	position = (int) ((uint64) lowest * marks.count >> DEDUP_MARK_BITS);
	while (position > 0 && mark_at(marks, position - 1) >= lowest)
		position--;
	for (; position < marks.count && mark_at(marks, position) < lowest + DEDUP_SEGMENTS; position++)
	{
		if (mark_at(marks, position) >= lowest)
			segments |= DEDUP_SEGMENT(mark_at(marks, position) - lowest);
	}
	if (marks.copy)
		pfree(marks.copy);
	return segments;
}

uint32 *
dedup_summary_take_row(DedupSummary *summary, const DedupEdition *edition, int64 bucket, int *count)
{
	Marks marks;
	uint32 *taken;

	fetch_by_key(summary, edition, bucket);
	marks = marks_of_row(summary);
	taken = palloc(marks.count * sizeof(uint32));
	for (int i = 0; i < marks.count; i++)
		taken[i] = mark_at(marks, i);
	*count = marks.count;
	if (marks.copy)
		pfree(marks.copy);
	simple_heap_delete(summary->table, &summary->row->tts_tid);
	return taken;
}

void
dedup_summary_add_row(DedupSummary *summary, const DedupEdition *edition, int64 bucket,
					  const uint32 *marks, int count)
{
	size_t size = VARHDRSZ + (size_t) count * MARK_BYTES;
	bytea *packed = palloc(size);
	uint8 *cursor = (uint8 *) VARDATA(packed);
	Datum values[FIELDS] = {Int64GetDatum(key_of(summary, edition->number, bucket)),
							Int16GetDatum((int16) edition->bucket_bits),
							Int16GetDatum((int16) edition->open_segment), PointerGetDatum(packed)};
	bool nulls[FIELDS] = {false};

	SET_VARSIZE(packed, size);
	for (int i = 0; i < count; i++)
	{
		*cursor++ = (uint8) (marks[i] >> 16);
		*cursor++ = (uint8) (marks[i] >> 8);
		*cursor++ = (uint8) marks[i];
	}
	CatalogTupleInsert(summary->table,
					   heap_form_tuple(RelationGetDescr(summary->table), values, nulls));
}
