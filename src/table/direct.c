/*
 * direct.c
 *		Changes to a plain table, straight through its access method, as COPY makes them.
 *
 * "Plain" means no triggers (and so no foreign keys or deferred constraints), rules, row-level
 * security or partitions, no extension that has taken the table over, and rights on all of it.
 * Constraints, defaults, generated columns and indexes are the executor's own.  For a state table,
 * we do the work of its triggers ourselves.
 *
 * An upsert looks the key up, and then either updates the row or adds a new row to those that wait
 * to be inserted in bulk.  That saves the second WAL record that ON CONFLICT writes for each row,
 * and needs no special care for repeated keys or for records with different columns.
 *
 * The price is a race.  Say we look up key 7 and find nothing, and another transaction inserts key
 * 7 before our waiting row is written.  The unique index reports the conflict, and we raise a
 * serialization failure.  The batch runs again, and this time the lookup waits for the other
 * transaction and finds its row.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/sysattr.h"
#include "access/tableam.h"
#include "access/transam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteHandler.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "stream/changes.h"
#include "table/direct.h"
#include "table/direct_write.h"

/* Few enough that the waiting rows are still in the CPU's cache when they are written. */
#define WAITING_ROWS 250
#define WAITING_BYTES (64 * 1024)

typedef struct Default
{
	ExprState *state;	 /* NULL until it is needed */
	bool may_read_table; /* it calls a user's function, which must see the waiting rows */
} Default;

struct DirectWriter
{
	Target *target;
	EState *estate;
	ResultRelInfo *table;
	Default *defaults;
	CapturedTable *captured; /* for a state table */
	int partition_column;

	TupleTableSlot *waiting[WAITING_ROWS];
	const Record *records[WAITING_ROWS];
	int count;
	Size bytes;

	/* For an upsert. */
	KeySet keys; /* of the waiting rows */
	List *arbiters;
	bool has_other_unique; /* a unique or exclusion index besides the key's */
	bool has_announced_delete;
	Relation key_index;
	ScanKeyData scan_keys[INDEX_MAX_KEYS];
	SnapshotData dirty;
	IndexScanDesc scan;
	TupleTableSlot *found;
	TupleTableSlot *updated;
};

/*
 * Whether writing directly does all that a statement would.  Above READ COMMITTED an upsert must
 * fail on a row that its snapshot cannot see, which our lookup does not check.
 */
static bool
is_plain(const Target *target, bool is_captured)
{
	Relation relation = target->relation;
	AclMode needed = ACL_INSERT | (target->upsert ? ACL_SELECT | ACL_UPDATE | ACL_DELETE : 0);

	return relation->rd_rel->relkind == RELKIND_RELATION && (!relation->trigdesc || is_captured) &&
		   !relation->rd_rules &&
		   check_enable_rls(RelationGetRelid(relation), InvalidOid, true) != RLS_ENABLED &&
		   pg_class_aclmask(RelationGetRelid(relation), GetUserId(), needed, ACLMASK_ALL) ==
			   needed &&
		   !(target->upsert && IsolationUsesXactSnapshot()) &&
		   !(target->upsert ? direct_write_is_any_taken_over(relation)
							: direct_write_is_taken_over(relation, CMD_INSERT));
}

/* With the table's own descriptor, each slot would take a reference that is slow to drop. */
static TupleTableSlot *
create_slot(DirectWriter *writer)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);
	TupleTableSlot *slot = ExecAllocTableSlot(&writer->estate->es_tupleTable, writer->target->desc,
											  table_slot_callbacks(writer->target->relation));

	MemoryContextSwitchTo(caller);
	return slot;
}

static void
begin_upsert(DirectWriter *writer)
{
	Target *target = writer->target;

	for (int i = 0; i < writer->table->ri_NumIndices; i++)
	{
		Relation index = writer->table->ri_IndexRelationDescs[i];

		if (RelationGetRelid(index) == target->key_index)
			writer->key_index = index;
		else if (index->rd_index->indisunique || index->rd_index->indisexclusion)
			writer->has_other_unique = true;
	}

	if (!writer->key_index)
		elog(ERROR, "primary key %u is not among its table's indexes", target->key_index);
	for (int i = 0; i < target->key_count; i++)
		ScanKeyEntryInitializeWithInfo(&writer->scan_keys[i], 0, i + 1, BTEqualStrategyNumber,
									   InvalidOid, target->keys[i].collation,
									   &target->keys[i].equal, 0);

	writer->arbiters = list_make1_oid(target->key_index);
	writer->found = create_slot(writer);
	writer->updated = create_slot(writer);
	InitDirtySnapshot(writer->dirty);
	writer->scan = compat_index_beginscan(target->relation, writer->key_index, &writer->dirty,
										  target->key_count);
}

