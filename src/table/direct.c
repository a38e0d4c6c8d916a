/*
 * direct.c
 *		Changes to a plain table, straight through its access method, as COPY makes them.
 *
 * "Plain" means no enabled triggers (and so no foreign keys or deferred constraints), no rules or
 * row-level security, no extension that has taken the table over, and rights on all of it.
 * Constraints, defaults, generated columns and indexes are the executor's own.  For a state table,
 * we do the work of its triggers ourselves.  partitioned.c uses us for each partition of a target.
 *
 * An upsert looks the key up, and then either updates the row or adds a new row to those that wait
 * to be inserted in bulk.  That saves the second WAL record that ON CONFLICT writes for each row,
 * and needs no special care for repeated keys or for records with different columns.
 *
 * The price is a race.  Say we look up key 7 and find nothing, and another transaction inserts key
 * 7 before our waiting row is written.  The unique index reports the conflict, and we raise a
 * serialization failure.  The batch runs again, and this time the lookup waits for the other
 * transaction and finds its row.
 *
 * Mode 'insert_ignore' works in the same way, with a lookup in each unique index.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/parse_relation.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "stream/changes.h"
#include "table/defaults.h"
#include "table/direct.h"
#include "table/direct_write.h"
#include "table/lookup.h"
#include "table/replica.h"

/* Few enough that the waiting rows are still in the CPU's cache when they are written. */
#define WAITING_ROWS 250
#define WAITING_BYTES (64 * 1024)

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

	/* One for each of the target's arbiters; for an upsert, that is just its key. */
	Lookup *lookups;
	int lookup_count;
	List *arbiters;		   /* their indexes' OIDs */
	bool has_other_unique; /* a unique or exclusion index besides those */
	TupleTableSlot *found;
	TupleTableSlot *updated;
};

/*
 * Whether writing directly does all that a statement would.  Above READ COMMITTED, ON CONFLICT must
 * fail on a row that its snapshot cannot see, which our lookup does not check.
 */
static bool
is_plain(const Target *target, bool is_captured)
{
	Relation relation = target->relation;
	AclMode needed = ACL_INSERT | (target->key ? ACL_SELECT : 0) |
					 (target->upsert ? ACL_UPDATE | ACL_DELETE : 0);

	return relation->rd_rel->relkind != RELKIND_VIEW && !target->needs_on_conflict &&
		   (is_captured || !table_replica_fires_triggers(relation, target->options->replica)) &&
		   !relation->rd_rules &&
		   check_enable_rls(RelationGetRelid(relation), InvalidOid, true) != RLS_ENABLED &&
		   pg_class_aclmask(RelationGetRelid(relation), GetUserId(), needed, ACLMASK_ALL) ==
			   needed &&
		   !(target->arbiters && IsolationUsesXactSnapshot()) &&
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
begin_lookups(DirectWriter *writer)
{
	List *keys = writer->target->arbiters;

	writer->found = create_slot(writer);
	writer->updated = create_slot(writer);
	writer->lookup_count = list_length(keys);
	writer->lookups = palloc0(writer->lookup_count * sizeof(Lookup));
	for (int i = 0; i < writer->lookup_count; i++)
	{
		UniqueKey *key = list_nth(keys, i);

		table_lookup_begin(&writer->lookups[i], writer->table, key, writer->found);
		writer->arbiters = lappend_oid(writer->arbiters, key->index);
	}

	for (int i = 0; i < writer->table->ri_NumIndices; i++)
	{
		Form_pg_index index = writer->table->ri_IndexRelationDescs[i]->rd_index;

		if ((index->indisunique || index->indisexclusion) &&
			!list_member_oid(writer->arbiters, index->indexrelid))
			writer->has_other_unique = true;
	}
}

/* If the table is plain, makes the checks that a statement would, and returns true. */
static bool
permit(const Target *target, bool is_captured)
{
	Assert(ActiveSnapshotSet());
	if (!is_plain(target, is_captured))
		return false;
	PreventCommandIfReadOnly("INSERT");
	PreventCommandIfParallelMode("INSERT");
	direct_write_announce(target->relation, CMD_INSERT);
	if (target->upsert)
		direct_write_announce(target->relation, CMD_UPDATE);
	return true;
}

static DirectWriter *
create_writer(Target *target, CapturedTable *captured, int partition_column)
{
	EState *estate = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	DirectWriter *writer;
	RangeTblEntry *entry;

	Assert(target->relation->rd_rel->relkind == RELKIND_RELATION);
	writer = palloc0(sizeof(DirectWriter));
	writer->target = target;
	writer->captured = captured;
	writer->partition_column = partition_column;
	writer->defaults = palloc0(target->desc->natts * sizeof(Default));
	writer->estate = estate;
	writer->estate->es_snapshot = GetActiveSnapshot();

	entry = makeNode(RangeTblEntry);
	entry->rtekind = RTE_RELATION;
	entry->relid = RelationGetRelid(target->relation);
	entry->relkind = RELKIND_RELATION;
	entry->rellockmode = RowExclusiveLock;
	compat_init_range_table(writer->estate, entry);
	writer->table = makeNode(ResultRelInfo);
	ExecInitResultRelation(writer->estate, writer->table, 1);
	ExecOpenIndices(writer->table, false);
	if (target->arbiters)
		begin_lookups(writer);

	MemoryContextSwitchTo(caller);
	return writer;
}

DirectWriter *
table_direct_begin(Target *target)
{
	int partition_column = -1;
	CapturedTable *captured =
		changes_sink ? changes_sink->capture_table(target->relation, &partition_column) : NULL;

	return permit(target, captured != NULL) ? create_writer(target, captured, partition_column)
											: NULL;
}

bool
table_direct_permit(const Target *target)
{
	return permit(target, false);
}

DirectWriter *
table_direct_begin_partition(Target *partition)
{
	return create_writer(partition, NULL, -1);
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
	for (int i = 0; i < writer->lookup_count; i++)
		memset(&writer->lookups[i].waiting, 0, sizeof(KeySet));
	target->progress->culprit = culprit;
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
			writer->defaults[i] =
				table_defaults_prepare(writer->target->root->relation, i, writer->estate);
		if (writer->defaults[i].may_read_tables)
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
	if (writer->target->checks_bounds)
		ExecPartitionCheck(writer->table, slot, writer->estate, true);
	ExecMaterializeSlot(slot);
	ResetPerTupleExprContext(writer->estate);
}

/* Makes the change's row in the next free slot.  It is written only if add_new_row() follows. */
static TupleTableSlot *
make_new_row(DirectWriter *writer, Change *change)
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
	return slot;
}

