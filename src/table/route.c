/*
 * route.c
 *		Which table of a routed target's schema a record goes to.
 *
 * A record gives a name: the result of route_by, or else what follows the last dot in its topic's
 * name.  The table is the one with exactly that name, or else the only one that matches when case,
 * underscores, hyphens and spaces are ignored.  So the topic shop.public.OrderItems fills the table
 * order_items.
 *
 * The name is only ever compared with those of the schema's tables.  It is never parsed, so a dot
 * or a quote in it means nothing, and it cannot lead to another schema.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "mb/pg_wchar.h"
#include "nodes/makefuncs.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"

#include "common/compat.h"
#include "common/prepared.h"
#include "format/names.h"
#include "format/outline.h"
#include "stream/expression.h"
#include "stream/table_name.h"
#include "table/path_check.h"
#include "table/route.h"

/* One table can be spelled in countless ways, so at this many names we forget them all. */
#define MAX_ROUTES 4096

/* A name that a record has given, and its table. */
typedef struct Route
{
	char name[NAMES_MAX_BYTES + 1];
	Oid table;
	uint64 version; /* of the catalog, when the name was last looked up */
	uint64 batch;	/* the last one that locked the table */
} Route;

struct Router
{
	const Stream *stream;
	const TargetSetup *setup;
	MemoryContext context;
	Expression *expression; /* NULL if the topic gives the name */
	Prepared tables;		/* the result of table_route_list_tables() */
	Decoder *notices;
	uint64 paths_version; /* of the catalog, when "paths" was last checked */
	HTAB *routes;
	uint64 batch;
};

/* Foreign tables count, so that the error about one gives the true reason. */
static bool
is_table(char kind)
{
	return kind == RELKIND_RELATION || kind == RELKIND_PARTITIONED_TABLE || kind == RELKIND_VIEW ||
		   kind == RELKIND_FOREIGN_TABLE;
}

/* Raises an error if the schema is missing, or the current user may not use it. */
static Oid
find_schema(const Stream *stream)
{
	return LookupExplicitNamespace(get_namespace_name(stream_target_schema(stream)), false);
}

static Span
fold_name(const char *name)
{
	const char *utf8 = pg_server_to_any(name, (int) strlen(name), PG_UTF8);
	char buffer[NAMES_FOLDED_BYTES];
	Span folded = names_fold(utf8, strlen(utf8), buffer);

	return (Span){pnstrdup(folded.bytes, folded.size), folded.size};
}

