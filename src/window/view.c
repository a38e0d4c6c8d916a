/*
 * view.c
 *		The view NAME_open, which is also where a window's queries are kept.
 *
 * The view runs the user's query once for each open window:
 *
 *		SELECT w.window_start, w.window_end, result.*
 *		FROM open_windows(STREAM) w,
 *			 LATERAL (WITH records AS NOT MATERIALIZED (SELECT * FROM window_rows(STREAM, w.*))
 *					  SELECT * FROM (QUERY) query) result
 *
 * In a group, a window covers one partition, and the view has w.kafka_partition as its third
 * column.
 *
 * To close windows, we select from the same view, with a list of those windows in place of
 * open_windows(); see statement.c.  Since the query is kept as a view, PostgreSQL follows the
 * renames of the tables and functions that it uses, and nobody can put others in their place.
 * pre_aggregate is kept in the view too, in the same form, as a WITH query that nothing refers to.
 *
 * The user's text is parsed on its own, and its tree is grafted into that of the text above.  All
 * of it is then analyzed as the stream's owner, who may not name our functions.  So a built-in
 * function stands in for them until afterwards.  That also makes the view the only way to read the
 * stored rows, and it shows a reader no more than the query returns.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/heap.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "parser/analyze.h"
#include "parser/parse_cte.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/catcache.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "common/internal.h"
#include "stream/table_name.h"
#include "window/view.h"

/* Takes the names of the window's start and end and of its partition, twice. */
#define TEMPLATE \
	"SELECT w.%s, w.%s, %s result.* " \
	"FROM pg_catalog.json_to_recordset(NULL) " \
	"AS w (%s pg_catalog.timestamptz, %s pg_catalog.timestamptz, \"window key\" " \
	"pg_catalog.bytea, %s integer), LATERAL (WITH records AS NOT MATERIALIZED " \
	"(SELECT * FROM pg_catalog.json_to_recordset(NULL) AS records (placeholder integer)) " \
	"SELECT * FROM (SELECT) query) result"

/* A setting that holds a query. */
typedef struct QuerySetting
{
	const char *name;
	const char *source;
	const char *start; /* what the query may call the window's start */
	const char *end;
	bool shows_partition; /* the result has the column kafka_partition */
} QuerySetting;

/* The names in the internal schema are not overloaded. */
static Oid
internal_function(const char *name)
{
	CatCList *namesakes = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(name));
	Oid schema = internal_schema();
	Oid function = InvalidOid;

	for (int i = 0; i < namesakes->n_members; i++)
	{
		Form_pg_proc form = (Form_pg_proc) GETSTRUCT(&namesakes->members[i]->tuple);

		if (form->pronamespace == schema)
			function = form->oid;
	}
	ReleaseSysCacheList(namesakes);
	if (!OidIsValid(function))
		elog(ERROR, "function %s() is missing", name);
	return function;
}

/* The nth item of the query's FROM, if it is of that kind; or else NULL. */
static RangeTblEntry *
from_item(const Query *query, int n, RTEKind kind)
{
	List *items = query->jointree ? query->jointree->fromlist : NIL;
	RangeTblEntry *entry;

	if (n >= list_length(items) || !IsA(list_nth(items, n), RangeTblRef))
		return NULL;
	entry = rt_fetch(list_nth_node(RangeTblRef, items, n)->rtindex, query->rtable);
	return entry->rtekind == kind ? entry : NULL;
}

static RangeTblFunction *
function_of(const RangeTblEntry *entry)
{
	return linitial_node(RangeTblFunction, entry->functions);
}

static Query *
first_with_query(const Query *query)
{
	return query->cteList
			   ? castNode(Query, linitial_node(CommonTableExpr, query->cteList)->ctequery)
			   : NULL;
}

/* The call that gives `records`, in a query that was made from the template. */
static RangeTblFunction *
records_call(const Query *query)
{
	const RangeTblEntry *result = from_item(query, 1, RTE_SUBQUERY);
	const Query *records = result ? first_with_query(result->subquery) : NULL;
	const RangeTblEntry *call = records ? from_item(records, 0, RTE_FUNCTION) : NULL;

	if (!call)
		elog(ERROR, "a window's view does not have the form that create_window() gave it");
	return function_of(call);
}

static void
replace_call(RangeTblFunction *call, const char *function, List *arguments)
{
	FuncExpr *expression = castNode(FuncExpr, call->funcexpr);

	expression->funcid = internal_function(function);
	expression->args = arguments;
}

/* A column of `w`, as the call that gives `records` sees it. */
static Var *
window_column(AttrNumber number, Oid type)
{
	return makeVar(1, number, type, -1, InvalidOid, 2);
}

static Const *
stream_constant(const Stream *stream)
{
	return makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(stream->id), false,
					 true);
}