static void
add_new_row(DirectWriter *writer, const Record *record)
{
	writer->bytes += ExecFetchSlotHeapTuple(writer->waiting[writer->count], false, NULL)->t_len;
	writer->records[writer->count++] = record;
	if (writer->count == WAITING_ROWS || writer->bytes >= WAITING_BYTES)
		table_direct_flush(writer);
}

/* A key with a null in it conflicts with no other. */
static bool
has_whole_key(const Lookup *lookup, const TupleTableSlot *row)
{
	for (int i = 0; i < lookup->key->count; i++)
	{
		if (row->tts_isnull[lookup->key->columns[i].column])
			return false;
	}
	return true;
}

/* Whether the row that make_new_row() has just made has the key of another. */
static bool
conflicts(DirectWriter *writer, Lookup *lookup, TupleTableSlot *row)
{
	int position = writer->count;

	if (!has_whole_key(lookup, row))
		return false;
	if (table_lookup_is_waiting(lookup, row->tts_values))
	{
		/* After the flush, the next free slot is the first. */
		table_direct_flush(writer);
		writer->waiting[position] = writer->waiting[0];
		writer->waiting[0] = row;
	}
	return table_lookup_find(lookup, row->tts_values);
}

/*
 * As ON CONFLICT DO NOTHING does, we first complete the row and check its constraints, since a key
 * may come from a default or be generated.  Returns whether the row is added.
 */
static bool
insert_row(DirectWriter *writer, Change *change)
{
	TupleTableSlot *row = make_new_row(writer, change);
	Lookup *end = writer->lookups + writer->lookup_count;

	if (writer->lookup_count > 0)
		slot_getallattrs(row);
	for (Lookup *lookup = writer->lookups; lookup < end; lookup++)
	{
		if (conflicts(writer, lookup, row))
		{
			ExecClearTuple(writer->found);
			ExecClearTuple(row);
			return false;
		}
	}
	for (Lookup *lookup = writer->lookups; lookup < end; lookup++)
	{
		if (has_whole_key(lookup, row))
			table_lookup_mark_waiting(lookup, row->tts_values);
	}
	add_new_row(writer, change->record);
	return true;
}

