/*
 * shard.c
 *		One of the tables that hold dedup entries: its locks, its rows and its index of hashes.
 *
 * Claims are too frequent to go through SQL, so the shards are read and written through the table
 * and index access methods.  dedup.c explains shards and segments.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/itup.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "common/internal.h"
#include "dedup/shard.h"

DedupShard
dedup_shard_open(int number, LOCKMODE mode)
{
	DedupShard shard = {number, mode};
	Oid schema = internal_schema();
	char name[NAMEDATALEN];
	ListCell *cell;

	Assert(IsTransactionState());
	/*
	 * A transaction opens the shards in any order, while a REINDEX of them all locks one after
	 * another.  Both start with shard 0, so that they cannot deadlock.
	 */
	if (mode != AccessShareLock)
		LockRelationOid(get_relname_relid("dedup_0", schema), mode);
	snprintf(name, sizeof(name), "dedup_%d", number);
	shard.table = table_open(get_relname_relid(name, schema), mode);
	foreach (cell, RelationGetIndexList(shard.table))
	{
		Relation index = index_open(lfirst_oid(cell), mode);

		if (index->rd_index->indisready)
			shard.indexes = lappend(shard.indexes, index);
		else
			index_close(index, mode);
	}
	return shard;
}

void
dedup_shard_close(DedupShard *shard)
{
	ListCell *cell;

	foreach (cell, shard->indexes)
		index_close(lfirst(cell), shard->mode);
	table_close(shard->table, NoLock);
}

bool
dedup_shard_index_starts_with(Relation index, DedupColumn column)
{
	return index->rd_index->indkey.values[0] == (int) column + 1;
}

Relation
dedup_shard_index(const DedupShard *shard, DedupColumn column)
{
	ListCell *cell;

	foreach (cell, shard->indexes)
	{
		Relation index = lfirst(cell);
		Form_pg_index form = index->rd_index;

		if (dedup_shard_index_starts_with(index, column) && form->indisvalid &&
			(column == COLUMN_HASH ||
			 (form->indnatts == 2 && form->indkey.values[1] == COLUMN_EXPIRES_AT + 1)))
			return index;
	}
	elog(ERROR, "table \"%s\" lacks a valid index", RelationGetRelationName(shard->table));
}

/* We lock the table as an object, because a relation lock would conflict with vacuum. */
void
dedup_shard_lock(const DedupShard *shard, LOCKMODE mode)
{
	LockDatabaseObject(RelationRelationId, RelationGetRelid(shard->table), 0, mode);
}

void
dedup_shard_unlock(const DedupShard *shard, LOCKMODE mode)
{
	UnlockDatabaseObject(RelationRelationId, RelationGetRelid(shard->table), 0, mode);
}

bool
dedup_shard_delete(const DedupShard *shard, ItemPointer entry, bool wait)
{
	TM_FailureData failure;

	return table_tuple_delete(shard->table, entry, GetCurrentCommandId(true), InvalidSnapshot,
							  InvalidSnapshot, wait, &failure, false) == TM_Ok;
}

void
dedup_shard_scan(const DedupShard *shard, int64 low, int64 high, DedupScanCallback callback,
				 void *argument)
{
	IndexScanDesc scan =
		compat_index_beginscan(shard->table, dedup_shard_index(shard, COLUMN_HASH), SnapshotAny, 2);
	ScanKeyData keys[2];
	bool isnull;

	ScanKeyInit(&keys[0], 1, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(low));
	ScanKeyInit(&keys[1], 1, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(high));
	scan->xs_want_itup = true;
	index_rescan(scan, keys, 2, NULL, 0);
	while (index_getnext_tid(scan, ForwardScanDirection) &&
		   callback(DatumGetInt64(index_getattr(scan->xs_itup, 1, scan->xs_itupdesc, &isnull)),
					argument))
		CHECK_FOR_INTERRUPTS();
	index_endscan(scan);
}

/* The lowest hash in that segment of the shard. */
static int64
segment_start(const DedupShard *shard, int segment)
{
	return DEDUP_IN_SEGMENT((int64) shard->number << DEDUP_SHARD_SHIFT, segment);
}

void
dedup_shard_scan_segment(const DedupShard *shard, int segment, int64 from, int64 until,
						 DedupScanCallback callback, void *argument)
{
	int64 start = segment_start(shard, segment);

	dedup_shard_scan(shard, start + (from << DEDUP_PLACE_SHIFT),
					 start + ((until << DEDUP_PLACE_SHIFT) - 1), callback, argument);
}

static bool
remember_segment(int64 hash, void *segment)
{
	*(int *) segment = DEDUP_SEGMENT_OF(hash);
	return false;
}

DedupSegments
dedup_shard_used_segments(const DedupShard *shard)
{
	DedupSegments used = 0;

	for (int segment = 0; segment >= 0;)
	{
		int next = -1;

		used |= DEDUP_SEGMENT(segment);
		if (segment + 1 < DEDUP_SEGMENTS)
			dedup_shard_scan(shard, segment_start(shard, segment + 1), PG_INT64_MAX,
							 remember_segment, &next);
		segment = next;
	}
	return used;
}
