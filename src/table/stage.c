/*
 * stage.c
 *		The `target` stage: a batch's records into a table.
 *
 * change.c turns records into changes.  direct.c applies them to a plain table, and sql.c to any
 * other.  Either way, the result is that of applying the records one at a time, in their order.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "format/convert/fields.h"
#include "table/change.h"
#include "table/direct.h"
#include "table/sql.h"
#include "table/stage.h"

typedef struct Writer
{
	Target *target;
	const FormatOptions *options;
	MemoryContext context;
	ChangeReader *changes;
	SqlWriter *sql; /* NULL until a change needs it */

	/* For the current batch. */
	MemoryContext batch_context; /* NULL while records are only being decoded */
	DirectWriter *direct;
	bool uses_sql;
} Writer;

/* Rights on some columns may be enough; the statements check the exact ones. */
static void
check_right(const Target *target, AclMode right)
{
	Relation relation = target->relation;

	if (pg_class_aclcheck(RelationGetRelid(relation), GetUserId(), right) != ACLCHECK_OK &&
		pg_attribute_aclcheck_all(RelationGetRelid(relation), GetUserId(), right, ACLMASK_ANY) !=
			ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for table %s", RelationGetRelationName(relation)),
				errhint("Grant %s on it to the stream's owner, %s.",
						target->upsert ? "SELECT, INSERT, UPDATE and DELETE" : "INSERT",
						GetUserNameFromId(GetUserId(), false)));
}

/*
 * Refuses a name in "paths" that is no column, since a misspelling would leave the column empty.
 * If the stream has a processor, the name may be meant for a parameter; worker/processor.c checks.
 */
static void
check_paths(const Target *target, const FormatOptions *options)
{
	Fields *fields;

	if (!options->paths || target->stream->processor)
		return;
	fields = fields_create(options, target->desc, FIELDS_TABLE, options_for_column(options, NULL));
	value_foreach (path, options->paths)
	{
		int column = fields_find(fields, path->name, path->name_size);

		if (column < 0 || fields->columns[column].path != path)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("\"paths\" in format_options names \"%s\", which is no column of \"%s\" "
						   "that a field can fill",
						   convert_printable(path->name, path->name_size),
						   RelationGetRelationName(target->relation)),
					errhint("Write the column's exact name, and then the path to its field."));
	}
}

static void
check_partitions(const Target *target)
{
	ListCell *cell;

	if (target->relation->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
		return;
	foreach (cell, find_all_inheritors(RelationGetRelid(target->relation), AccessShareLock, NULL))
	{
		Oid partition = lfirst_oid(cell);

		if (get_rel_relkind(partition) == RELKIND_FOREIGN_TABLE)
			ereport(WARNING,
					errmsg("partition \"%s\" of the target is a foreign table",
						   get_rel_name(partition)),
					errdetail("It does not commit together with the stream's position, so a row "
							  "that goes there can repeat."));
	}
}

static void
check(void *state)
{
	const Writer *writer = state;
	const FormatOptions *options = writer->options;
	Target *target = writer->target;
	const Stream *stream = target->stream;

	target->relation = relation_open(target->oid, NoLock);
	check_right(target, ACL_INSERT);
	if (target->upsert)
	{
		check_right(target, ACL_SELECT);
		check_right(target, ACL_UPDATE);
	}
	check_paths(target, options);
	check_partitions(target);

	if (target->upsert && stream->ordering == ORDERING_NONE)
		ereport(options->envelope == ENVELOPE_DEBEZIUM ? ERROR : WARNING,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("with ordering 'none', an older record can overwrite a newer one"),
				errhint("Use ordering 'key' or 'partition'."));
	if (options->single_partition && stream->ordering != ORDERING_PARTITION)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"single_partition\" in format_options needs ordering 'partition'"),
				errhint("Set ordering => 'partition'."));
	if (target->relation->rd_rel->relpersistence == RELPERSISTENCE_UNLOGGED)
		ereport(WARNING,
				errmsg("target \"%s\" is unlogged", RelationGetRelationName(target->relation)),
				errdetail("A crash empties it, and the stream does not load those records again."));
	relation_close(target->relation, AccessShareLock);
	target->relation = NULL;
}

/* Takes each change from change.c, and passes it to the direct writer if that can make it. */
static void
apply(void *argument, Change *change)
{
	Writer *writer = argument;

	if (!writer->batch_context || change->kind == CHANGE_NONE)
		return;
	if (writer->direct && change->kind != CHANGE_MOVE && change->kind != CHANGE_TRUNCATE)
	{
		table_direct_add(writer->direct, change);
		return;
	}

	if (writer->direct)
		table_direct_flush(writer->direct);
	if (!writer->uses_sql)
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->context);

		if (!writer->sql)
			writer->sql = table_sql_create(writer->target);
		MemoryContextSwitchTo(writer->batch_context);
		table_sql_begin(writer->sql);
		writer->uses_sql = true;
		MemoryContextSwitchTo(caller);
	}
	table_sql_add(writer->sql, change);
}

static bool
applies(const Stream *stream)
{
	return stream->target != NULL;
}

static void
lock(const Stream *stream)
{
	(void) stream_find_table(stream->target, RowExclusiveLock, false);
}

static void *
prepare(const void *argument)
{
	const StageSetup *setup = argument;
	Writer *writer = palloc0(sizeof(Writer));

	writer->context = CurrentMemoryContext;
	writer->options = options_parse(setup->format);
	writer->target = table_target_open(setup->stream, writer->options);
	writer->changes =
		table_change_create(writer->target, setup->format, writer->options, apply, writer);
	relation_close(writer->target->relation, NoLock);
	writer->target->relation = NULL;
	return writer;
}

static void
run(void *state, StageBatch *batch)
{
	Writer *writer = state;
	Target *target = writer->target;

	/* The processor may have written to the table, and those rows must be seen. */
	PushCopiedSnapshot(GetTransactionSnapshot());
	UpdateActiveSnapshotCommandId();

	batch->progress->preparing = true;
	target->progress = batch->progress;
	target->relation = relation_open(target->oid, NoLock);
	writer->batch_context = CurrentMemoryContext;
	writer->direct = table_direct_begin(target);
	writer->uses_sql = false;
	batch->progress->preparing = false;

	table_change_read(writer->changes, batch->records, batch->count);

	if (writer->uses_sql)
		table_sql_end(writer->sql);
	if (writer->direct)
		table_direct_end(writer->direct);
	relation_close(target->relation, NoLock);
	target->relation = NULL;
	PopActiveSnapshot();
	CommandCounterIncrement();
}

static void
decode(void *state, const Record *record)
{
	Writer *writer = state;
	Progress ignored = {0};

	Assert(!writer->batch_context);
	writer->target->progress = &ignored;
	table_change_read(writer->changes, &record, 1);
	writer->target->progress = NULL;
}

const Stage table_stage = {.applies = applies,
						   .lock = lock,
						   .prepare = prepare,
						   .check = check,
						   .run = run,
						   .decode = decode};