/* Whether the change was made; if not, another transaction changed the row first. */
static bool
took_effect(TM_Result result)
{
	if (result != TM_Ok && result != TM_Updated && result != TM_Deleted)
		elog(ERROR, "unexpected result of changing a row: %d", result);
	return result == TM_Ok;
}

/* Whether the change has a lower version than writer->found, and so must not be made. */
static bool
is_stale(DirectWriter *writer, const Change *change)
{
	Target *target = writer->target;
	int column = target->version;
	Datum current;
	bool isnull;

	if (column < 0 || !change->present[column])
		return false;
	current = slot_getattr(writer->found, column + 1, &isnull);
	return !isnull &&
		   DatumGetBool(FunctionCall2Coll(&target->version_is_less,
										  TupleDescAttr(target->desc, column)->attcollation,
										  change->values[column], current));
}

/* Whether the option "deleted_at" has kept writer->found after a delete. */
static bool
is_marked_deleted(DirectWriter *writer)
{
	return writer->target->deleted_at >= 0 &&
		   !slot_attisnull(writer->found, writer->target->deleted_at + 1);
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

/* Deletes writer->found.  Returns false if another transaction changed it first. */
static bool
remove_row(DirectWriter *writer)
{
	TM_FailureData failure;

	if (!took_effect(table_tuple_delete(writer->target->relation, &writer->found->tts_tid,
										GetCurrentCommandId(true), GetActiveSnapshot(),
										InvalidSnapshot, true, &failure, false)))
		return false;
	if (writer->captured)
		changes_sink->row_changed(writer->captured, writer->found, NULL);
	return true;
}

/* As remove_row(), under "deleted_at".  A second delete keeps the time of the first. */
static bool
mark_row_deleted(DirectWriter *writer, Change *change)
{
	change->present[writer->target->deleted_at] = !is_marked_deleted(writer);
	return update_row(writer, change);
}

static void
delete_row(DirectWriter *writer, Change *change)
{
	bool keeps_row = writer->target->deleted_at >= 0;
	bool done = false;

	while (!done && table_lookup_find_latest(writer->lookups, change->values))
	{
		done = is_stale(writer, change) ||
			   (keeps_row ? mark_row_deleted(writer, change) : remove_row(writer));
		ExecClearTuple(writer->found);
	}
}

/* Returns whether the row is new. */
static bool
upsert_row(DirectWriter *writer, Change *change)
{
	while (table_lookup_find(writer->lookups, change->values) ||
		   (change->kind == CHANGE_UPDATE &&
			table_lookup_find_latest(writer->lookups, change->values)))
	{
		bool done = is_stale(writer, change);

		/* What a deleted row held says nothing about the values that were not sent. */
		if (!done && change->kind == CHANGE_UPDATE && is_marked_deleted(writer))
			break;
		if (!done && writer->has_other_unique)
			table_direct_flush(writer);
		done = done || update_row(writer, change);
		ExecClearTuple(writer->found);
		if (done)
			return false;
		CHECK_FOR_INTERRUPTS();
	}
	if (change->kind == CHANGE_UPDATE)
		table_target_refuse_unsent(change->unsent);

	(void) make_new_row(writer, change);
	table_lookup_mark_waiting(writer->lookups, change->values);
	add_new_row(writer, change->record);
	return true;
}

bool
table_direct_add(DirectWriter *writer, Change *change)
{
	if (writer->captured)
	{
		int column = writer->partition_column;

		change->values[column] = Int32GetDatum(changes_sink->partition);
		change->nulls[column] = false;
		change->present[column] = change->kind != CHANGE_DELETE;
	}
	if (!writer->target->upsert)
		return insert_row(writer, change);

	/*
	 * Write the waiting rows first if the order could matter: when one of them has this key, or
	 * could conflict in another unique index with the row that is about to go.
	 */
	if (writer->count > 0 && (table_lookup_is_waiting(writer->lookups, change->values) ||
							  (writer->has_other_unique && change->kind == CHANGE_DELETE)))
		table_direct_flush(writer);
	if (change->kind != CHANGE_DELETE)
		return upsert_row(writer, change);
	delete_row(writer, change);
	return false;
}

void
table_direct_end(DirectWriter *writer)
{
	table_direct_flush(writer);
	for (int i = 0; i < writer->lookup_count; i++)
		table_lookup_end(&writer->lookups[i]);
	ExecResetTupleTable(writer->estate->es_tupleTable, false);
	ExecCloseResultRelations(writer->estate);
	ExecCloseRangeTableRelations(writer->estate);
	FreeExecutorState(writer->estate);
}
