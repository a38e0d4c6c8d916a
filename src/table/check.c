/*
 * check.c
 *		What is checked of a stream's target only when the stream is defined.
 *
 * These are mistakes that would otherwise show only when the first record arrives, or never.
 *
 * The schema of a routed target may hold tables that no record will name, and may lack tables that
 * are yet to be created.  So of its tables we check only those that the options name.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_namespace.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"

#include "common/compat.h"
#include "format/convert/fields.h"
#include "format/names.h"
#include "format/outline.h"
#include "stream/table_name.h"
#include "table/check.h"
#include "table/evolve.h"
#include "table/path_check.h"
#include "table/replica.h"
#include "table/route.h"
#include "table/writer.h"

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
						target->upsert ? "SELECT, INSERT, UPDATE and DELETE"
						: target->key  ? "SELECT and INSERT"
									   : "INSERT",
						GetUserNameFromId(GetUserId(), false)));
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

/* A version does not make order needless, since an old tombstone would still delete a newer row. */
static void
check_ordering(const TargetSetup *setup, const TableOptions *options)
{
	bool has_events = options_has_change_events(setup->format);

	if (options->mode == TARGET_UPSERT && setup->stream->ordering == ORDERING_NONE)
		ereport(has_events ? ERROR : WARNING, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("with ordering 'none', an older record can overwrite a newer one"),
				errhint("Use ordering 'key' or 'partition'."));
	if (setup->format->single_partition && setup->stream->ordering != ORDERING_PARTITION)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"single_partition\" in format_options needs ordering 'partition'"),
				errhint("Set ordering => 'partition'."));
}

/* What can be checked without any table. */
static void
check_all_tables(const TargetSetup *setup)
{
	check_ordering(setup, &setup->options->all);
	if (setup->options->all.replica)
		table_replica_check_right();
}

static void
refuse_evolve_if(bool condition, const char *reason, const char *hint)
{
	if (condition)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"evolve\" in target_options %s", reason), errhint("%s", hint));
}

static void
check_may_create(const Stream *stream)
{
	Oid schema = stream_is_routed(stream)
					 ? stream_target_schema(stream)
					 : RangeVarGetCreationNamespace(table_evolve_target_name(stream));

	if (compat_schema_aclcheck(schema, GetUserId(), ACL_CREATE) != ACLCHECK_OK)
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied to create tables in schema %s", get_namespace_name(schema)),
			errhint("Grant CREATE on it to the stream's owner, %s.",
					GetUserNameFromId(GetUserId(), false)));
}

static void
check_may_alter(const Target *target)
{
	refuse_evolve_if(target->relation->rd_rel->relkind == RELKIND_VIEW, "cannot change a view",
					 "Name a table as the target, or set \"evolve\": \"none\".");
	if (!has_privs_of_role(GetUserId(), target->relation->rd_rel->relowner))
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("must be owner of table %s to evolve it",
				   RelationGetRelationName(target->relation)),
			errhint("Make the stream's owner, %s, the table's owner, or set \"evolve\": \"none\".",
					GetUserNameFromId(GetUserId(), false)));
}

void
table_check_evolve(const TargetSetup *setup)
{
	const FormatOptions *format = setup->format;

	if (!setup->options->evolves)
		return;
	refuse_evolve_if(options_is_scalar_format(format->format),
					 psprintf("needs fields, which format '%s' does not have",
							  options_format_name(format->format)),
					 "Create the table yourself, and leave \"evolve\" out.");
	refuse_evolve_if(format->format == FORMAT_CSV && format->header != HEADER_FIRST_LINE &&
						 !format->columns,
					 "needs names for the cells of CSV",
					 "Set \"header\": true or \"columns\" in format_options.");
	refuse_evolve_if(format->unknown_fields != UNKNOWN_FIELDS_IGNORE,
					 "adds the fields that \"unknown_fields\" in format_options refuses",
					 "Leave one of the two out.");
	if (setup->options->all.evolve != EVOLVE_TABLES)
		return;
	check_may_create(setup->stream);
	if (!stream_is_routed(setup->stream) &&
		!OidIsValid(stream_find_table(setup->stream->target, NoLock, true)))
		check_all_tables(setup);
}

void
table_check_target(const TargetSetup *setup, Target *target)
{
	target->relation = relation_open(target->oid, NoLock);
	check_right(target, ACL_INSERT);
	if (target->key)
		check_right(target, ACL_SELECT);
	if (target->upsert)
		check_right(target, ACL_UPDATE);
	if (target->options->evolve != EVOLVE_NONE)
		check_may_alter(target);
	check_partitions(target);
	check_ordering(setup, target->options);
	if (target->relation->rd_rel->relpersistence == RELPERSISTENCE_UNLOGGED)
		ereport(WARNING,
				errmsg("target \"%s\" is unlogged", RelationGetRelationName(target->relation)),
				errdetail("A crash empties it, and the stream does not load those records again."));
	relation_close(target->relation, NoLock);
	target->relation = NULL;
}

/* A misspelled name in "tables" would leave its table with the wrong options. */
static void
check_named_table(const TargetSetup *setup, List *tables, const char *name)
{
	const char *hint = "Write the table's exact name, without its schema, or create it first.";
	ListCell *cell;

	foreach (cell, tables)
	{
		const SchemaTable *table = lfirst(cell);

		if (strcmp(table->name, name) != 0)
			continue;
		LockRelationOid(table->oid, AccessShareLock);
		table_check_target(setup, table_writer_target(table_writer_create(setup, table->oid)));
		return;
	}
	if (table_options_for(setup->options, name)->evolve == EVOLVE_TABLES)
	{
		const char *utf8 = pg_server_to_any(name, (int) strlen(name), PG_UTF8);
		const char *created = names_for_sql((Span){utf8, (int) strlen(utf8)});

		if (created && strcmp(created, name) == 0)
			return;
		hint = "A table that \"evolve\" creates has its name in lower snake case. Write it so.";
	}
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
			errmsg("\"tables\" in target_options names \"%s\", which is no table of schema \"%s\"",
				   name, get_namespace_name(stream_target_schema(setup->stream))),
			errhint("%s", hint));
}

void
table_check_routed(const TargetSetup *setup)
{
	List *tables = table_route_list_tables(setup->stream);
	ListCell *cell;

	check_all_tables(setup);
	foreach (cell, setup->options->tables)
		check_named_table(setup, tables, ((const TableOptions *) lfirst(cell))->table);
	table_path_check_routed(setup);
}
