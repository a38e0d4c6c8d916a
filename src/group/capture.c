/*
 * capture.c
 *		Collects the rows of state tables that a transaction changes, for the changelog.
 *
 * Triggers can fire in another order than the changes were made in, and a row can change many times
 * in a batch.  So a trigger only remembers the key that was removed, or the TID of the new row
 * version.  At the end, all deletions go to the journal first, and then each row version that is
 * still live.
 *
 * If a batch updates a row 100 times, the changelog therefore gets one record.  If it deletes a key
 * and inserts it again, the changelog gets the deletion and then the new row.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "group/capture.h"
#include "group/journal.h"
#include "group/state_row.h"

typedef struct RowChange
{
	SubTransactionId subtransaction;
	ItemPointerData tid; /* of a new row version */
	HeapTuple gone;		 /* or else the old row, if its key was removed */
} RowChange;

/* The table's relation is open only inside capture_begin() and capture_write(). */
struct CapturedTable
{
	StateTable table;
	Oid oid;
	Oid relfilenode;
	RowChange *changes;
	size_t count;
	size_t capacity;
};

static MemoryContext capture_context;
static List *tables;

static void
forget_tables(void *unused)
{
	tables = NIL;
}

/*
 * Forgets the changes of a subtransaction that was rolled back.  They are the last in each array.
 */
static void
at_subtransaction_end(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
					  void *unused)
{
	ListCell *cell;

	foreach (cell, event == SUBXACT_EVENT_ABORT_SUB ? tables : NIL)
	{
		CapturedTable *captured = lfirst(cell);

		while (captured->count > 0 && captured->changes[captured->count - 1].subtransaction >= id)
			captured->count--;
	}
}

void
capture_begin(const Stream *stream, MemoryContext context)
{
	static bool watching = false;
	static MemoryContextCallback on_reset = {forget_tables};
	List *opened = state_tables_open(stream);
	MemoryContext before;
	ListCell *cell;

	Assert(IsTransactionState());
	if (!watching)
		RegisterSubXactCallback(at_subtransaction_end, NULL);
	watching = true;

	capture_context = context;
	MemoryContextRegisterResetCallback(capture_context, &on_reset);
	before = MemoryContextSwitchTo(capture_context);
	foreach (cell, opened)
	{
		const StateTable *table = lfirst(cell);
		CapturedTable *captured = palloc(sizeof(CapturedTable));

		*captured = (CapturedTable){*table, RelationGetRelid(table->relation),
									table->relation->rd_rel->relfilenode};
		tables = lappend(tables, captured);
	}
	MemoryContextSwitchTo(before);
	state_tables_close(opened);
}

CapturedTable *
capture_find(Relation relation)
{
	ListCell *cell;

	foreach (cell, tables)
	{
		if (((CapturedTable *) lfirst(cell))->oid == RelationGetRelid(relation))
			return lfirst(cell);
	}
	return NULL;
}

CapturedTable *
capture_without_triggers(Relation relation, int *partition_column)
{
	CapturedTable *captured = capture_find(relation);

	if (!captured || (relation->trigdesc && !state_table_has_only_our_triggers(relation)))
		return NULL;
	*partition_column = capture_partition_column(captured);
	return captured;
}

int
capture_partition_column(const CapturedTable *captured)
{
	return captured->table.partition_column;
}

/* Refuses a row that belongs to another partition than the records that are running. */
static void
check_partition(const CapturedTable *captured, TupleTableSlot *slot, bool is_new)
{
	bool isnull;
	int32 partition =
		DatumGetInt32(slot_getattr(slot, captured->table.partition_column + 1, &isnull));

	if (!isnull && partition == journal_partition())
		return;
	if (is_new)
		ereport(ERROR, errcode(ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION),
				errmsg("cannot change kafka_partition in state table %s", captured->table.name),
				errhint("Leave that column to the stream."));
	ereport(ERROR, errcode(ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION),
			errmsg("a record of partition %d cannot change a row of partition %d in state table %s",
				   journal_partition(), partition, captured->table.name),
			errdetail("The two can be on different servers."),
			errhint("Key the topic so that all records for one row are in one partition."));
}

