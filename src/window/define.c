/*
 * define.c
 *		What defining or dropping a stream does if the stream is a window.
 *
 * A window is a stream with a `query`.  Beside its row it has a view, which view.c describes, and a
 * result table, which is its `target`.  We create both as the stream's owner.
 *
 * The query can be changed at any time, since that is how a failing one is corrected.  What the
 * stored rows mean cannot change while there are any: which windows they are in, and their columns.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "commands/tablecmds.h"
#include "commands/view.h"
#include "executor/spi.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "common/arguments.h"
#include "runtime/fence.h"
#include "stream/access.h"
#include "stream/table_name.h"
#include "window/define.h"
#include "window/fill.h"
#include "window/store.h"
#include "window/view.h"

Oid
window_find_row_type(const char *name)
{
	Oid type = DatumGetObjectId(DirectFunctionCall1(regtypein, CStringGetDatum(name)));
	Oid relation = get_typ_typrelid(type);

	if (!OidIsValid(relation))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("row_type %s is not a composite type or a table", name),
				errhint("Create one with the fields that the query needs, as in CREATE TYPE click "
						"AS (page text, user_id bigint)."));
	if (isAnyTempNamespace(get_rel_namespace(relation)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("row_type %s is temporary", name),
				errhint("Workers cannot see it. Create it in an ordinary schema."));
	return relation;
}

static void
check_kind_of_stream(const Stream *before, const Stream *stream)
{
	arguments_refuse_if(
		before && before->query && !stream->query,
		psprintf("stream \"%s\" is a window, and cannot be without \"query\"", stream->name),
		"To have an ordinary stream in its place, drop it first.");
	arguments_refuse_if(
		(!stream->query || (before && !before->query)) &&
			(stream->query || stream->row_type || stream->window_size || stream->window_step ||
			 stream->gap || stream->session_by || stream->pre_aggregate || stream->forward_format),
		psprintf("stream \"%s\" is not a window", stream->name),
		"Make a window with create_window(), under another name or after drop_stream().");
}

static void
check_settings(const Stream *stream)
{
	bool is_fixed = stream->window_size > 0;

	arguments_refuse_if(!stream->row_type, "\"row_type\" is required",
						"Name a composite type or a table with the fields that the query needs.");
	arguments_refuse_if(is_fixed == (stream->gap > 0), "a window needs either \"size\" or \"gap\"",
						"Give size => '1 min' for fixed windows, or gap => '30 min' for sessions.");
	arguments_refuse_if(!is_fixed && stream->window_step > 0, "\"step\" needs \"size\"",
						"Sessions have no step. Leave it out.");
	arguments_refuse_if(stream->window_step > stream->window_size,
						"\"step\" must not be more than \"size\"",
						"Otherwise some records would be in no window.");
	arguments_refuse_if(is_fixed && stream->session_by, "\"session_by\" needs \"gap\"",
						"In fixed windows, use GROUP BY in the query.");
	arguments_refuse_if(!is_fixed && stream->pre_aggregate, "\"pre_aggregate\" needs \"size\"",
						"Sessions store their records. Leave it out.");
	arguments_refuse_if(stream->forward_format && !stream->forward_to,
						"\"forward_format\" needs \"forward_to\"",
						"Name the topic, or leave \"forward_format\" out.");
	arguments_refuse_if(stream->on_late == ON_LATE_PROCESS, "a window cannot process late records",
						"Use on_late => 'dead_letter' or 'skip'.");
	arguments_refuse_if(
		stream->processor || stream->on_timer,
		"a window cannot have a \"processor\" or \"on_timer\"",
		"To act on its results, use a trigger on the result table, or \"on_watermark\".");
	arguments_refuse_if(
		stream->mode || stream->target_options || stream_is_routed(stream),
		"a window only inserts its results into one table",
		"Name one table as \"target\", and leave out \"mode\" and \"target_options\".");
}

static void
run_ddl(const char *sql)
{
	SPI_connect();
	if (SPI_execute(sql, false, 0) < 0)
		elog(ERROR, "could not run %s", sql);
	SPI_finish();
	CommandCounterIncrement();
}

static char *
quoted_name(Oid schema, const char *name)
{
	return quote_qualified_identifier(get_namespace_name(schema), name);
}

/* Where CREATE TABLE would put the relation.  Raises an error if the name is taken. */
static Oid
choose_schema(const char *name, const char *hint)
{
	Oid schema = RangeVarGetCreationNamespace(&(RangeVar){.relname = pstrdup(name)});

	if (isAnyTempNamespace(schema))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_SCHEMA),
				errmsg("no schema has been selected to create \"%s\" in", name),
				errhint("Put a schema on the search_path that the stream's owner may create in."));
	if (OidIsValid(get_relname_relid(name, schema)))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("relation \"%s\" already exists", name), errhint("%s", hint));
	return schema;
}

