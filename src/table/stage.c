/*
 * stage.c
 *		The `target` stage: a batch's records into a table.
 *
 * table_change.c turns records into changes.  table_direct.c applies them to a plain table, and
 * table_sql.c to any other; the two give the same result.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "format/convert/fields.h"
#include "table/change.h"
#include "table/direct.h"
#include "table/sql.h"
#include "table/stage.h"

typedef struct Writer
{
	Target *target;
	MemoryContext context;
	DirectWriter *direct;
	SqlWriter *sql;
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

/* A misspelled name would leave its column empty.  With a processor it may be meant for that. */
static void
check_paths(const Target *target, const FormatOptions *options)
{
	Fields *fields;

	if (!options->paths || target->stream->processor)
		return;
	fields = fields_create(options, target->desc, FIELDS_TABLE, options_for_column(options, NULL));
	value_foreach(path, options->paths)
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

void
table_writer_check(const Stream *stream, const FormatSettings *format)
{
	FormatOptions *options = options_parse(format);
	Target *target = table_target_open(stream, options, AccessShareLock);

	check_right(target, ACL_INSERT);
	if (target->upsert)
	{
		check_right(target, ACL_SELECT);
		check_right(target, ACL_UPDATE);
	}
	check_paths(target, options);
	check_partitions(target);
	table_change_create(target, format, options, NULL, NULL);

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
}

static void
apply(void *argument, Change *change)
{
	Writer *writer = argument;

	if (writer->direct && change->kind != CHANGE_MOVE && change->kind != CHANGE_TRUNCATE)
	{
		table_direct_add(writer->direct, change);
		return;
	}

	if (writer->direct)
		table_direct_flush(writer->direct);
	if (!writer->sql)
	{
		MemoryContext caller = MemoryContextSwitchTo(writer->context);

		writer->sql = table_sql_begin(writer->target);
		MemoryContextSwitchTo(caller);
	}
	table_sql_add(writer->sql, change);
}

void
table_writer_run(const Stream *stream, const FormatSettings *format, const Record *const *records,
				 int count, Progress *progress)
{
	FormatOptions *options;
	Writer writer = {.context = CurrentMemoryContext};
	ChangeReader *changes;

	progress->culprit = NULL;
	progress->preparing = true;
	options = options_parse(format);
	writer.target = table_target_open(stream, options, RowExclusiveLock);
	writer.target->progress = progress;
	changes = table_change_create(writer.target, format, options, apply, &writer);
	writer.direct = table_direct_begin(writer.target);
	progress->preparing = false;

	table_change_read(changes, records, count);

	if (writer.sql)
		table_sql_end(writer.sql);
	if (writer.direct)
		table_direct_end(writer.direct);
	relation_close(writer.target->relation, NoLock);
	progress->culprit = NULL;
}
