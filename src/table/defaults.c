/*
 * defaults.c
 *		The defaults of a table's columns, for rows that are written without a statement.
 *
 * A default that calls a user's function, as next_line_number() might, can read any table.  The
 * rows of earlier records must then be written before it is computed.
 */
#include "postgres.h"

#include "access/transam.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "rewrite/rewriteHandler.h"
#include "utils/rel.h"

#include "table/defaults.h"

static bool
is_users_function(Oid function, void *unused)
{
	return function >= FirstNormalObjectId;
}

static bool
calls_users_function(Node *node, void *unused)
{
	return node && (check_functions_in_node(node, is_users_function, NULL) ||
					expression_tree_walker(node, calls_users_function, NULL));
}

Default
table_defaults_prepare(Relation table, int column, EState *estate)
{
	MemoryContext caller = MemoryContextSwitchTo(estate->es_query_cxt);
	Node *expression = build_column_default(table, column + 1);
	Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(table), column);
	Default result;

	/* A domain may forbid the null. */
	if (!expression)
		expression =
			coerce_null_to_domain(attribute->atttypid, attribute->atttypmod,
								  attribute->attcollation, attribute->attlen, attribute->attbyval);
	result.may_read_tables = calls_users_function(expression, NULL);
	result.state = ExecPrepareExpr((Expr *) expression, estate);
	MemoryContextSwitchTo(caller);
	return result;
}

bool
table_defaults_may_read_tables(Relation table)
{
	for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(table), i);

		if (!attribute->attisdropped && !attribute->attgenerated && !attribute->attidentity &&
			calls_users_function(build_column_default(table, i + 1), NULL))
			return true;
	}
	return false;
}

bool
table_defaults_are_volatile(Relation table)
{
	for (int i = 0; i < RelationGetNumberOfAttributes(table); i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(table), i);

		if (attribute->attisdropped)
			continue;
		if (attribute->attidentity ||
			contain_volatile_functions(build_column_default(table, i + 1)))
			return true;
	}
	return false;
}
