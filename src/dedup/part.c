/*
 * part.c
 *		One of the tables that hold dedup entries: its locks, its rows and its index of hashes.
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
#include "dedup/part.h"

DedupPart
dedup_part_open(int number, LOCKMODE mode)
{
	DedupPart part = {number, mode};
	Oid schema = internal_schema();
	char name[NAMEDATALEN];
	ListCell *cell;

	/*
	 * A transaction takes the parts in any order, and REINDEX of them all locks each in turn.  Both
	 * start with the first, so that they cannot deadlock.
	 */
	if (mode != AccessShareLock)
		LockRelationOid(get_relname_relid("dedup_0", schema), mode);
	snprintf(name, sizeof(name), "dedup_%d", number);
	part.table = table_open(get_relname_relid(name, schema), mode);
	foreach (cell, RelationGetIndexList(part.table))
	{
		Relation index = index_open(lfirst_oid(cell), mode);

		if (index->rd_index->indisready)
			part.indexes = lappend(part.indexes, index);
		else
			index_close(index, mode);
	}
	return part;
}

void
dedup_part_close(DedupPart *part)
{
	ListCell *cell;

	foreach (cell, part->indexes)
		index_close(lfirst(cell), part->mode);
	table_close(part->table, NoLock);
}

bool
dedup_part_index_starts_with(Relation index, DedupColumn column)
{
	return index->rd_index->indkey.values[0] == (int) column + 1;
}

Relation
dedup_part_index(const DedupPart *part, DedupColumn column)
{
	ListCell *cell;

	foreach (cell, part->indexes)
	{
		Relation index = lfirst(cell);
		Form_pg_index form = index->rd_index;

		if (dedup_part_index_starts_with(index, column) && form->indisvalid &&
			(column == COLUMN_HASH ||
			 (form->indnatts == 2 && form->indkey.values[1] == COLUMN_EXPIRES_AT + 1)))
			return index;
	}
	elog(ERROR, "table \"%s\" lacks a valid index", RelationGetRelationName(part->table));
}

/* A lock on the table itself would conflict with vacuum. */
void
dedup_part_lock(const DedupPart *part, LOCKMODE mode)
{
	LockDatabaseObject(RelationRelationId, RelationGetRelid(part->table), 0, mode);
}

void
dedup_part_unlock(const DedupPart *part, LOCKMODE mode)
{
	UnlockDatabaseObject(RelationRelationId, RelationGetRelid(part->table), 0, mode);
}

bool
dedup_part_delete(const DedupPart *part, ItemPointer entry, bool wait)
{
	TM_FailureData failure;

	return table_tuple_delete(part->table, entry, GetCurrentCommandId(true), InvalidSnapshot,
							  InvalidSnapshot, wait, &failure, false) == TM_Ok;
}

void
dedup_part_scan(const DedupPart *part, int64 low, int64 high, DedupVisitor visit, void *argument)
{
	IndexScanDesc scan =
		compat_index_beginscan(part->table, dedup_part_index(part, COLUMN_HASH), SnapshotAny, 2);
	ScanKeyData keys[2];
	bool isnull;

	ScanKeyInit(&keys[0], 1, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(low));
	ScanKeyInit(&keys[1], 1, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(high));
	scan->xs_want_itup = true;
	index_rescan(scan, keys, 2, NULL, 0);
	while (
		index_getnext_tid(scan, ForwardScanDirection) &&
		visit(DatumGetInt64(index_getattr(scan->xs_itup, 1, scan->xs_itupdesc, &isnull)), argument))
		CHECK_FOR_INTERRUPTS();
	index_endscan(scan);
}

static int64
shelf_start(const DedupPart *part, int shelf)
{
	return DEDUP_ON_SHELF((int64) part->number << DEDUP_PART_SHIFT, shelf);
}

void
dedup_part_scan_shelf(const DedupPart *part, int shelf, int64 from, int64 until, DedupVisitor visit,
					  void *argument)
{
	int64 start = shelf_start(part, shelf);

	dedup_part_scan(part, start + (from << DEDUP_PLACE_SHIFT),
					start + ((until << DEDUP_PLACE_SHIFT) - 1), visit, argument);
}

static bool
note_shelf(int64 hash, void *shelf)
{
	*(int *) shelf = DEDUP_SHELF_OF(hash);
	return false;
}

DedupShelves
dedup_part_used_shelves(const DedupPart *part)
{
	DedupShelves used = 0;

	for (int shelf = 0; shelf >= 0;)
	{
		int next = -1;

		used |= DEDUP_SHELF(shelf);
		if (shelf + 1 < DEDUP_SHELVES)
			dedup_part_scan(part, shelf_start(part, shelf + 1), PG_INT64_MAX, note_shelf, &next);
		shelf = next;
	}
	return used;
}
