/*
 * takeover.c
 *		Takes tables over in the planner's hook, and leaves no trigger or rule, as TimescaleDB does.
 *
 * Once a table has a namesake in the schema "chunks", every statement goes to that one, unless it
 * says ONLY.  And a DELETE on a table called "undeletable" gets a plan that does nothing.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "fmgr.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/planner.h"
#include "parser/parse_relation.h"
#include "parser/parsetree.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"

PG_MODULE_MAGIC;

void _PG_init(void);

static void
redirect(Query *query, RangeTblEntry *entry)
{
	Oid chunk = get_relname_relid(get_rel_name(entry->relid), get_namespace_oid("chunks", true));

	if (!OidIsValid(chunk))
		return;
	LockRelationOid(chunk, entry->rellockmode);
#if PG_VERSION_NUM >= 160000
	if (entry->perminfoindex != 0)
		getRTEPermissionInfo(query->rteperminfos, entry)->relid = chunk;
#endif
	entry->relid = chunk;
}

static bool
redirect_all(Node *node, void *unused)
{
	Query *query = (Query *) node;
	ListCell *cell;

	if (!node || !IsA(node, Query))
		return expression_tree_walker(node, redirect_all, NULL);
	foreach (cell, query->rtable)
	{
		RangeTblEntry *entry = lfirst(cell);

		if (entry->rtekind == RTE_RELATION &&
			(entry->inh || (query->commandType == CMD_INSERT &&
							foreach_current_index(cell) + 1 == query->resultRelation)))
			redirect(query, entry);
	}
	return query_tree_walker(query, redirect_all, NULL, 0);
}

static PlannedStmt *
plan(Query *query, const char *text, int options, ParamListInfo parameters)
{
	bool does_nothing = query->commandType == CMD_DELETE &&
						strcmp(get_rel_name(rt_fetch(query->resultRelation, query->rtable)->relid),
							   "undeletable") == 0;
	PlannedStmt *planned;

	(void) redirect_all((Node *) query, NULL);
	planned = standard_planner(query, text, options, parameters);
	if (does_nothing)
	{
		Result *gate = makeNode(Result);

		gate->resconstantqual = (Node *) list_make1(makeBoolConst(false, false));
		gate->plan.lefttree = planned->planTree;
		planned->planTree = &gate->plan;
	}
	return planned;
}

void
_PG_init(void)
{
	planner_hook = plan;
}
