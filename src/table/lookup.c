/*
 * lookup.c
 *		Finds the row with a given key in a unique index, for direct.c.
 *
 * Most lookups use a dirty snapshot, as logical replication does, so that one scan serves a whole
 * batch and shows which transaction to wait for.  Such a scan can miss a row that is being updated.
 * That is harmless if an insert follows the miss, because the unique index then catches it.  Where
 * none follows, as for a delete, the caller must ask for the latest row instead.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "table/lookup.h"

void
table_lookup_begin(Lookup *lookup, const ResultRelInfo *table, UniqueKey *key,
				   TupleTableSlot *found)
{
	lookup->key = key;
	lookup->context = CurrentMemoryContext;
	lookup->table = table->ri_RelationDesc;
	lookup->found = found;
	for (int i = 0; i < table->ri_NumIndices; i++)
	{
		if (RelationGetRelid(table->ri_IndexRelationDescs[i]) == key->index)
			lookup->index = table->ri_IndexRelationDescs[i];
	}
	if (!lookup->index)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("a unique index of table \"%s\" was dropped while it was being written",
					   RelationGetRelationName(lookup->table)));

	lookup->scan_keys = palloc(key->count * sizeof(ScanKeyData));
	for (int i = 0; i < key->count; i++)
		ScanKeyEntryInitializeWithInfo(&lookup->scan_keys[i], 0, i + 1, BTEqualStrategyNumber,
									   InvalidOid, key->columns[i].collation,
									   &key->columns[i].equal, 0);
	InitDirtySnapshot(lookup->dirty);
	lookup->scan = compat_index_beginscan(lookup->table, lookup->index, &lookup->dirty, key->count);
}

void
table_lookup_end(Lookup *lookup)
{
	index_endscan(lookup->scan);
}

/* A scan allocates some of its state as it goes, and that must outlive the row. */
static bool
scan_for_key(Lookup *lookup, IndexScanDesc scan, const Datum *values)
{
	MemoryContext caller = MemoryContextSwitchTo(lookup->context);
	bool found;

	for (int i = 0; i < lookup->key->count; i++)
		lookup->scan_keys[i].sk_argument = values[lookup->key->columns[i].column];
	index_rescan(scan, lookup->scan_keys, lookup->key->count, NULL, 0);
	found = index_getnext_slot(scan, ForwardScanDirection, lookup->found);
	MemoryContextSwitchTo(caller);
	return found;
}

bool
table_lookup_find(Lookup *lookup, const Datum *values)
{
	while (scan_for_key(lookup, lookup->scan, values))
	{
		TransactionId other =
			TransactionIdIsValid(lookup->dirty.xmin) ? lookup->dirty.xmin : lookup->dirty.xmax;
		ItemPointerData place = lookup->found->tts_tid;

		if (!TransactionIdIsValid(other))
			return true;
		ExecClearTuple(lookup->found);
		XactLockTableWait(other, lookup->table, &place, XLTW_Update);
	}
	return false;
}

bool
table_lookup_find_latest(Lookup *lookup, const Datum *values)
{
	IndexScanDesc scan;
	bool found;

	CHECK_FOR_INTERRUPTS();
	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	scan = compat_index_beginscan(lookup->table, lookup->index, GetActiveSnapshot(),
								  lookup->key->count);
	found = scan_for_key(lookup, scan, values);
	index_endscan(scan);
	PopActiveSnapshot();
	return found;
}

bool
table_lookup_is_waiting(Lookup *lookup, const Datum *values)
{
	uint32 hash;

	return *table_key_find(lookup->key, &lookup->waiting, values, &hash) != 0;
}

void
table_lookup_mark_waiting(Lookup *lookup, const Datum *values)
{
	uint32 hash;
	uint32 *slot = table_key_find(lookup->key, &lookup->waiting, values, &hash);

	*slot = hash;
}