DirectWriter *
table_direct_begin(Target *target)
{
	int partition_column = -1;
	CapturedTable *captured =
		changes_sink ? changes_sink->capture_table(target->relation, &partition_column) : NULL;
	DirectWriter *writer;
	RangeTblEntry *entry;
	MemoryContext caller;

	Assert(ActiveSnapshotSet());
	if (!is_plain(target, captured != NULL))
		return NULL;
	PreventCommandIfReadOnly("INSERT");
	PreventCommandIfParallelMode("INSERT");
	direct_write_announce(target->relation, CMD_INSERT);
	if (target->upsert)
		direct_write_announce(target->relation, CMD_UPDATE);

	writer = palloc0(sizeof(DirectWriter));
	writer->target = target;
	writer->captured = captured;
	writer->partition_column = partition_column;
	writer->defaults = palloc0(target->desc->natts * sizeof(Default));
	writer->estate = CreateExecutorState();
	writer->estate->es_snapshot = GetActiveSnapshot();
	caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);

	entry = makeNode(RangeTblEntry);
	entry->rtekind = RTE_RELATION;
	entry->relid = RelationGetRelid(target->relation);
	entry->relkind = RELKIND_RELATION;
	entry->rellockmode = RowExclusiveLock;
	compat_init_range_table(writer->estate, entry);
	writer->table = makeNode(ResultRelInfo);
	ExecInitResultRelation(writer->estate, writer->table, 1);
	ExecOpenIndices(writer->table, false);
	if (target->upsert)
		begin_upsert(writer);

	MemoryContextSwitchTo(caller);
	return writer;
}

void
table_direct_flush(DirectWriter *writer)
{
	Target *target = writer->target;
	const Record *culprit = target->progress->culprit;
	MemoryContext caller;

	if (writer->count == 0)
		return;
	target->progress->culprit = NULL;
	caller = MemoryContextSwitchTo(GetPerTupleMemoryContext(writer->estate));
	table_multi_insert(target->relation, writer->waiting, writer->count, GetCurrentCommandId(true),
					   0, NULL);

	for (int i = 0; i < writer->count; i++)
	{
		bool conflict = false;

		target->progress->culprit = writer->records[i];
		if (writer->table->ri_NumIndices > 0)
			compat_index_new_row(writer->table, writer->waiting[i], writer->estate, &conflict,
								 writer->arbiters);
		if (conflict)
			ereport(
				ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access due to a concurrent insert of the same key"));
		if (writer->captured)
			changes_sink->row_changed(writer->captured, NULL, writer->waiting[i]);
		ExecClearTuple(writer->waiting[i]);
		ResetPerTupleExprContext(writer->estate);
	}
	MemoryContextSwitchTo(caller);

	writer->count = 0;
	writer->bytes = 0;
	if (target->upsert)
		memset(&writer->keys, 0, sizeof(KeySet));
	target->progress->culprit = culprit;
}

static bool
is_users_function(Oid function, void *unused)
{
	return function >= FirstNormalObjectId;
}

static bool
calls_users_function(Node *node, void *unused)
{
	return node && (check_functions_in_node(node, is_users_function, NULL) ||
					expression_tree_walker(node, calls_users_function, NULL));
}

static void
prepare_default(DirectWriter *writer, int column)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);
	Form_pg_attribute attribute = TupleDescAttr(writer->target->desc, column);
	Node *expression = build_column_default(writer->target->relation, column + 1);

	/* A domain may forbid the null. */
	if (!expression)
		expression =
			coerce_null_to_domain(attribute->atttypid, attribute->atttypmod,
								  attribute->attcollation, attribute->attlen, attribute->attbyval);
	writer->defaults[column].may_read_table = calls_users_function(expression, NULL);
	writer->defaults[column].state = ExecPrepareExpr((Expr *) expression, writer->estate);
	MemoryContextSwitchTo(caller);
}

/*
 * Gives each column that the change lacks its default.  The values are in the current memory
 * context, and not the executor's per-row context, which a flush would reset.
 */
