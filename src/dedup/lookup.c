/*
 * lookup.c
 *		Lets a query that asks dedup_state for one id use the index on its hash.
 *
 * An index on `id` and another on `id_text` would each be several times the size of the index on
 * the hash, and could not hold a long id.  So when the planner has "id = x" or "id_text = x" for a
 * shard, we add a condition that follows from it, and have the planner consider the indexes again:
 *
 *		hash = ANY (stored_hashes(shard, hash_bound(x, false), hash_bound(x, true)))
 *
 * The id alone does not give the hash, which also has bits for the segment and the store.  So
 * stored_hashes() looks up which of the possible hashes exist.
 */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "parser/parse_oper.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "common/internal.h"
#include "common/version.h"
#include "dedup/dedup.h"
#include "dedup/lookup.h"
#include "dedup/shard.h"

#define HASH_COLUMN (COLUMN_HASH + 1)
#define ID_COLUMN (COLUMN_ID + 1)

KS_FUNCTION(ks_dedup_stored_hashes);

static set_rel_pathlist_hook_type next_hook;

Datum
ks_dedup_stored_hashes(PG_FUNCTION_ARGS)
{
	return dedup_stored_hashes(PG_GETARG_INT32(0), PG_GETARG_INT64(1), PG_GETARG_INT64(2));
}

/* The number of the shard that is being planned, or -1 for any other table. */
static int
shard_number(const RelOptInfo *rel, const RangeTblEntry *entry)
{
	const char *name;
	Failure unused;

	/* This runs for every table in every query, so the cheap tests come first. */
	if (rel->reloptkind != RELOPT_OTHER_MEMBER_REL || entry->rtekind != RTE_RELATION ||
		rel->max_attr != COLUMNS || rel->indexlist == NIL || rel->baserestrictinfo == NIL)
		return -1;
	name = get_rel_name(entry->relid);
	if (!name || strncmp(name, "dedup_", 6) != 0 || version_differs(&unused) ||
		internal_table(name) != entry->relid)
		return -1;
	return pg_strtoint32(name + 6);
}

static Oid
find_function(const char *name, const Oid *types, int count)
{
	return GetSysCacheOid3(PROCNAMEARGSNSP, Anum_pg_proc_oid, CStringGetDatum(name),
						   PointerGetDatum(buildoidvector(types, count)),
						   ObjectIdGetDatum(internal_schema()));
}

/* Whether the expression is a shard's `id`, or as_text(id), which the view calls `id_text`. */
static bool
is_id(Node *node)
{
	const Oid type = BYTEAOID;

	if (IsA(node, FuncExpr) &&
		castNode(FuncExpr, node)->funcid == find_function("as_text", &type, 1))
		node = linitial(castNode(FuncExpr, node)->args);
	return IsA(node, Var) && castNode(Var, node)->varattno == ID_COLUMN;
}

/*
 * Returns x if the clause is "id = x" or "id_text = x" and x is the same for all rows; else NULL.
 */
static Expr *
wanted_id(Expr *clause)
{
	OpExpr *comparison = (OpExpr *) clause;
	Oid function = IsA(clause, OpExpr) ? get_opcode(comparison->opno) : InvalidOid;

	if (function != F_BYTEAEQ &&
		(function != F_TEXTEQ || !get_collation_isdeterministic(comparison->inputcollid)))
		return NULL;

	for (int side = 0; side < 2; side++)
	{
		Node *other = list_nth(comparison->args, 1 - side);

		if (is_id(list_nth(comparison->args, side)) && !contain_var_clause(other) &&
			!contain_volatile_functions(other))
			return (Expr *) other;
	}
	return NULL;
}

static Node *
make_call(const char *name, Oid result, const Oid *types, List *arguments)
{
	return (Node *) makeFuncExpr(find_function(name, types, list_length(arguments)), result,
								 arguments, InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
}

static Node *
hash_bound(Expr *id, bool highest)
{
	Oid types[] = {getBaseType(exprType((Node *) id)) == BYTEAOID ? BYTEAOID : TEXTOID, BOOLOID};

	return make_call("hash_bound", INT8OID, types,
					 list_make2(copyObject(id), makeBoolConst(highest, false)));
}

/* Builds the condition that is shown at the top of this file. */
static RestrictInfo *
restrict_hash(PlannerInfo *root, const RelOptInfo *rel, int shard, Expr *id)
{
	const Oid types[] = {INT4OID, INT8OID, INT8OID};
	List *name = list_make2(makeString("pg_catalog"), makeString("="));
	Const *number =
		makeConst(INT4OID, -1, InvalidOid, sizeof(int32), Int32GetDatum(shard), false, true);
	Node *hashes = make_call("stored_hashes", INT8ARRAYOID, types,
							 list_make3(number, hash_bound(id, false), hash_bound(id, true)));
	ScalarArrayOpExpr *clause = makeNode(ScalarArrayOpExpr);

	clause->opno = LookupOperName(NULL, name, INT8OID, INT8OID, false, -1);
	clause->opfuncid = F_INT8EQ;
	clause->useOr = true;
	clause->args = list_make2(makeVar((int) rel->relid, HASH_COLUMN, INT8OID, -1, InvalidOid, 0),
							  eval_const_expressions(root, hashes));
	clause->location = -1;
	return make_simple_restrictinfo(root, (Expr *) clause);
}

/* The set_rel_pathlist_hook.  Replaces the paths of a shard that is searched for one id. */
static void
add_hash_paths(PlannerInfo *root, RelOptInfo *rel, Index index, RangeTblEntry *entry)
{
	Expr *id = NULL;
	int shard;
	List *clauses;
	ListCell *cell;

	if (next_hook)
		next_hook(root, rel, index, entry);
	shard = shard_number(rel, entry);
	if (shard < 0)
		return;

	foreach (cell, rel->baserestrictinfo)
	{
		if (!id)
			id = wanted_id(lfirst_node(RestrictInfo, cell)->clause);
	}
	if (!id)
		return;

	/* Only the index gets the condition.  A sequential scan would evaluate it for every row. */
	clauses = lappend(list_copy(rel->baserestrictinfo), restrict_hash(root, rel, shard, id));

	/* Hide the index on the store, which stale statistics could make look as good. */
	foreach (cell, rel->indexlist)
	{
		IndexOptInfo *candidate = lfirst(cell);

		candidate->indrestrictinfo = clauses;
		if (candidate->indexkeys[0] != HASH_COLUMN)
			rel->indexlist = foreach_delete_current(rel->indexlist, cell);
	}
	rel->rows = 1;
	rel->pathlist = NIL;
	rel->partial_pathlist = NIL;
	add_path(rel, create_seqscan_path(root, rel, rel->lateral_relids, 0));
	create_index_paths(root, rel);
}

void
dedup_lookup_install_hook(void)
{
	next_hook = set_rel_pathlist_hook;
	set_rel_pathlist_hook = add_hash_paths;
}
