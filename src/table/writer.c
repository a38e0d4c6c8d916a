/*
 * writer.c
 *		Applies records to one table, directly or through SQL.
 *
 * change.c turns records into changes.  We complete each change as the table's options ask, and
 * pass it to direct.c if that can make it, for a partitioned table by way of partitioned.c.
 * Otherwise it goes to sql.c.  Either way, the result is that of applying the records one at a
 * time, in their order.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "utils/fmgrprotos.h"
#include "utils/timestamp.h"

#include "stream/changes.h"
#include "table/change.h"
#include "table/defaults.h"
#include "table/direct_write.h"
#include "table/partitioned.h"
#include "table/sql.h"
#include "table/writer.h"

struct TableWriter
{
	Target *target;
	MemoryContext context;
	ChangeReader *changes;
	SqlWriter *sql;			 /* NULL until a change needs it */
	bool defaults_need_role; /* under "replica", a default calls a user's function */

	/* Between begin and end. */
	MemoryContext batch_context;	/* NULL while records are only being decoded */
	DirectWriter *direct;			/* for an ordinary table, unless it needs SQL */
	PartitionedWriter *partitioned; /* for a partitioned table, until a change needs SQL */
	ReplicaRole *role;
	bool uses_sql;
	bool has_announced_delete;

	/* For the current record. */
	bool has_change;
	bool has_empty_change;
	bool has_new_row; /* known only in mode 'insert_ignore' */
};

/* Without a version we could not tell whether the change is older than its row. */
static void
require_version(const Target *target, const Change *change)
{
	if (change->nulls[target->version])
		ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
				errmsg("the record has no value for column \"%s\", which is the \"version\" in "
					   "target_options",
					   NameStr(TupleDescAttr(target->desc, target->version)->attname)),
				errhint("Send it in every record, or say where it is with \"paths\" in "
						"format_options."));
}

/* Leaves in a delete only its key, and its version if it has one. */
static void
trim_delete(const Target *target, Change *change)
{
	for (int i = 0; i < target->desc->natts; i++)
		change->present[i] = target->is_key[i] || (i == target->version && !change->nulls[i]);
}

static void
set_deleted_at(const Target *target, Change *change)
{
	int column = target->deleted_at;

	change->values[column] = DirectFunctionCall2(
		timestamptz_scale, TimestampTzGetDatum(GetCurrentTransactionStartTimestamp()),
		Int32GetDatum(TupleDescAttr(target->desc, column)->atttypmod));
	change->nulls[column] = false;
	change->present[column] = true;
}

static void
complete_change(const Target *target, Change *change)
{
	bool writes = change->kind == CHANGE_WRITE || change->kind == CHANGE_UPDATE;

	if (writes && target->version >= 0)
		require_version(target, change);
	if (change->kind == CHANGE_DELETE)
		trim_delete(target, change);
	if (target->deleted_at < 0)
		return;

	/* A column without a field is null, so marking it as present clears it. */
	if (writes)
		change->present[target->deleted_at] = true;
	else if (change->kind != CHANGE_MOVE)
		set_deleted_at(target, change);
}

static void
add_through_sql(TableWriter *writer, Change *change)
{
	if (writer->direct)
		table_direct_flush(writer->direct);

	/* Going back and forth would be slower than staying with SQL for the rest of the batch. */
	if (writer->partitioned)
		table_partitioned_end(writer->partitioned);
	writer->partitioned = NULL;

	table_replica_set(writer->role, writer->target->options->replica);
	if (!writer->sql)
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->context);

		writer->sql = table_sql_create(writer->target);
		MemoryContextSwitchTo(caller);
	}
	if (!writer->uses_sql)
		table_sql_begin(writer->sql, writer->batch_context);
	writer->uses_sql = true;
	table_sql_add(writer->sql, change);
}