static void
fill_defaults(DirectWriter *writer, Change *change)
{
	for (int i = 0; i < writer->target->desc->natts; i++)
	{
		Form_pg_attribute attribute;

		if (change->present[i])
			continue;
		attribute = TupleDescAttr(writer->target->desc, i);
		if (attribute->attisdropped || attribute->attgenerated)
			continue;
		if (!writer->defaults[i].state)
			prepare_default(writer, i);
		if (writer->defaults[i].may_read_table)
		{
			table_direct_flush(writer);
			CommandCounterIncrement();
		}
		change->values[i] = ExecEvalExpr(writer->defaults[i].state,
										 GetPerTupleExprContext(writer->estate), &change->nulls[i]);
	}
}

/* Makes a row of the values in the slot.  Every generated column is computed, as for an insert. */
static void
complete_row(DirectWriter *writer, TupleTableSlot *slot)
{
	Relation relation = writer->target->relation;
	TupleConstr *constraints = writer->target->desc->constr;

	ExecStoreVirtualTuple(slot);
	slot->tts_tableOid = RelationGetRelid(relation);
	if (constraints && constraints->has_generated_stored)
		ExecComputeStoredGenerated(writer->table, writer->estate, slot, CMD_INSERT);
	if (constraints)
		ExecConstraints(writer->table, slot, writer->estate);
	if (relation->rd_rel->relispartition)
		ExecPartitionCheck(writer->table, slot, writer->estate, true);
	ExecMaterializeSlot(slot);
	ResetPerTupleExprContext(writer->estate);
}

static void
insert_row(DirectWriter *writer, Change *change)
{
	Target *target = writer->target;
	TupleTableSlot *slot;

	fill_defaults(writer, change);
	if (!writer->waiting[writer->count])
		writer->waiting[writer->count] = create_slot(writer);
	slot = writer->waiting[writer->count];
	memcpy(slot->tts_values, change->values, target->desc->natts * sizeof(Datum));
	memcpy(slot->tts_isnull, change->nulls, target->desc->natts * sizeof(bool));
	complete_row(writer, slot);

	if (target->upsert)
	{
		uint32 hash;
		uint32 *key = table_target_find_key(target, &writer->keys, change, &hash);

		*key = hash;
	}
	writer->records[writer->count++] = change->record;
	writer->bytes += ExecFetchSlotHeapTuple(slot, false, NULL)->t_len;
	if (writer->count == WAITING_ROWS || writer->bytes >= WAITING_BYTES)
		table_direct_flush(writer);
}

/* A scan allocates some of its state as it goes, and that must outlive the row. */
static bool
scan_for_key(DirectWriter *writer, IndexScanDesc scan, const Change *change)
{
	MemoryContext caller = MemoryContextSwitchTo(writer->estate->es_query_cxt);
	bool found;

	for (int i = 0; i < writer->target->key_count; i++)
		writer->scan_keys[i].sk_argument = change->values[writer->target->keys[i].column];
	index_rescan(scan, writer->scan_keys, writer->target->key_count, NULL, 0);
	found = index_getnext_slot(scan, ForwardScanDirection, writer->found);
	MemoryContextSwitchTo(caller);
	return found;
}

/*
 * Looks for the change's row, and leaves it in writer->found.  Waits for any transaction that is
 * changing the row.  If we miss a row and so insert its key again, the unique index catches that.
 */
static bool
find_row(DirectWriter *writer, const Change *change)
{
	while (scan_for_key(writer, writer->scan, change))
	{
		TransactionId other =
			TransactionIdIsValid(writer->dirty.xmin) ? writer->dirty.xmin : writer->dirty.xmax;
		ItemPointerData place = writer->found->tts_tid;

		if (!TransactionIdIsValid(other))
			return true;
		ExecClearTuple(writer->found);
		XactLockTableWait(other, writer->target->relation, &place, XLTW_Update);
	}
	return false;
}

/* Whether the change was made; if not, another transaction changed the row first. */
static bool
took_effect(TM_Result result)
{
	if (result != TM_Ok && result != TM_Updated && result != TM_Deleted)
		elog(ERROR, "unexpected result of changing a row: %d", result);
	return result == TM_Ok;
}

