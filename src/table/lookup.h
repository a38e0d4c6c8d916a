/*
 * lookup.h
 *		Finds the row with a given key in a unique index, for direct.c.
 *
 * In each function, `values` has an element for each attribute, and no column of the key is null.
 */
#ifndef KAFKASTREAM_TABLE_LOOKUP_H
#define KAFKASTREAM_TABLE_LOOKUP_H

#include "access/genam.h"
#include "nodes/execnodes.h"

#include "table/key.h"

typedef struct Lookup
{
	UniqueKey *key;
	MemoryContext context;
	Relation table;
	Relation index;
	SnapshotData dirty;
	IndexScanDesc scan;
	ScanKey scan_keys;
	TupleTableSlot *found;
	KeySet waiting; /* the keys of the new rows that are not yet in the index */
} Lookup;

/*
 * Starts from zeros.  The table's indexes are open, and the current memory context lasts until the
 * end.  A row that is found is left in `found`, which the caller clears.
 */
extern void table_lookup_begin(Lookup *lookup, const ResultRelInfo *table, UniqueKey *key,
							   TupleTableSlot *found);
extern void table_lookup_end(Lookup *lookup);

/* Waits for any transaction that is changing the row.  It can miss a row that is being updated. */
extern bool table_lookup_find(Lookup *lookup, const Datum *values);

/* Finds the row that a new statement would see.  It is slower, and does not wait. */
extern bool table_lookup_find_latest(Lookup *lookup, const Datum *values);

/* May be true of a key that was not marked. */
extern bool table_lookup_is_waiting(Lookup *lookup, const Datum *values);
extern void table_lookup_mark_waiting(Lookup *lookup, const Datum *values);

#endif
