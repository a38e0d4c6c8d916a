/*
 * path_check.c
 *		Checks that every name in the option "paths" still has a column.
 *
 * A column that is misspelled there, or is renamed later, has no path, and would be left empty with
 * no sign.  So we check whenever a table is prepared for writing, which is after it is locked.  The
 * error makes the stream wait.  A routed target is checked after each change of the catalog, unless
 * "evolve" may yet create a table that has the column.
 *
 * One set of paths serves all of a stream's tables and its processor's parameters.  A name is good
 * as long as any of those has such a column.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "mb/pg_wchar.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"

#include "common/compat.h"
#include "stream/table_name.h"
#include "table/path_check.h"
#include "table/route.h"

#define PATH_HINT \
	"Write the column's exact name, and then the path to its field. If the column was renamed, " \
	"change format_options with alter_stream."

static char *
column_name(const Value *path)
{
	return pg_any_to_server(pnstrdup(path->name, path->name_size), (int) path->name_size, PG_UTF8);
}

/* The functions that have the processor's name, whatever parameter types follow that name. */
static FuncCandidateList
list_processors(const char *processor)
{
	bool quoted = false;
	int size = 0;

	for (; processor[size] && (quoted || processor[size] != '('); size++)
		quoted ^= processor[size] == '"';
	return FuncnameGetCandidates(compat_parse_name(pnstrdup(processor, size)), -1, NIL, false,
								 false, false, true);
}

static bool
processor_has_column(const Stream *stream, const char *name)
{
	const RecordTypes *record;

	if (!stream->processor)
		return false;
	record = record_types();
	for (FuncCandidateList each = list_processors(stream->processor); each; each = each->next)
	{
		for (int i = 0; i < each->nargs; i++)
		{
			if (each->args[i] != record->record && each->args[i] != record->record_array &&
				decoder_type_has_column(each->args[i], name))
				return true;
		}
	}
	return false;
}

/* Paths also fill a composite in the column kafka_value. */
static bool
value_column_has_column(Oid table, const char *name)
{
	AttrNumber column = get_attnum(table, "kafka_value");

	return column > 0 && decoder_type_has_column(get_atttype(table, column), name);
}

void
table_path_check_single(const Target *target, const FormatOptions *options, const Fields *fields)
{
	if (!options->paths)
		return;
	value_foreach (path, options->paths)
	{
		int column = fields_find(fields, path->name, path->name_size);

		if ((column < 0 || fields->columns[column].path != path) &&
			!value_column_has_column(target->oid, column_name(path)) &&
			!processor_has_column(target->stream, column_name(path)))
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("\"paths\" in format_options names \"%s\", which is no column of \"%s\" "
						   "that a field can fill",
						   column_name(path), RelationGetRelationName(target->relation)),
					errhint(PATH_HINT));
	}
}

static bool
any_table_has_column(List *tables, const char *name)
{
	ListCell *cell;

	foreach (cell, tables)
	{
		Oid table = ((const SchemaTable *) lfirst(cell))->oid;

		if (get_attnum(table, name) > 0 || value_column_has_column(table, name))
			return true;
	}
	return false;
}

void
table_path_check_routed(const TargetSetup *setup)
{
	List *tables;

	/* Under "evolve": "tables", a name may be for a table that is yet to be created. */
	if (!setup->format->paths || setup->options->all.evolve == EVOLVE_TABLES)
		return;
	tables = table_route_list_tables(setup->stream);
	value_foreach (path, setup->format->paths)
	{
		char *name = column_name(path);

		if (!any_table_has_column(tables, name) && !processor_has_column(setup->stream, name))
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("\"paths\" in format_options names \"%s\", which is no column of any "
						   "table in schema \"%s\"",
						   name, get_namespace_name(stream_target_schema(setup->stream))),
					errhint(PATH_HINT));
	}
}
