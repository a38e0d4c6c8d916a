/*
 * store.c
 *		The table that holds the rows of open windows, in chunks.
 *
 * A chunk is up to a page of packed rows from one batch, which all belong to the same windows.
 * Batches only insert chunks, so any number of workers can fill one window without waiting for each
 * other.  Only the closing of windows deletes chunks.
 *
 * We scan the table's indexes ourselves.  The table is nearly empty while a stream is caught up and
 * huge during a backlog, so a planner's statistics on it would always be wrong.  Every scan has a
 * lower bound, which keeps it away from the dead entries of windows that have closed.
 *
 * Sessions look up a key for nearly every chunk.  So the index has a hash of the stream and the
 * key, which is quicker to compare, and a scan passes over the chunks of other keys with the same
 * hash.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/indexing.h"
#include "commands/sequence.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/internal.h"
#include "window/store.h"

/* With the other columns, a pack of this size fits in a page, and so is not toasted. */
#define PACK_BYTES (BLCKSZ - 256)

#define SCAN_KEYS 3

typedef enum Column
{
	COLUMN_ID,
	COLUMN_FIRST_AT,
	COLUMN_LAST_AT,
	COLUMN_KEY_HASH,
	COLUMN_STREAM,
	COLUMN_ROW_COUNT,
	COLUMN_KEY,
	COLUMN_ROWS,
	COLUMNS
} Column;

struct ChunkScan
{
	Store *store;
	Relation index; /* NULL until the scan is first used */
	IndexScanDesc scan;
	ScanKeyData keys[SCAN_KEYS];
	TupleTableSlot *slot;
	const bytea *key; /* NULL in a scan by time */
	Chunk chunk;
};

struct Store
{
	int32 stream;
	Snapshot snapshot;
	Oid schema;
	Relation table;
	MemoryContext context;
	ChunkScan by_time;
	ChunkScan by_key;

	/* Set by the first insert. */
	CatalogIndexState indexes;
	Oid sequence;
};

const bytea *
store_no_key(void)
{
	static int64 empty;

	SET_VARSIZE(&empty, VARHDRSZ);
	return (const bytea *) &empty;
}

Store *
store_open(int32 stream, Snapshot snapshot, LOCKMODE lock)
{
	Store *store = palloc0(sizeof(Store));

	store->stream = stream;
	store->snapshot = snapshot;
	store->schema = internal_schema();
	store->table = table_open(get_relname_relid("window_chunk", store->schema), lock);
	store->context = CurrentMemoryContext;
	return store;
}

static void
end_scan(ChunkScan *scan)
{
	if (!scan->index)
		return;
	ExecDropSingleTupleTableSlot(scan->slot);
	index_endscan(scan->scan);
	index_close(scan->index, NoLock);
}

void
store_close(Store *store)
{
	end_scan(&store->by_time);
	end_scan(&store->by_key);
	if (store->indexes)
		CatalogCloseIndexes(store->indexes);
	table_close(store->table, NoLock);
}

static Datum
hash_key(const Store *store, const bytea *key)
{
	return hash_any_extended((const unsigned char *) VARDATA_ANY(key), (int) VARSIZE_ANY_EXHDR(key),
							 store->stream);
}

void
store_insert(Store *store, const Extent *extent, const Packer *packer, StringInfo rows)
{
	bool nulls[COLUMNS] = {false};
	Datum values[COLUMNS] = {[COLUMN_FIRST_AT] = TimestampTzGetDatum(extent->first_at),
							 [COLUMN_LAST_AT] = TimestampTzGetDatum(extent->last_at),
							 [COLUMN_KEY_HASH] = hash_key(store, extent->key),
							 [COLUMN_STREAM] = Int32GetDatum(store->stream),
							 [COLUMN_KEY] = PointerGetDatum(extent->key)};

	if (!store->indexes)
	{
		MemoryContext caller = MemoryContextSwitchTo(store->context);

		store->indexes = CatalogOpenIndexes(store->table);
		store->sequence = get_relname_relid("window_chunk_id_seq", store->schema);
		MemoryContextSwitchTo(caller);
	}
	for (rows->cursor = 0; rows->cursor < rows->len;)
	{
		int count;
		bytea *pack = pack_take(packer, rows, PACK_BYTES, &count);
		HeapTuple tuple;

		CHECK_FOR_INTERRUPTS();
		values[COLUMN_ID] = Int64GetDatum(nextval_internal(store->sequence, false));
		values[COLUMN_ROW_COUNT] = Int32GetDatum(count);
		values[COLUMN_ROWS] = PointerGetDatum(pack);
		tuple = heap_form_tuple(RelationGetDescr(store->table), values, nulls);
		CatalogTupleInsertWithInfo(store->table, tuple, store->indexes);
		heap_freetuple(tuple);
		pfree(pack);
	}
	resetStringInfo(rows);
}

