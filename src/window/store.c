/*
 * store.c
 *		The table that holds the rows of open windows, in chunks.
 *
 * A chunk is up to a page of packed rows from one batch, which all belong to the same windows.
 * Batches only insert chunks, so any number of workers can fill one window without waiting for each
 * other.  A chunk is deleted when its windows close.
 *
 * We scan the table's indexes ourselves.  The table is nearly empty while a stream is caught up and
 * huge during a backlog, so a planner's statistics on it would always be wrong.  Every scan has a
 * lower bound, which keeps it away from the dead entries of windows that have closed.
 *
 * Sessions look up a key for nearly every chunk.  So the index has a hash of the stream, the
 * partition and the key, which is quicker to compare, and a scan passes over the chunks of other
 * keys with the same hash.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "commands/sequence.h"
#include "common/hashfn.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/internal.h"
#include "stream/changes.h"
#include "window/store.h"

/* With the other columns, a pack of this size fits in a page, and so is not toasted. */
#define PACK_BYTES (BLCKSZ - 256)

#define MAX_SCAN_KEYS 4

typedef enum Column
{
	COLUMN_ID,
	COLUMN_FIRST_AT,
	COLUMN_LAST_AT,
	COLUMN_KEY_HASH,
	COLUMN_STREAM,
	COLUMN_PARTITION,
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
	ScanKeyData keys[MAX_SCAN_KEYS];
	int key_count;
	TupleTableSlot *slot;
	const bytea *key; /* NULL in a scan by time */
	Chunk chunk;
};

struct Store
{
	int32 stream;
	int32 partition;
	Snapshot snapshot;
	Oid schema;
	Relation table;
	MemoryContext context;
	ChunkScan by_time;
	ChunkScan by_key;

	/* Set when they are first needed. */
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
store_open(int32 stream, int32 partition, Snapshot snapshot, LOCKMODE lock)
{
	Store *store = palloc0(sizeof(Store));

	store->stream = stream;
	store->partition = partition;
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
							 (uint64) (store->partition - WHOLE_STREAM) << 32 |
								 (uint32) store->stream);
}

static void
insert_chunk(Store *store, const Chunk *chunk, const bytea *pack)
{
	bool nulls[COLUMNS] = {false};
	Datum values[COLUMNS] = {[COLUMN_ID] = Int64GetDatum(chunk->id),
							 [COLUMN_FIRST_AT] = TimestampTzGetDatum(chunk->extent.first_at),
							 [COLUMN_LAST_AT] = TimestampTzGetDatum(chunk->extent.last_at),
							 [COLUMN_KEY_HASH] = hash_key(store, chunk->extent.key),
							 [COLUMN_STREAM] = Int32GetDatum(store->stream),
							 [COLUMN_PARTITION] = Int32GetDatum(store->partition),
							 [COLUMN_ROW_COUNT] = Int32GetDatum(chunk->row_count),
							 [COLUMN_KEY] = PointerGetDatum(chunk->extent.key),
							 [COLUMN_ROWS] = PointerGetDatum(pack)};
	HeapTuple tuple = heap_form_tuple(RelationGetDescr(store->table), values, nulls);

	if (!store->indexes)
	{
		MemoryContext caller = MemoryContextSwitchTo(store->context);

		store->indexes = CatalogOpenIndexes(store->table);
		MemoryContextSwitchTo(caller);
	}
	CatalogTupleInsertWithInfo(store->table, tuple, store->indexes);
	heap_freetuple(tuple);
}

/* In a group, a chunk keeps its id on the next server, whose sequence could give the same again. */
static int64
new_id(Store *store)
{
	if (store->partition != WHOLE_STREAM)
		return pg_prng_int64(&pg_global_prng_state);
	if (!OidIsValid(store->sequence))
		store->sequence = get_relname_relid("window_chunk_id_seq", store->schema);
	return nextval_internal(store->sequence, false);
}

void
store_insert(Store *store, const Extent *extent, const Packer *packer, StringInfo rows)
{
	for (rows->cursor = 0; rows->cursor < rows->len;)
	{
		Chunk chunk = {*extent, new_id(store)};
		bytea *pack = pack_take(packer, rows, PACK_BYTES, &chunk.row_count);

		CHECK_FOR_INTERRUPTS();
		insert_chunk(store, &chunk, pack);
		if (changes_sink_of(store->stream))
			changes_sink->chunk_changed(&chunk, pack_columns(packer), pack);
		pfree(pack);
	}
	resetStringInfo(rows);
}

void
store_restore(Store *store, const Chunk *chunk, const bytea *pack)
{
	ScanKeyData keys[3];
	SysScanDesc scan;
	HeapTuple tuple;

	if (pack)
	{
		insert_chunk(store, chunk, pack);
		return;
	}
	ScanKeyInit(&keys[0], COLUMN_KEY_HASH + 1, BTEqualStrategyNumber, F_INT8EQ,
				hash_key(store, chunk->extent.key));
	ScanKeyInit(&keys[1], COLUMN_LAST_AT + 1, BTEqualStrategyNumber, F_TIMESTAMPTZ_EQ,
				TimestampTzGetDatum(chunk->extent.last_at));
	ScanKeyInit(&keys[2], COLUMN_ID + 1, BTEqualStrategyNumber, F_INT8EQ, Int64GetDatum(chunk->id));
	scan = systable_beginscan(store->table, get_relname_relid("window_chunk_pkey", store->schema),
							  true, SnapshotSelf, lengthof(keys), keys);
	if ((tuple = systable_getnext(scan)))
	{
		CommandCounterIncrement();
		simple_heap_delete(store->table, &tuple->t_self);
	}
	systable_endscan(scan);
}