/* Error context callback: says which setting an error is about. */
static void
name_setting(void *argument)
{
	const QuerySetting *setting = argument;
	int position = geterrposition();

	/* A position is in the setting, not in the statement that the client sent. */
	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(setting->source);
	}
	if (geterrcode() == ERRCODE_UNDEFINED_TABLE && !strstr(setting->source, "records"))
		errhint("The rows of the window are in \"records\".");
	errcontext("setting \"%s\"", setting->name);
}

/* Analysis refuses the rest: INTO, and a WITH that writes, are not allowed in a subquery. */
static Node *
parse_select(const QuerySetting *setting)
{
	List *statements = raw_parser(setting->source, RAW_PARSE_DEFAULT);

	if (list_length(statements) != 1 || !IsA(linitial_node(RawStmt, statements)->stmt, SelectStmt))
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("\"%s\" must be a single SELECT", setting->name),
				errhint("Write a query such as SELECT count(*) AS total FROM records."));
	return linitial_node(RawStmt, statements)->stmt;
}

static List *
column_definitions(TupleDesc columns, int skipped)
{
	List *definitions = NIL;

	for (int i = skipped; i < columns->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(columns, i);

		if (!column->attisdropped)
			definitions =
				lappend(definitions, makeColumnDef(NameStr(column->attname), column->atttypid,
												   column->atttypmod, column->attcollation));
	}
	return definitions;
}

/* The template's parse tree, with the user's SELECT and the columns of `records` put in. */
static RawStmt *
graft(const QuerySetting *setting, List *columns)
{
	char *template =
		psprintf(TEMPLATE, setting->start, setting->end,
				 setting->shows_partition ? "w.kafka_partition," : "", setting->start, setting->end,
				 setting->shows_partition ? "kafka_partition" : "\"window partition\"");
	RawStmt *statement = linitial(raw_parser(template, RAW_PARSE_DEFAULT));
	List *from = castNode(SelectStmt, statement->stmt)->fromClause;
	SelectStmt *result = castNode(SelectStmt, lsecond_node(RangeSubselect, from)->subquery);
	SelectStmt *records =
		castNode(SelectStmt, linitial_node(CommonTableExpr, result->withClause->ctes)->ctequery);

	linitial_node(RangeFunction, records->fromClause)->coldeflist = columns;
	linitial_node(RangeSubselect, result->fromClause)->subquery = parse_select(setting);
	return statement;
}

TupleDesc
view_result_columns(const Query *query)
{
	return ExecCleanTypeFromTL(query->targetList);
}

/* The columns become those of a table, or of `records`. */
static void
check_result_columns(const QuerySetting *setting, const Query *query)
{
	TupleDesc columns = view_result_columns(query);
	int own_columns = VIEW_OWN_COLUMNS + setting->shows_partition;

	if (columns->natts == own_columns)
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("\"%s\" returns no columns", setting->name));
	for (int i = own_columns; i < columns->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(columns, i);
		const char *name = NameStr(column->attname);

		CheckAttributeType(name, column->atttypid, column->attcollation, NIL, 0);
		for (int earlier = 0; earlier < i; earlier++)
		{
			if (strcmp(NameStr(TupleDescAttr(columns, earlier)->attname), name) == 0)
				ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
						errmsg("the result of \"%s\" has more than one column \"%s\"",
							   setting->name, name),
						earlier < own_columns
							? errhint("Leave it out, since every result row is given it.")
							: errhint("Give each column a name of its own with AS."));
		}
	}
}

static const CommonTableExpr *
with_query_of_records(const Query *query)
{
	return linitial(from_item(query, 1, RTE_SUBQUERY)->subquery->cteList);
}

static Query *
analyze(const Stream *stream, const QuerySetting *setting, List *columns)
{
	ErrorContextCallback callback = {error_context_stack, name_setting,
									 unconstify(QuerySetting *, setting)};
	Query *query;

	error_context_stack = &callback;
	query = parse_analyze_fixedparams(graft(setting, columns), setting->source, NULL, 0, NULL);
	check_result_columns(setting, query);
	if (isQueryUsingTempRelation(query))
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("\"%s\" reads a temporary table", setting->name),
				errhint("Workers cannot see it. Create it in an ordinary schema."));
	error_context_stack = callback.previous;
	if (with_query_of_records(query)->cterefcount == 0)
		ereport(WARNING, errmsg("\"%s\" does not read \"records\"", setting->name),
				errhint("The rows of the window are in \"records\"."));

	replace_call(function_of(from_item(query, 0, RTE_FUNCTION)), "open_windows",
				 list_make1(stream_constant(stream)));
	return query;
}

/* Here the "windows" are the parts of a batch; see collect_find_pack(). */
static CommonTableExpr *
compose_pre_aggregate(const Stream *stream, List *columns)
{
	QuerySetting setting = {"pre_aggregate", stream->pre_aggregate, "\"first at\"", "\"last at\""};
	Query *query = analyze(stream, &setting, columns);
	CommonTableExpr *with = makeNode(CommonTableExpr);

	replace_call(records_call(query), "unpack_rows", list_make1(window_column(3, BYTEAOID)));
	query->canSetTag = false;
	with->ctename = "kafkastream pre_aggregate";
	with->ctequery = (Node *) query;
	with->location = -1;
	analyzeCTETargetList(make_parsestate(NULL), with, query->targetList);
	return with;
}

