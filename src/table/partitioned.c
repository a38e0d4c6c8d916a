/*
 * partitioned.c
 *		Changes to a partitioned table, written directly into its partitions.
 *
 * A unique key of a partitioned table includes the columns that it is partitioned by.  So a change
 * can only be about a row in the partition that its own values lead to.  We find that partition,
 * and give the change to a DirectWriter for it.  As in SQL, the rights, policies and defaults that
 * count are those of the target, and the constraints and indexes are those of the partition.
 *
 * Upserts that jump between partitions find none of a partition's index pages in the CPU's cache.
 * So we queue them by partition, and apply one queue after another.  Changes to one key keep their
 * order, and only a default such as nextval() could show the order of the others.
 *
 * We handle only the usual case, and leave the rest to SQL: a partition that has triggers, is
 * foreign, or has its columns in other positions than the target; a partition key that is an
 * expression, is null or is left to its default; and a row that no partition takes.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "miscadmin.h"
#include "partitioning/partbounds.h"
#include "partitioning/partdesc.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/partcache.h"

#include "table/defaults.h"
#include "table/partitioned.h"
#include "table/replica.h"

/* Each open partition has its own waiting rows, which can take a few hundred kilobytes. */
#define MAX_OPEN_PARTITIONS 128

#define MAX_QUEUED_BYTES ((Size) 1024 * 1024)
#define PREFETCHED_BYTES 384

/* The target, or a partition at any level below it that a change has reached. */
typedef struct Partition
{
	Relation relation;
	Oid key_index;		/* its own index for the target's key, if the target has a key */
	bool checks_bounds; /* finding it does not prove that a row belongs in it */

	/* If it is partitioned itself. */
	PartitionKey key;
	PartitionDesc desc;
	struct Partition **children; /* NULL for each that is not open */

	/* Otherwise. */
	DirectWriter *direct;
	List *queue; /* of Change */
} Partition;

struct PartitionedWriter
{
	Target *target;
	MemoryContext context;
	PartitionDirectory directory;
	Partition root;
	List *open; /* of Partition, without the root */

	MemoryContext queue_context; /* NULL if each change is applied at once */
};

static void
read_children(PartitionedWriter *writer, Partition *parent)
{
	parent->key = RelationGetPartitionKey(parent->relation);
	parent->desc = PartitionDirectoryLookup(writer->directory, parent->relation);
	parent->children = palloc0(parent->desc->nparts * sizeof(Partition *));
}

PartitionedWriter *
table_partitioned_begin(Target *target)
{
	PartitionedWriter *writer;
	MemoryContext caller;

	/* Such a default would have to see the waiting rows of every partition. */
	if (table_defaults_may_read_tables(target->relation) || !table_direct_permit(target))
		return NULL;

	caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "kafkastream partitions", ALLOCSET_DEFAULT_SIZES));
	writer = palloc0(sizeof(PartitionedWriter));
	writer->target = target;
	writer->context = CurrentMemoryContext;
	writer->directory = CreatePartitionDirectory(writer->context, !IsolationUsesXactSnapshot());
	writer->root.relation = target->relation;
	writer->root.key_index = target->key ? target->key->index : InvalidOid;
	writer->root.checks_bounds = target->checks_bounds;
	read_children(writer, &writer->root);
	if (target->upsert && !table_defaults_are_volatile(target->relation))
		writer->queue_context =
			AllocSetContextCreate(writer->context, "kafkastream changes", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(caller);
	return writer;
}

/* The position of the change's partition among the parent's, as the executor finds it; or -1. */
static int
find_child(const Partition *parent, const Change *change)
{
	PartitionKey key = parent->key;
	PartitionBoundInfo bounds = parent->desc->boundinfo;
	Datum values[PARTITION_MAX_KEYS] = {0};
	bool nulls[PARTITION_MAX_KEYS] = {0};
	bool equal = false;
	int offset;
	int child;

	if (parent->desc->nparts == 0)
		return -1;
	for (int i = 0; i < key->partnatts; i++)
	{
		int column = key->partattrs[i] - 1;

		if (column < 0 || !change->present[column] || change->nulls[column])
			return -1;
		values[i] = change->values[column];
	}

	if (key->strategy == PARTITION_STRATEGY_HASH)
		return bounds->indexes[compute_partition_hash_value(key->partnatts, key->partsupfunc,
															key->partcollation, values, nulls) %
							   bounds->nindexes];
	if (key->strategy == PARTITION_STRATEGY_LIST)
	{
		offset =
			partition_list_bsearch(key->partsupfunc, key->partcollation, bounds, values[0], &equal);
		child = offset >= 0 && equal ? bounds->indexes[offset] : -1;
	}
	else
	{
		offset = partition_range_datum_bsearch(key->partsupfunc, key->partcollation, bounds,
											   key->partnatts, values, &equal);
		child = bounds->indexes[offset + 1];
	}
	return child >= 0 ? child : bounds->default_index;
}

static bool
has_same_columns(TupleDesc a, TupleDesc b)
{
	if (a->natts != b->natts)
		return false;
	for (int i = 0; i < a->natts; i++)
	{
		Form_pg_attribute one = TupleDescAttr(a, i);
		Form_pg_attribute other = TupleDescAttr(b, i);

		if (one->attisdropped != other->attisdropped || one->attgenerated != other->attgenerated ||
			strcmp(NameStr(one->attname), NameStr(other->attname)) != 0)
			return false;
	}
	return true;
}