/* Sets the scan's next condition, on that column of its index. */
static void
add_condition(ChunkScan *scan, AttrNumber column, StrategyNumber strategy, RegProcedure function,
			  Datum argument)
{
	ScanKeyInit(&scan->keys[scan->key_count++], column, strategy, function, argument);
}

/* Call this once the scan has its conditions on the columns of its index before last_at. */
static void
begin_scan(Store *store, ChunkScan *scan, const char *index)
{
	MemoryContext caller = MemoryContextSwitchTo(store->context);
	AttrNumber last_at = (AttrNumber) (scan->key_count + 1);

	add_condition(scan, last_at, BTGreaterEqualStrategyNumber, F_TIMESTAMPTZ_GE, 0);
	add_condition(scan, last_at, BTLessEqualStrategyNumber, F_TIMESTAMPTZ_LE, 0);
	scan->store = store;
	scan->index = index_open(get_relname_relid(index, store->schema), AccessShareLock);
	scan->scan =
		compat_index_beginscan(store->table, scan->index, store->snapshot, scan->key_count);
	scan->slot = table_slot_create(store->table, NULL);
	MemoryContextSwitchTo(caller);
}

static ChunkScan *
restart_scan(ChunkScan *scan, TimestampTz low, TimestampTz high)
{
	MemoryContext caller = MemoryContextSwitchTo(scan->store->context);

	scan->keys[scan->key_count - 2].sk_argument = TimestampTzGetDatum(low);
	scan->keys[scan->key_count - 1].sk_argument = TimestampTzGetDatum(high);
	index_rescan(scan->scan, scan->keys, scan->key_count, NULL, 0);
	MemoryContextSwitchTo(caller);
	return scan;
}

ChunkScan *
store_scan_by_time(Store *store, TimestampTz low, TimestampTz high)
{
	ChunkScan *scan = &store->by_time;

	if (!scan->index)
	{
		add_condition(scan, 1, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(store->stream));
		add_condition(scan, 2, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(store->partition));
		begin_scan(store, scan, "window_chunk_time");
	}
	return restart_scan(scan, low, high);
}

ChunkScan *
store_scan_by_key(Store *store, const bytea *key, TimestampTz low, TimestampTz high)
{
	ChunkScan *scan = &store->by_key;

	if (!scan->index)
	{
		add_condition(scan, 1, BTEqualStrategyNumber, F_INT8EQ, 0);
		begin_scan(store, scan, "window_chunk_pkey");
	}
	scan->key = key;
	scan->keys[0].sk_argument = hash_key(store, key);
	return restart_scan(scan, low, high);
}

static bool
has_wanted_key(const ChunkScan *scan, const Datum *values)
{
	const bytea *key = (const bytea *) DatumGetPointer(values[COLUMN_KEY]);

	return DatumGetInt32(values[COLUMN_STREAM]) == scan->store->stream &&
		   DatumGetInt32(values[COLUMN_PARTITION]) == scan->store->partition &&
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
	if (changes_sink_of(scan->store->stream))
		changes_sink->chunk_changed(&scan->chunk, NULL, NULL);
	simple_heap_delete(scan->store->table, &scan->slot->tts_tid);
}

/* We step from each partition's newest chunk to the next lower partition's, past no dead entries.
 */
List *
store_partitions(int32 stream, Snapshot snapshot)
{
	Relation table = table_open(internal_table("window_chunk"), AccessShareLock);
	Relation index = index_open(internal_table("window_chunk_time"), AccessShareLock);
	List *partitions = NIL;

	for (bool found = true; found;)
	{
		ScanKeyData keys[2];
		SysScanDesc scan;
		HeapTuple tuple;
		bool isnull;

		ScanKeyInit(&keys[0], COLUMN_STREAM + 1, BTEqualStrategyNumber, F_INT4EQ,
					Int32GetDatum(stream));
		ScanKeyInit(&keys[1], COLUMN_PARTITION + 1, BTLessStrategyNumber, F_INT4LT,
					Int32GetDatum(partitions != NIL ? linitial_int(partitions) : 0));
		scan = systable_beginscan_ordered(table, index, snapshot, partitions != NIL ? 2 : 1, keys);
		found = (tuple = systable_getnext_ordered(scan, BackwardScanDirection)) != NULL;
		if (found)
			partitions = lcons_int(DatumGetInt32(heap_getattr(tuple, COLUMN_PARTITION + 1,
															  RelationGetDescr(table), &isnull)),
								   partitions);
		systable_endscan_ordered(scan);
	}
	index_close(index, NoLock);
	table_close(table, NoLock);
	return partitions;
}

bool
store_is_empty(int32 stream)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	bool is_empty = store_partitions(stream, snapshot) == NIL;

	UnregisterSnapshot(snapshot);
	return is_empty;
}

void
store_check_columns(int32 stream, TupleDesc columns)
{
	/* Columns can be added, so take a chunk with the most.  These two bytes are their number. */
	static Statement query = {"SELECT rows FROM kafkastream_internal.window_chunk "
							  "WHERE stream_id = $1 ORDER BY substr(rows, 3, 2) DESC LIMIT 1",
							  {INT4OID}};
	Rows newest = internal_run(&query, ARG_INT(stream));
	Tuplestorestate *rows = tuplestore_begin_heap(false, false, PG_INT32_MAX);

	if (newest.count > 0)
		pack_unpack(pack_create_unpacker(columns), DatumGetByteaPP(internal_value(&newest, 0, 0)),
					rows);
	tuplestore_end(rows);
}

void
window_store_clear(int32 stream)
{
	static Statement query = {"DELETE FROM kafkastream_internal.window_chunk WHERE stream_id = $1",
							  {INT4OID}};

	(void) internal_run(&query, ARG_INT(stream));
}