Query *
view_compose(const Stream *stream, TupleDesc row_type)
{
	QuerySetting setting = {"query", stream->query, "window_start", "window_end",
							stream_keeps_time_apart(stream)};
	List *columns = column_definitions(row_type, 0);
	CommonTableExpr *pre_aggregate = NULL;
	Query *query;

	if (stream->pre_aggregate)
	{
		pre_aggregate = compose_pre_aggregate(stream, columns);
		columns = column_definitions(view_result_columns((Query *) pre_aggregate->ctequery),
									 VIEW_OWN_COLUMNS);
	}
	query = analyze(stream, &setting, columns);
	replace_call(records_call(query), "window_rows",
				 list_make5(stream_constant(stream), window_column(1, TIMESTAMPTZOID),
							window_column(2, TIMESTAMPTZOID), window_column(3, BYTEAOID),
							window_column(4, INT4OID)));
	if (pre_aggregate)
		query->cteList = list_make1(pre_aggregate);
	return query;
}

static TupleDesc
records_columns(const Query *query)
{
	const RangeTblFunction *call = records_call(query);

	return BuildDescFromLists(call->funccolnames, call->funccoltypes, call->funccoltypmods,
							  call->funccolcollations);
}

WindowView
view_describe(Query *query)
{
	Query *pre_aggregate = first_with_query(query);

	return (WindowView){pre_aggregate, records_columns(pre_aggregate ? pre_aggregate : query),
						records_columns(query)};
}

WindowView
view_read(Oid view)
{
	Relation relation = relation_open(view, NoLock);
	Query *query = copyObject(get_view_query(relation));

	relation_close(relation, NoLock);
	return view_describe(query);
}

RangeTblEntry *
view_windows_entry(const Query *query, int32 stream)
{
	RangeTblEntry *entry = from_item(query, 0, RTE_FUNCTION);
	const FuncExpr *call = entry ? (const FuncExpr *) function_of(entry)->funcexpr : NULL;

	if (!call || !IsA(call, FuncExpr) || call->funcid != internal_function("open_windows") ||
		!IsA(linitial(call->args), Const))
		return NULL;
	return DatumGetInt32(linitial_node(Const, call->args)->constvalue) == stream ? entry : NULL;
}

/*
 * A stored OID would not survive a dump, nor a stored name a rename.  So we look among the views
 * that call open_windows(), and try first the owner's, and of those the one with the expected name.
 */
Oid
view_find(const Stream *stream)
{
	static Statement query = {"SELECT c.oid FROM pg_depend d JOIN pg_rewrite r ON r.oid = d.objid "
							  "JOIN pg_class c ON c.oid = r.ev_class "
							  "WHERE d.refclassid = 'pg_proc'::regclass AND d.refobjid = $1 "
							  "AND d.classid = 'pg_rewrite'::regclass AND c.relkind = 'v' "
							  "ORDER BY c.relowner <> $3, "
							  "c.relname::text <> $2 || '" VIEW_SUFFIX "', c.oid",
							  {OIDOID, TEXTOID, OIDOID}};
	Rows rows = internal_run(&query, ARG(ObjectIdGetDatum(internal_function("open_windows"))),
							 ARG_TEXT(stream->name), ARG(ObjectIdGetDatum(stream->owner)));

	for (uint64 i = 0; i < rows.count; i++)
	{
		Oid view = DatumGetObjectId(internal_value(&rows, i, 0));
		Relation relation = try_relation_open(view, AccessShareLock);
		bool is_ours;

		if (!relation)
			continue;
		is_ours = view_windows_entry(get_view_query(relation), stream->id) != NULL;
		relation_close(relation, is_ours ? NoLock : AccessShareLock);
		if (is_ours)
			return view;
	}
	return InvalidOid;
}

/* A view reads tables with its own owner's rights, which must therefore be the stream's. */
Oid
view_require(const Stream *stream)
{
	Oid view = view_find(stream);
	Relation relation;

	if (!OidIsValid(view))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("the view of the open windows of stream \"%s\" was dropped", stream->name),
				errdetail("The view holds the window's query. The stored records are not lost."),
				errhint("To create it again, call alter_stream() with \"query\"."));

	relation = relation_open(view, NoLock);
	if (relation->rd_rel->relowner != stream->owner)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("view %s does not belong to the owner of stream \"%s\"",
					   stream_table_name(view), stream->name),
				errhint("Run ALTER VIEW %s OWNER TO %s.", stream_table_name(view),
						quote_identifier(GetUserNameFromId(stream->owner, false))));
	relation_close(relation, NoLock);
	return view;
}
