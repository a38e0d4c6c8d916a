/*
 * direct.c
 *		Finding and inserting orders straight through their table's access methods.
 *
 * A Finder looks orders up in the primary key's index, and an Inserter writes new orders in bulk,
 * as COPY does.  Both bypass the executor, so they must first make sure that a statement would have
 * done the same.  If not, a Finder raises an error, and an Inserter leaves the work to an INSERT.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/sysattr.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/acl.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "direct.h"
#include "kafkastream.h"

/* Few enough that the waiting rows are still in the CPU's cache when they are written. */
#define WAITING_ROWS 250

struct Finder
{
	Relation table;
	Relation index;
	Snapshot snapshot;
	IndexScanDesc scan;
	ScanKeyData keys[2];
	TupleTableSlot *slot;
};

struct Inserter
{
	Relation table;
	TupleDesc desc;
	EState *estate;
	ResultRelInfo *target;
	TupleTableSlot *waiting[WAITING_ROWS];
	int count;
};

static Relation
open_orders(LOCKMODE lock)
{
	return table_openrv(makeRangeVar(SCHEMA, "order_state", -1), lock);
}

static bool
may_use(Relation table, AclMode use)
{
	return pg_class_aclcheck(RelationGetRelid(table), GetUserId(), use) == ACLCHECK_OK;
}

static bool
hides_rows(Relation table)
{
	return check_enable_rls(RelationGetRelid(table), InvalidOid, true) == RLS_ENABLED;
}

/*
 * An extension can take a table over in the planner's hook and keep its rows elsewhere, where a
 * Finder would not see them.  We detect that from the plan of a sample INSERT.  If the table has
 * rules, they rewrite the statement, and the plan tells us nothing.
 */
static void
check_not_taken_over(Relation table)
{
	static Statement sample = {"INSERT INTO " SCHEMA ".order_state "
							   "SELECT * FROM ONLY " SCHEMA ".order_state"};

	if (!table->rd_rules && !statement_modifies_only(&sample, RelationGetRelid(table)))
		ereport(ERROR, errcode(ERRCODE_KAFKASTREAM_RETRY),
				errmsg("orders cannot be matched while another extension has taken over %s.%s",
					   SCHEMA, RelationGetRelationName(table)),
				errhint("Make it an ordinary table again."));
}

Finder *
finder_begin(void)
{
	static Statement announce = {"SELECT * FROM " SCHEMA ".order_state WHERE false"};
	Finder *finder = palloc(sizeof(Finder));
	Relation table = finder->table = open_orders(AccessShareLock);

	if (hides_rows(table))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("orders cannot be matched under row-level security"),
				errhint("Give the stream's owner BYPASSRLS."));
	if (!may_use(table, ACL_SELECT))
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, RelationGetRelationName(table));
	check_not_taken_over(table);

	/* Let the permission hook, such as an auditor's, see that we read the table. */
	if (ExecutorCheckPerms_hook)
		(void) statement_run(&announce, NULL, 0);

	/* RelationGetIndexList() sets rd_pkindex as a side effect. */
	list_free(RelationGetIndexList(table));
	finder->index =
		OidIsValid(table->rd_pkindex) ? index_open(table->rd_pkindex, AccessShareLock) : NULL;
	if (!finder->index || IndexRelationGetNumberOfKeyAttributes(finder->index) != 2)
		row_refuse_changes(RelationGetRelationName(table));
	for (int i = 0; i < lengthof(finder->keys); i++)
	{
		if (finder->index->rd_opcintype[i] != TEXTOID)
			row_refuse_changes(RelationGetRelationName(table));
		ScanKeyEntryInitialize(&finder->keys[i], 0, (AttrNumber) (i + 1), BTEqualStrategyNumber,
							   InvalidOid, finder->index->rd_indcollation[i], F_TEXTEQ, 0);
	}

	CommandCounterIncrement();
	finder->snapshot = RegisterSnapshot(GetTransactionSnapshot());
	finder->scan =
		compat_index_beginscan(table, finder->index, finder->snapshot, lengthof(finder->keys));
	finder->slot = table_slot_create(table, NULL);
	return finder;
}