/* Whether `longer` has the columns of `shorter`, and then perhaps more. */
static bool
starts_with_columns(TupleDesc longer, TupleDesc shorter)
{
	for (int i = 0; i < shorter->natts; i++)
	{
		Form_pg_attribute a = TupleDescAttr(shorter, i);
		Form_pg_attribute b = i < longer->natts ? TupleDescAttr(longer, i) : NULL;

		if (!b || strcmp(NameStr(a->attname), NameStr(b->attname)) != 0 ||
			a->atttypid != b->atttypid || a->atttypmod != b->atttypmod ||
			a->attcollation != b->attcollation)
			return false;
	}
	return true;
}

/* A SELECT of one row of nulls with these columns. */
static char *
select_nulls(TupleDesc columns)
{
	StringInfoData sql;

	initStringInfo(&sql);
	for (int i = 0; i < columns->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(columns, i);

		appendStringInfo(&sql, "%s NULL::%s", i == 0 ? "SELECT" : ",",
						 format_type_with_typemod(column->atttypid, column->atttypmod));
		if (OidIsValid(column->attcollation))
			appendStringInfo(&sql, " COLLATE %s", generate_collation_name(column->attcollation));
		appendStringInfo(&sql, " AS %s", quote_identifier(NameStr(column->attname)));
	}
	return sql.data;
}

/*
 * CREATE VIEW takes only text, so we create the view with the right columns, and then give it its
 * query.  `view` is the present one, or InvalidOid.  Returns the new one.
 *
 * Without the barrier, a reader's condition could be tried on records that the query leaves out.
 */
static Oid
store_view(const Stream *stream, Oid view, Query *query)
{
	TupleDesc columns = view_result_columns(query);
	char *name = OidIsValid(view) ? get_rel_name(view) : psprintf("%s" VIEW_SUFFIX, stream->name);
	Oid schema = OidIsValid(view) ? get_rel_namespace(view)
								  : choose_schema(name, "Give the window or that relation another "
														"name.");

	if (OidIsValid(view))
	{
		Relation relation = relation_open(view, AccessExclusiveLock);
		bool can_replace = starts_with_columns(columns, RelationGetDescr(relation));

		relation_close(relation, NoLock);
		if (!can_replace)
		{
			ereport(NOTICE, errmsg("view \"%s\" gets other columns, and is created anew", name),
					errdetail("It does not keep its grants."));
			run_ddl(psprintf("DROP VIEW %s", quoted_name(schema, name)));
			view = InvalidOid;
		}
	}
	run_ddl(psprintf("CREATE %sVIEW %s WITH (security_barrier) AS %s",
					 OidIsValid(view) ? "OR REPLACE " : "", quoted_name(schema, name),
					 select_nulls(columns)));
	view = get_relname_relid(name, schema);
	StoreViewQuery(view, query, true);
	CommandCounterIncrement();
	return view;
}

static Oid
create_result_table(const Stream *stream, Oid view)
{
	Oid schema = choose_schema(
		stream->name,
		psprintf("To add the results to that table, pass target => %s. Otherwise drop it, or give "
				 "the window another name.",
				 quote_literal_cstr(quote_identifier(stream->name))));

	run_ddl(psprintf("CREATE TABLE %s AS TABLE %s WITH NO DATA", quoted_name(schema, stream->name),
					 stream_quote_table(view)));

	/* A state table needs a key, and a query's rows may have none, or even be equal. */
	if (stream_keeps_time_apart(stream))
		run_ddl(psprintf("ALTER TABLE %s ADD kafka_row pg_catalog.uuid DEFAULT "
						 "pg_catalog.gen_random_uuid(), ADD PRIMARY KEY (window_end, kafka_row)",
						 quoted_name(schema, stream->name)));
	return get_relname_relid(stream->name, schema);
}

/* In a group, results move with their partition, so that a failover cannot leave them twice. */
static void
keep_results_as_state(StreamRow *row)
{
	const Stream *stream = stream_from_row(row);
	int column = stream_row_column(row, "state_tables");
	ArrayBuildState *names = NULL;
	ListCell *cell;

	if (!stream_keeps_time_apart(stream))
		return;
	foreach (cell, list_append_unique(stream->state_tables, makeString(stream->target)))
		names = accumArrayResult(names, CStringGetTextDatum(strVal(lfirst(cell))), false, TEXTOID,
								 CurrentMemoryContext);
	row->values[column] = makeArrayResult(names, CurrentMemoryContext);
	row->nulls[column] = false;
}