/*
 * Whether an update left the key alone.  Compares bytes, since 1.0 and 1.00 are two keys to Kafka.
 */
static bool
keeps_key(const StateTable *table, TupleTableSlot *before, TupleTableSlot *after)
{
	for (int i = 0; i < table->key_count; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(after->tts_tupleDescriptor, table->keys[i]);
		bool isnull;

		if (!datum_image_eq(slot_getattr(before, table->keys[i] + 1, &isnull),
							slot_getattr(after, table->keys[i] + 1, &isnull), attribute->attbyval,
							attribute->attlen))
			return false;
	}
	return true;
}

static RowChange *
add_change(CapturedTable *captured)
{
	if (captured->count == captured->capacity)
	{
		size_t size;

		captured->capacity = 2 * captured->capacity + 256;
		size = captured->capacity * sizeof(RowChange);
		captured->changes = captured->changes ? repalloc_huge(captured->changes, size)
											  : MemoryContextAlloc(capture_context, size);
	}
	captured->changes[captured->count] = (RowChange){GetCurrentSubTransactionId()};
	return &captured->changes[captured->count++];
}

void
capture_change(CapturedTable *captured, TupleTableSlot *before, TupleTableSlot *after)
{
	if (before)
		check_partition(captured, before, false);
	if (after)
		check_partition(captured, after, true);

	if (before && !(after && keeps_key(&captured->table, before, after)))
	{
		MemoryContext caller = MemoryContextSwitchTo(capture_context);
		HeapTuple gone = ExecCopySlotHeapTuple(before);

		MemoryContextSwitchTo(caller);
		add_change(captured)->gone = gone;
	}
	if (after)
		add_change(captured)->tid = after->tts_tid;
}

/* Adds one table's changes to the journal: deletions in the first pass, live rows in the second. */
static void
write_changes(const CapturedTable *captured, const StateTable *table)
{
	RowCodec *codec = row_writer(table);
	TupleTableSlot *slot = table_slot_create(table->relation, NULL);
	MemoryContext caller = MemoryContextSwitchTo(
		AllocSetContextCreate(capture_context, "kafkastream row", ALLOCSET_DEFAULT_SIZES));

	if (RelationGetRelid(table->relation) != captured->oid ||
		table->relation->rd_rel->relfilenode != captured->relfilenode)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("a processor cannot rewrite or replace state table %s", table->name));

	for (int pass = 0; pass < 2; pass++)
	{
		for (RowChange *change = captured->changes; change < captured->changes + captured->count;
			 change++)
		{
			if ((change->gone != NULL) != (pass == 0))
				continue;
			CHECK_FOR_INTERRUPTS();
			if (change->gone)
				ExecForceStoreHeapTuple(change->gone, slot, false);
			else if (!table_tuple_fetch_row_version(table->relation, &change->tid, SnapshotSelf,
													slot))
				continue;
			row_write(codec, slot, change->gone != NULL);
			MemoryContextReset(CurrentMemoryContext);
		}
	}
	MemoryContextSwitchTo(caller);
	ExecDropSingleTupleTableSlot(slot);
}

bool
capture_write(const Stream *stream)
{
	bool changed = false;
	ListCell *cell;

	foreach (cell, tables)
		changed |= ((const CapturedTable *) lfirst(cell))->count > 0;

	if (changed)
	{
		MemoryContext caller = MemoryContextSwitchTo(capture_context);
		List *opened = state_tables_open(stream);
		int level = row_pin_settings();

		foreach (cell, tables)
		{
			if (((const CapturedTable *) lfirst(cell))->count > 0)
				write_changes(lfirst(cell), list_nth(opened, foreach_current_index(cell)));
		}
		AtEOXact_GUC(false, level);
		state_tables_close(opened);
		MemoryContextSwitchTo(caller);
	}
	return changed;
}