/* Returns false if the change needs SQL. */
static bool
add_directly(TableWriter *writer, Change *change)
{
	if (change->kind == CHANGE_MOVE || change->kind == CHANGE_TRUNCATE ||
		(!writer->direct && !writer->partitioned))
		return false;
	if (change->kind == CHANGE_DELETE && writer->target->deleted_at < 0 &&
		!writer->has_announced_delete)
	{
		direct_write_announce(writer->target->relation, CMD_DELETE);
		writer->has_announced_delete = true;
	}
	if (writer->partitioned)
		return table_partitioned_add(writer->partitioned, change, &writer->has_new_row);
	writer->has_new_row |= table_direct_add(writer->direct, change);
	return true;
}

/* Takes each change from change.c. */
static void
take_change(void *argument, Change *change)
{
	TableWriter *writer = argument;

	if (change->kind == CHANGE_NONE)
	{
		writer->has_empty_change = true;
		return;
	}
	writer->has_change = true;
	complete_change(writer->target, change);
	if (writer->batch_context && !add_directly(writer, change))
		add_through_sql(writer, change);
}

TableWriter *
table_writer_create(const TargetSetup *setup, Oid table)
{
	TableWriter *writer = palloc0(sizeof(TableWriter));

	writer->context = CurrentMemoryContext;
	writer->target = table_target_open(setup, table);
	writer->changes = table_change_create(writer->target, setup->format_settings, setup->format,
										  take_change, writer);
	writer->defaults_need_role = writer->target->options->replica &&
								 table_defaults_may_read_tables(writer->target->relation);
	relation_close(writer->target->relation, NoLock);
	writer->target->relation = NULL;
	return writer;
}

Target *
table_writer_target(TableWriter *writer)
{
	return writer->target;
}

/*
 * PostgreSQL drops all of its cached plans whenever session_replication_role changes.  A direct
 * write fires no trigger in any case, so we put off the change until SQL is needed.
 */
static void
begin_replica(TableWriter *writer)
{
	table_replica_check_right();
	table_replica_check_capture(writer->target->relation);
	if (writer->defaults_need_role || changes_sink)
		table_replica_set(writer->role, true);
}

void
table_writer_begin(TableWriter *writer, Progress *progress, ReplicaRole *role)
{
	Target *target = writer->target;

	Assert(!writer->batch_context);
	target->progress = progress;
	target->relation = relation_open(target->oid, NoLock);
	writer->role = role;
	if (target->options->replica)
		begin_replica(writer);
	else
		table_replica_set(role, false);
	writer->batch_context = CurrentMemoryContext;
	writer->uses_sql = writer->has_announced_delete = false;
	if (target->relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		writer->partitioned = table_partitioned_begin(target);
	else
		writer->direct = table_direct_begin(target);
}

Verdict
table_writer_apply(TableWriter *writer, const Record *record)
{
	writer->has_change = writer->has_empty_change = writer->has_new_row = false;
	table_change_read(writer->changes, record);

	if (!writer->has_change)
		return writer->has_empty_change ? VERDICT_FILTERED : VERDICT_PROCESSED;
	if (writer->target->options->mode != TARGET_INSERT_IGNORE)
		return VERDICT_PROCESSED;

	/* A statement says how many rows it inserted but not which, so each record needs its own. */
	if (writer->uses_sql)
		writer->has_new_row |= table_sql_flush(writer->sql);
	return writer->has_new_row ? VERDICT_PROCESSED : VERDICT_DUPLICATE;
}

void
table_writer_end(TableWriter *writer)
{
	if (writer->uses_sql)
		(void) table_sql_flush(writer->sql);
	if (writer->direct)
		table_direct_end(writer->direct);
	if (writer->partitioned)
		table_partitioned_end(writer->partitioned);
	writer->direct = NULL;
	writer->partitioned = NULL;
	relation_close(writer->target->relation, NoLock);
	writer->target->relation = NULL;
	writer->batch_context = NULL;
	CommandCounterIncrement();
}

void
table_writer_decode(TableWriter *writer, const Record *record)
{
	Progress ignored = {0};

	Assert(!writer->batch_context);
	writer->target->progress = &ignored;
	table_change_read(writer->changes, record);
	writer->target->progress = NULL;
}