/*
 * Stored rows are read by position, so the only safe change is a new column at the end.  We cannot
 * tell a renamed column from another of the same type that has taken its place.
 */
static bool
reads_the_same(TupleDesc before, TupleDesc after)
{
	for (int i = 0; i < before->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(before, i);

		if (SPI_fnumber(after, NameStr(column->attname)) != i + 1 ||
			TupleDescAttr(after, i)->atttypid != column->atttypid)
			return false;
	}
	return true;
}

static void
require_no_rows(const Stream *stream, const char *action)
{
	if (stream_keeps_time_apart(stream))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot %s in a group", action),
				errdetail("The changelog and the other servers can have open windows."),
				errhint("Create a second window, under another \"group_id\"."));
	fence_now(stream->id, stream->owner);
	if (!store_is_empty(stream->id))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot %s while stream \"%s\" has open windows", action, stream->name),
				errhint("Create a second window beside it, or drop this one and create it anew."));
}

static Query *
compose(const Stream *stream)
{
	Relation row_type = relation_open(fill_lock_row_type(stream), NoLock);
	Query *query = view_compose(stream, RelationGetDescr(row_type));

	relation_close(row_type, NoLock);
	return query;
}

/* Returns the stream's view, locked, or InvalidOid. */
static Oid
prepare_change(const Stream *before, const Stream *stream, bool has_queries)
{
	Oid view;

	if (before->window_size != stream->window_size || before->window_step != stream->window_step ||
		before->gap != stream->gap || !equal(before->session_by, stream->session_by))
		require_no_rows(before, "change \"size\", \"step\", \"gap\" or \"session_by\"");
	if (!before->pre_aggregate != !stream->pre_aggregate)
		require_no_rows(before, "add or remove \"pre_aggregate\"");

	/* A closing that is under way, perhaps with a query that never ends, has the view locked. */
	if (has_queries || before->owner != stream->owner)
		fence_now(before->id, before->owner);
	view = view_find(before);
	if (OidIsValid(view) && before->owner != stream->owner)
	{
		ATExecChangeOwner(view, stream->owner, false, AccessExclusiveLock);
		CommandCounterIncrement();
	}
	return view;
}

/* A dump without data restores views but no streams.  Such a view must not get our records. */
static void
reserve_id(Stream *stream, StreamRow *row)
{
	do
		stream->id = stream_reserve_id(row);
	while (OidIsValid(view_find(stream)));
}

/* `view` is the present one, or InvalidOid.  Creates the result table too, if the call names none.
 */
static void
store_queries(const Stream *before, const Stream *stream, StreamRow *row, Oid view)
{
	SavedSession session = access_become_owner(stream);
	Query *query = compose(stream);

	if (OidIsValid(view) &&
		!reads_the_same(view_read(view).stored_columns, view_describe(query).stored_columns))
		require_no_rows(before, "change the columns of \"records\"");

	/* Once the view is dropped, only the stored rows know their columns. */
	if (before && !OidIsValid(view))
		store_check_columns(stream->id, view_describe(query).stored_columns);
	view = store_view(stream, view, query);
	if (!stream->target)
		stream_row_set_text(row, "target", stream_table_name(create_result_table(stream, view)));
	access_restore_session(&session);
}

void
window_define(const Stream *before, StreamRow *row, bool has_queries)
{
	Stream *stream = stream_from_row(row);
	Oid view = InvalidOid;

	check_kind_of_stream(before, stream);
	if (!stream->query)
		return;
	check_settings(stream);
	arguments_refuse_if(before && !stream->target, "a window cannot be without its result table",
						"Give another table as \"target\" instead.");
	arguments_refuse_if(strlen(stream->name) + strlen(VIEW_SUFFIX) >= NAMEDATALEN,
						psprintf("invalid window name \"%s\"", stream->name),
						psprintf("A window's name has at most %d bytes, to leave room for \"%s\".",
								 (int) (NAMEDATALEN - sizeof(VIEW_SUFFIX)), VIEW_SUFFIX));

	if (before && before->pre_aggregate && !stream->pre_aggregate)
		has_queries = true;
	if (before)
		view = prepare_change(before, stream, has_queries);
	else
		reserve_id(stream, row);
	if (has_queries)
		store_queries(before, stream, row, view);
	keep_results_as_state(row);
}

void
window_drop(const Stream *stream)
{
	Oid view;

	if (!stream->query)
		return;
	fence_now(stream->id, stream->owner);
	view = view_find(stream);
	if (OidIsValid(view))
		run_ddl(psprintf("DROP VIEW %s", stream_quote_table(view)));
}