bool
finder_find(Finder *finder, const text *root_id, const text *child_id, RowType *row,
			ItemPointer address, Datum *version)
{
	bool isnull;

	CHECK_FOR_INTERRUPTS();
	finder->keys[0].sk_argument = PointerGetDatum(root_id);
	finder->keys[1].sk_argument = PointerGetDatum(child_id);
	index_rescan(finder->scan, finder->keys, lengthof(finder->keys), NULL, 0);
	if (!index_getnext_slot(finder->scan, ForwardScanDirection, finder->slot))
		return false;

	*address = finder->slot->tts_tid;
	*version = slot_getsysattr(finder->slot, MinTransactionIdAttributeNumber, &isnull);
	heap_deform_tuple(ExecCopySlotHeapTuple(finder->slot), row->desc, row->values, row->nulls);
	return true;
}

void
finder_end(Finder *finder)
{
	ExecDropSingleTupleTableSlot(finder->slot);
	index_endscan(finder->scan);
	UnregisterSnapshot(finder->snapshot);
	index_close(finder->index, NoLock);
	table_close(finder->table, NoLock);
}

Inserter *
inserter_begin(void)
{
	Relation table = open_orders(RowExclusiveLock);
	Inserter *inserter;

	if (table->trigdesc || table->rd_rules || XactReadOnly || IsInParallelMode() ||
		hides_rows(table) || !may_use(table, ACL_INSERT) || ExecutorCheckPerms_hook)
	{
		table_close(table, NoLock);
		return NULL;
	}

	inserter = palloc0(sizeof(Inserter));
	inserter->table = table;

	/* With the table's own descriptor, each slot would take a reference that is slow to drop. */
	inserter->desc = CreateTupleDescCopy(RelationGetDescr(table));
	inserter->estate = CreateExecutorState();
	inserter->target = makeNode(ResultRelInfo);
	InitResultRelInfo(inserter->target, table, 0, NULL, 0);
	ExecOpenIndices(inserter->target, false);
	return inserter;
}

/* Writes the waiting rows and their index entries. */
static void
flush(Inserter *inserter)
{
	CHECK_FOR_INTERRUPTS();
	table_multi_insert(inserter->table, inserter->waiting, inserter->count,
					   GetCurrentCommandId(true), 0, NULL);
	for (int i = 0; i < inserter->count; i++)
	{
		compat_index_new_row(inserter->target, inserter->waiting[i], inserter->estate, NULL, NIL);
		ExecClearTuple(inserter->waiting[i]);
	}
	ResetPerTupleExprContext(inserter->estate);
	inserter->count = 0;
}

void
inserter_add(Inserter *inserter, const RowType *row)
{
	TupleTableSlot *slot = inserter->waiting[inserter->count];

	if (!slot)
		slot = inserter->waiting[inserter->count] =
			ExecAllocTableSlot(&inserter->estate->es_tupleTable, inserter->desc,
							   table_slot_callbacks(inserter->table));
	memcpy(slot->tts_values, row->values, inserter->desc->natts * sizeof(Datum));
	memcpy(slot->tts_isnull, row->nulls, inserter->desc->natts * sizeof(bool));
	ExecStoreVirtualTuple(slot);
	slot->tts_tableOid = RelationGetRelid(inserter->table);
	if (RelationGetDescr(inserter->table)->constr)
		ExecConstraints(inserter->target, slot, inserter->estate);
	ExecMaterializeSlot(slot);
	if (++inserter->count == WAITING_ROWS)
		flush(inserter);
}

void
inserter_end(Inserter *inserter)
{
	if (inserter->count > 0)
		flush(inserter);
	ExecCloseIndices(inserter->target);
	ExecResetTupleTable(inserter->estate->es_tupleTable, false);
	FreeExecutorState(inserter->estate);
	table_close(inserter->table, NoLock);
	CommandCounterIncrement();
}