List *
table_route_list_tables(const Stream *stream)
{
	List *tables = NIL;
	ScanKeyData key;
	Relation catalog;
	SysScanDesc scan;
	HeapTuple tuple;

	ScanKeyInit(&key, Anum_pg_class_relnamespace, BTEqualStrategyNumber, F_OIDEQ,
				ObjectIdGetDatum(find_schema(stream)));
	catalog = table_open(RelationRelationId, AccessShareLock);
	scan = systable_beginscan(catalog, InvalidOid, false, NULL, 1, &key);
	while ((tuple = systable_getnext(scan)))
	{
		Form_pg_class form = (Form_pg_class) GETSTRUCT(tuple);
		SchemaTable *table;

		if (!is_table(form->relkind))
			continue;
		table = palloc(sizeof(SchemaTable));
		table->oid = form->oid;
		table->name = pstrdup(NameStr(form->relname));
		table->folded = fold_name(table->name);
		tables = lappend(tables, table);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return tables;
}

static void *
list_tables(const void *stream)
{
	return table_route_list_tables(stream);
}

/*
 * For a name that matches no table: returns the table that "evolve" may create.  Without that
 * option the stream waits, since setting the records aside would lose all that are meant for it.
 */
static RangeVar *
name_new_table(const Router *router, Span name)
{
	char *schema = get_namespace_name(find_schema(router->stream));
	char *table = names_for_sql(name);

	if (table_options_for(router->setup->options, table ? table : "")->evolve != EVOLVE_TABLES)
		ereport(ERROR, errcode(ERRCODE_KS_RETRY_FOREVER),
				errmsg("schema \"%s\" has no table that matches \"%s\"", schema,
					   convert_printable(name.bytes, name.size)),
				errhint("Create the table, and the stream goes on by itself, or set \"evolve\": "
						"\"tables\" in target_options. Or keep such records out with \"topic\" or "
						"\"filter\", or send them elsewhere with \"route_by\"."));
	if (!table)
		ereport(
			ERROR, errcode(ERRCODE_KS_BAD_RECORD),
			errmsg("no table can be named after \"%s\"", convert_printable(name.bytes, name.size)),
			errdetail("A name must fit in %d bytes, in the database's encoding.", NAMEDATALEN - 1),
			errhint("Give the table a shorter name with \"route_by\"."));
	return makeRangeVar(schema, table, -1);
}

/* The table of exactly that name, or InvalidOid.  A long name is not cut short, as in SQL. */
static Oid
look_up_exactly(const Router *router, Span name)
{
	Oid schema = find_schema(router->stream);
	char *converted = pg_any_to_server(pnstrdup(name.bytes, name.size), name.size, PG_UTF8);
	Oid table = strlen(converted) < NAMEDATALEN ? get_relname_relid(converted, schema) : InvalidOid;

	return OidIsValid(table) && is_table(get_rel_relkind(table)) ? table : InvalidOid;
}

/* Returns InvalidOid if no table matches. */
static Oid
look_up(Router *router, Span name)
{
	Oid exact = look_up_exactly(router, name);
	const SchemaTable *found = NULL;
	char buffer[NAMES_FOLDED_BYTES];
	const List *tables;
	Span folded;
	ListCell *cell;

	if (OidIsValid(exact))
		return exact;
	folded = names_fold(name.bytes, name.size, buffer);
	tables = prepared_get(&router->tables, list_tables, router->stream);
	foreach (cell, tables)
	{
		const SchemaTable *table = lfirst(cell);

		if (!names_equal(folded, table->folded))
			continue;
		if (found)
			ereport(ERROR, errcode(ERRCODE_KS_RETRY_FOREVER),
					errmsg("tables \"%s\" and \"%s\" both match \"%s\"", found->name, table->name,
						   convert_printable(name.bytes, name.size)),
					errhint("Rename one of them, or give the exact name with \"route_by\"."));
		found = table;
	}
	return found ? found->oid : InvalidOid;
}

/*
 * While we wait for the lock, the table may be dropped, or swapped for another by renaming.  So, as
 * RangeVarGetRelid() does, we look the name up again if the catalog has changed by then.
 */
static void
lock_table(Router *router, Route *route, Span name)
{
	for (;;)
	{
		Oid locked = route->table;
		uint64 version;

		if (OidIsValid(locked))
			LockRelationOid(locked, RowExclusiveLock);
		version = prepared_catalog_version();
		if (OidIsValid(locked) && route->version == version)
			break;

		route->table = look_up(router, name);
		route->version = version;
		if (route->table == locked)
			break;
		if (OidIsValid(locked))
			UnlockRelationOid(locked, RowExclusiveLock);
	}
	route->batch = router->batch;

	/* With the lock held, no column of this table can be renamed unnoticed. */
	if (OidIsValid(route->table) && router->paths_version != route->version)
	{
		table_path_check_routed(router->setup);
		router->paths_version = route->version;
	}
}

static void
forget_routes(Router *router)
{
	HASHCTL table = {
		.keysize = NAMES_MAX_BYTES + 1, .entrysize = sizeof(Route), .hcxt = router->context};

	hash_destroy(router->routes);
	router->routes =
		hash_create("kafkastream routes", 64, &table, HASH_ELEM | HASH_STRINGS | HASH_CONTEXT);
}

static _Noreturn void
refuse_name(const char *what)
{
	ereport(ERROR, errcode(ERRCODE_KS_BAD_RECORD),
			errmsg("the name of the record's table is %s", what),
			errhint("Make \"route_by\" give a name for every record, as coalesce() can, or keep "
					"such records out with \"filter\"."));
}

/* Returns InvalidOid if no table matches. */
static Oid
find_table(Router *router, Span name)
{
	char key[NAMES_MAX_BYTES + 1];
	Route *route;

	if (!pg_verify_mbstr(PG_UTF8, name.bytes, name.size, true))
		refuse_name("not valid text");
	if (name.size > NAMES_MAX_BYTES)
		return InvalidOid;
	memcpy(key, name.bytes, name.size);
	key[name.size] = '\0';

	route = hash_search(router->routes, key, HASH_FIND, NULL);
	if (!route)
	{
		if (hash_get_num_entries(router->routes) >= MAX_ROUTES)
			forget_routes(router);
		route = hash_search(router->routes, key, HASH_ENTER, NULL);
		route->table = InvalidOid;
		route->version = route->batch = 0;
	}
	if (route->batch != router->batch)
		lock_table(router, route, name);
	return route->table;
}

static Span
after_last_dot(const text *topic)
{
	const char *end = VARDATA(topic) + VARSIZE(topic) - VARHDRSZ;
	const char *start = end;

	while (start > VARDATA(topic) && start[-1] != '.')
		start--;
	if (start == end)
		ereport(
			ERROR, errcode(ERRCODE_KS_BAD_RECORD),
			errmsg("topic \"%s\" has no table's name after its last dot", text_to_cstring(topic)),
			errhint("Give the name with \"route_by\". With feed(), pass a kafka_record that "
					"names its topic."));
	return (Span){start, (int) (end - start)};
}

Router *
table_route_create(const TargetSetup *setup)
{
	const Stream *stream = setup->stream;
	Router *router = palloc0(sizeof(Router));

	router->stream = stream;
	router->setup = setup;
	router->context = router->tables.parent = CurrentMemoryContext;
	(void) find_schema(stream);
	forget_routes(router);
	if (options_has_change_events(setup->format))
		router->notices = decoder_create_for_notices(setup->format_settings);
	if (stream->route_by)
	{
		router->expression =
			expression_compile(stream, DEPENDENCY_ROUTE_BY, setup->format_settings);
		expression_prepare_bytes(router->expression);
	}
	return router;
}

void
table_route_begin(Router *router)
{
	router->batch++;
	if (router->expression)
		expression_begin(router->expression);
}

/* Whether every table would pass over the record, as over a heartbeat or DDL. */
static bool
needs_no_table(Router *router, const Record *record)
{
	if (!record->value)
		return router->setup->format->ignore_tombstones;
	return router->notices && decoder_passes_over(router->notices, record);
}

Oid
table_route_find(Router *router, const Record *record, RangeVar **missing)
{
	bytea *result = NULL;
	Span name = {0};
	Oid table;

	Assert(router->batch > 0);
	if (!router->expression)
		name = after_last_dot(record->topic);
	else if ((result = expression_bytes(router->expression, record)))
		name = (Span){VARDATA_ANY(result), (int) VARSIZE_ANY_EXHDR(result)};
	table = name.size > 0 ? find_table(router, name) : InvalidOid;

	*missing = NULL;
	if (!OidIsValid(table) && !needs_no_table(router, record))
	{
		if (name.size == 0)
			refuse_name(result ? "empty" : "null");
		*missing = name_new_table(router, name);
	}
	if (result)
		pfree(result);
	return table;
}