/* Gets an open partition ready for changes.  Returns false if it needs SQL. */
static bool
begin_partition(PartitionedWriter *writer, Partition *partition)
{
	Relation relation = partition->relation;
	Target *target;

	if (!has_same_columns(writer->target->desc, RelationGetDescr(relation)) ||
		(writer->target->key && !OidIsValid(partition->key_index)))
		return false;
	if (relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
	{
		read_children(writer, partition);
		return true;
	}
	if (relation->rd_rel->relkind != RELKIND_RELATION ||
		table_replica_fires_triggers(relation, writer->target->options->replica))
		return false;

	target = table_target_for_partition(writer->target, relation, partition->key_index);
	if (target->needs_on_conflict)
		return false;
	target->checks_bounds = partition->checks_bounds;
	partition->direct = table_direct_begin_partition(target);
	return true;
}

/* Returns NULL if the partition needs SQL. */
static Partition *
open_child(PartitionedWriter *writer, const Partition *parent, int position)
{
	Partition *child;
	Relation relation;

	if (list_length(writer->open) == MAX_OPEN_PARTITIONS)
		return NULL;
	relation = try_table_open(parent->desc->oids[position], RowExclusiveLock);
	if (!relation)
		return NULL;
	child = palloc0(sizeof(Partition));
	child->relation = relation;
	writer->open = lappend(writer->open, child);

	if (writer->target->key)
		child->key_index = index_get_partition(relation, parent->key_index);

	/* Since we read the bounds, a new partition may have taken values from the default one. */
	child->checks_bounds =
		parent->checks_bounds || position == parent->desc->boundinfo->default_index;
	return begin_partition(writer, child) ? child : NULL;
}

/* Returns the change's partition, or NULL if the change needs SQL. */
static Partition *
find_partition(PartitionedWriter *writer, const Change *change)
{
	Partition *partition = &writer->root;

	while (partition && !partition->direct)
	{
		int position = find_child(partition, change);

		if (position < 0)
			return NULL;
		if (!partition->children[position])
		{
			MemoryContext caller = MemoryContextSwitchTo(writer->context);

			partition->children[position] = open_child(writer, partition, position);
			MemoryContextSwitchTo(caller);
		}
		partition = partition->children[position];
	}
	return partition;
}

static Change *
copy_change(const Change *change, TupleDesc desc)
{
	int count = desc->natts;
	Change *copy = palloc(sizeof(Change) + count * (sizeof(Datum) + 2 * sizeof(bool)));

	*copy = (Change){change->kind, change->record, (Datum *) (copy + 1), .unsent = change->unsent};
	copy->nulls = memcpy(copy->values + count, change->nulls, count);
	copy->present = memcpy(copy->nulls + count, change->present, count);
	for (int i = 0; i < count; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		copy->values[i] = change->nulls[i] || attribute->attbyval
							  ? change->values[i]
							  : datumCopy(change->values[i], false, attribute->attlen);
	}
	return copy;
}

/* The copies of a queue are far apart, and each is followed by its values. */
static void
prefetch_change(const Change *change)
{
	for (int at = 0; at < PREFETCHED_BYTES; at += 64)
		__builtin_prefetch((const char *) change + at);
}

static void
apply_queues(PartitionedWriter *writer)
{
	Progress *progress = writer->target->progress;
	const Record *culprit = progress->culprit;
	MemoryContext caller = MemoryContextSwitchTo(writer->queue_context);
	ListCell *cell;

	foreach (cell, writer->open)
	{
		Partition *partition = lfirst(cell);

		if (partition->queue == NIL)
			continue;
		for (int i = 0; i < list_length(partition->queue); i++)
		{
			Change *change = list_nth(partition->queue, i);

			CHECK_FOR_INTERRUPTS();
			if (i + 1 < list_length(partition->queue))
				prefetch_change(list_nth(partition->queue, i + 1));
			progress->culprit = change->record;
			(void) table_direct_add(partition->direct, change);
		}
		table_direct_flush(partition->direct);
		partition->queue = NIL;
	}
	MemoryContextSwitchTo(caller);
	MemoryContextReset(writer->queue_context);
	progress->culprit = culprit;
}

bool
table_partitioned_add(PartitionedWriter *writer, Change *change, bool *is_new)
{
	Partition *partition = find_partition(writer, change);
	MemoryContext caller;

	if (!partition)
		return false;
	if (!writer->queue_context)
	{
		*is_new |= table_direct_add(partition->direct, change);
		return true;
	}

	caller = MemoryContextSwitchTo(writer->queue_context);
	partition->queue = lappend(partition->queue, copy_change(change, writer->target->desc));
	MemoryContextSwitchTo(caller);
	if (MemoryContextMemAllocated(writer->queue_context, false) > MAX_QUEUED_BYTES)
		apply_queues(writer);
	return true;
}

void
table_partitioned_end(PartitionedWriter *writer)
{
	ListCell *cell;

	if (writer->queue_context)
		apply_queues(writer);
	DestroyPartitionDirectory(writer->directory);
	foreach (cell, writer->open)
	{
		Partition *partition = lfirst(cell);

		if (partition->direct)
			table_direct_end(partition->direct);
		table_close(partition->relation, NoLock);
	}
	MemoryContextDelete(writer->context);
}