/* Both indexes start with one column that `first` gives, and go on with last_at. */
static ChunkScan *
restart_scan(Store *store, ChunkScan *scan, const char *index, RegProcedure equals, Datum first,
			 TimestampTz low, TimestampTz high)
{
	MemoryContext caller = MemoryContextSwitchTo(store->context);

	if (!scan->index)
	{
		scan->store = store;
		scan->index = index_open(get_relname_relid(index, store->schema), AccessShareLock);
		scan->scan = compat_index_beginscan(store->table, scan->index, store->snapshot, SCAN_KEYS);
		scan->slot = table_slot_create(store->table, NULL);
		ScanKeyInit(&scan->keys[0], 1, BTEqualStrategyNumber, equals, 0);
		ScanKeyInit(&scan->keys[1], 2, BTGreaterEqualStrategyNumber, F_TIMESTAMPTZ_GE, 0);
		ScanKeyInit(&scan->keys[2], 2, BTLessEqualStrategyNumber, F_TIMESTAMPTZ_LE, 0);
	}
	scan->keys[0].sk_argument = first;
	scan->keys[1].sk_argument = TimestampTzGetDatum(low);
	scan->keys[2].sk_argument = TimestampTzGetDatum(high);
	index_rescan(scan->scan, scan->keys, SCAN_KEYS, NULL, 0);
	MemoryContextSwitchTo(caller);
	return scan;
}

ChunkScan *
store_scan_by_time(Store *store, TimestampTz low, TimestampTz high)
{
	return restart_scan(store, &store->by_time, "window_chunk_time", F_INT4EQ,
						Int32GetDatum(store->stream), low, high);
}

ChunkScan *
store_scan_by_key(Store *store, const bytea *key, TimestampTz low, TimestampTz high)
{
	store->by_key.key = key;
	return restart_scan(store, &store->by_key, "window_chunk_pkey", F_INT8EQ, hash_key(store, key),
						low, high);
}

static bool
has_wanted_key(const ChunkScan *scan, const Datum *values)
{
	const bytea *key = (const bytea *) DatumGetPointer(values[COLUMN_KEY]);

	return DatumGetInt32(values[COLUMN_STREAM]) == scan->store->stream &&
		   VARSIZE_ANY_EXHDR(key) == VARSIZE_ANY_EXHDR(scan->key) &&
		   memcmp(VARDATA_ANY(key), VARDATA_ANY(scan->key), VARSIZE_ANY_EXHDR(key)) == 0;
}

const Chunk *
store_next(ChunkScan *scan, ScanDirection direction)
{
	const Datum *values = scan->slot->tts_values;

	do
	{
		CHECK_FOR_INTERRUPTS();
		if (!index_getnext_slot(scan->scan, direction, scan->slot))
			return NULL;
		slot_getallattrs(scan->slot);
	} while (scan->key && !has_wanted_key(scan, values));

	scan->chunk = (Chunk){{DatumGetTimestampTz(values[COLUMN_FIRST_AT]),
						   DatumGetTimestampTz(values[COLUMN_LAST_AT]),
						   (const bytea *) DatumGetPointer(values[COLUMN_KEY])},
						  DatumGetInt64(values[COLUMN_ID]),
						  DatumGetInt32(values[COLUMN_ROW_COUNT])};
	return &scan->chunk;
}

void
store_unpack(ChunkScan *scan, Unpacker *unpacker, Tuplestorestate *rows)
{
	Datum stored = scan->slot->tts_values[COLUMN_ROWS];
	bytea *pack = DatumGetByteaPP(stored);

	pack_unpack(unpacker, pack, rows);
	if (PointerGetDatum(pack) != stored)
		pfree(pack);
}

void
store_delete(ChunkScan *scan)
{
	simple_heap_delete(scan->store->table, &scan->slot->tts_tid);
}

bool
store_is_empty(int32 stream)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	Store *store = store_open(stream, snapshot, AccessShareLock);
	bool is_empty =
		!store_next(store_scan_by_time(store, DT_NOBEGIN, DT_NOEND), BackwardScanDirection);

	store_close(store);
	UnregisterSnapshot(snapshot);
	return is_empty;
}

void
window_store_clear(int32 stream)
{
	static Statement query = {"DELETE FROM kafkastream_internal.window_chunk WHERE stream_id = $1",
							  {INT4OID}};

	(void) internal_run(&query, ARG_INT(stream));
}
