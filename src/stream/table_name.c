/*
 * table_name.c
 *		The names of tables and of routed targets, as streams and the changelog store them.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "common/string.h"
#include "nodes/value.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"

#include "common/compat.h"
#include "stream/table_name.h"

/* Follows a schema's name in a routed target.  A table that is named * is stored in quotes. */
#define ALL_TABLES ".*"

/*
 * Quotes a name in the same way on every server, because the servers of a group compare table names
 * as text.  quote_identifier() alone depends on quote_all_identifiers and on the keywords of the
 * PostgreSQL version.  We leave keywords unquoted, which stream_find_table() accepts.
 */
static const char *
quote_stably(const char *name)
{
	bool is_plain = name[strspn(name, "abcdefghijklmnopqrstuvwxyz_0123456789")] == '\0' &&
					!isdigit((unsigned char) name[0]);

	return is_plain ? name : quote_identifier(name);
}

char *
stream_qualify_name(Oid schema, const char *table)
{
	return psprintf("%s.%s", quote_stably(get_namespace_name(schema)), quote_stably(table));
}

char *
stream_table_name(Oid table)
{
	return stream_qualify_name(get_rel_namespace(table), get_rel_name(table));
}

Oid
stream_find_table(const char *name, LOCKMODE lock, bool missing_ok)
{
	return RangeVarGetRelid(makeRangeVarFromNameList(compat_parse_name(name)), lock, missing_ok);
}

char *
stream_schema_target(Oid schema)
{
	return psprintf("%s" ALL_TABLES, quote_stably(get_namespace_name(schema)));
}

Oid
stream_find_schema(const char *target)
{
	List *names;
	Oid schema;

	if (!pg_str_endswith(target, ALL_TABLES))
		return InvalidOid;
	names = compat_parse_name(pnstrdup(target, strlen(target) - strlen(ALL_TABLES)));
	if (list_length(names) != 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME), errmsg("invalid \"target\": %s", target),
				errhint("Name one table, or all tables of one schema, as in 'mirror.*'."));

	schema = get_namespace_oid(strVal(linitial(names)), true);
	if (!OidIsValid(schema))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_SCHEMA),
				errmsg("schema \"%s\" does not exist", strVal(linitial(names))),
				errhint("Run CREATE SCHEMA %s.", quote_identifier(strVal(linitial(names)))));
	return schema;
}

bool
stream_is_routed(const Stream *stream)
{
	return stream->target && pg_str_endswith(stream->target, ALL_TABLES);
}

Oid
stream_target_schema(const Stream *stream)
{
	Assert(stream_is_routed(stream));
	return stream_find_schema(stream->target);
}

char *
stream_quote_table(Oid table)
{
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(table)),
									  get_rel_name(table));
}