/* Applies the change to writer->found.  Returns false if another transaction changed it first. */
static bool
update_row(DirectWriter *writer, const Change *change)
{
	Target *target = writer->target;
	TupleTableSlot *old = writer->found;
	TupleTableSlot *new = ExecClearTuple(writer->updated);
	CompatUpdateIndexes indexes;
	TM_FailureData failure;
	LockTupleMode lock;
	bool any = false;
	bool isnull;

	slot_getallattrs(old);
	for (int i = 0; i < target->desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(target->desc, i);
		bool set = table_target_updates(target, change->present, i);

		new->tts_values[i] = set ? change->values[i] : old->tts_values[i];
		new->tts_isnull[i] = set ? change->nulls[i] : old->tts_isnull[i] || attribute->attisdropped;
		any |= set;
	}
	if (!any)
		return true;

	/* A command cannot change a row that it wrote itself. */
	if (TransactionIdIsCurrentTransactionId(
			DatumGetTransactionId(slot_getsysattr(old, MinTransactionIdAttributeNumber, &isnull))))
		CommandCounterIncrement();
	complete_row(writer, new);
	if (!took_effect(table_tuple_update(target->relation, &old->tts_tid, new,
										GetCurrentCommandId(true), GetActiveSnapshot(),
										InvalidSnapshot, true, &failure, &lock, &indexes)))
		return false;
	if (compat_needs_index_entries(indexes))
		compat_index_updated_row(writer->table, new, writer->estate, indexes);
	if (writer->captured)
		changes_sink->row_changed(writer->captured, old, new);
	ResetPerTupleExprContext(writer->estate);
	return true;
}

/*
 * As find_row(), with a new MVCC snapshot.  A dirty snapshot can miss a row that is being updated.
 * Where no insert follows a miss, as for a delete, no unique index would catch the mistake.
 */
static bool
find_latest_row(DirectWriter *writer, const Change *change)
{
	IndexScanDesc scan;
	bool found;

	CHECK_FOR_INTERRUPTS();
	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	scan = compat_index_beginscan(writer->target->relation, writer->key_index, GetActiveSnapshot(),
								  writer->target->key_count);
	found = scan_for_key(writer, scan, change);
	index_endscan(scan);
	PopActiveSnapshot();
	return found;
}

static void
delete_row(DirectWriter *writer, const Change *change)
{
	bool done = false;

	if (!writer->has_announced_delete)
		direct_write_announce(writer->target->relation, CMD_DELETE);
	writer->has_announced_delete = true;

	while (!done && find_latest_row(writer, change))
	{
		TM_FailureData failure;

		done = took_effect(table_tuple_delete(writer->target->relation, &writer->found->tts_tid,
											  GetCurrentCommandId(true), GetActiveSnapshot(),
											  InvalidSnapshot, true, &failure, false));
		if (done && writer->captured)
			changes_sink->row_changed(writer->captured, writer->found, NULL);
		ExecClearTuple(writer->found);
	}
}

void
table_direct_add(DirectWriter *writer, Change *change)
{
	uint32 hash;

	if (writer->captured)
	{
		int column = writer->partition_column;

		change->values[column] = Int32GetDatum(changes_sink->partition);
		change->nulls[column] = false;
		change->present[column] = true;
	}
	if (!writer->target->upsert)
	{
		insert_row(writer, change);
		return;
	}

	/*
	 * Write the waiting rows first if the order could matter: when one of them has this key, or
	 * could conflict in another unique index with the row that is about to go.
	 */
	if (writer->count > 0 &&
		(*table_target_find_key(writer->target, &writer->keys, change, &hash) ||
		 (writer->has_other_unique && change->kind == CHANGE_DELETE)))
		table_direct_flush(writer);
	if (change->kind == CHANGE_DELETE)
	{
		delete_row(writer, change);
		return;
	}

	while (find_row(writer, change) ||
		   (change->kind == CHANGE_UPDATE && find_latest_row(writer, change)))
	{
		bool done;

		if (writer->has_other_unique)
			table_direct_flush(writer);
		done = update_row(writer, change);
		ExecClearTuple(writer->found);
		if (done)
			return;
		CHECK_FOR_INTERRUPTS();
	}
	if (change->kind == CHANGE_UPDATE)
		table_target_refuse_unsent(change->unsent);
	insert_row(writer, change);
}

void
table_direct_end(DirectWriter *writer)
{
	table_direct_flush(writer);
	if (writer->scan)
		index_endscan(writer->scan);
	ExecResetTupleTable(writer->estate->es_tupleTable, false);
	ExecCloseResultRelations(writer->estate);
	ExecCloseRangeTableRelations(writer->estate);
	FreeExecutorState(writer->estate);
	CommandCounterIncrement();
}
