/*
 * gatekeeper.c
 *		Refuses, in the executor's permission hook, the command that a table's comment names.
 *
 * Like pgAudit, it expects its hook for the executor's start to have seen the statement.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "commands/comment.h"
#include "executor/executor.h"
#include "fmgr.h"
#include "utils/acl.h"

PG_MODULE_MAGIC;

void _PG_init(void);

static bool is_starting;

static void
start(QueryDesc *query, int flags)
{
	is_starting = true;
	standard_ExecutorStart(query, flags);
	is_starting = false;
}

static void
check_table(Oid table, AclMode rights)
{
	const char *refused = GetComment(table, RelationRelationId, 0);

	if (refused && !is_starting)
		elog(ERROR, "the gatekeeper was asked outside a statement");
	if (refused && (((rights & ACL_SELECT) && strcmp(refused, "SELECT") == 0) ||
					((rights & ACL_INSERT) && strcmp(refused, "INSERT") == 0) ||
					((rights & ACL_UPDATE) && strcmp(refused, "UPDATE") == 0) ||
					((rights & ACL_DELETE) && strcmp(refused, "DELETE") == 0)))
	{
		is_starting = false;
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("the gatekeeper refuses %s", refused));
	}
}

#if PG_VERSION_NUM >= 160000
#define Wanted RTEPermissionInfo
static bool
check(List *entries, List *wanted, bool report)
#else
#define Wanted RangeTblEntry
static bool
check(List *wanted, bool report)
#endif
{
	ListCell *cell;

	foreach (cell, wanted)
		check_table(((Wanted *) lfirst(cell))->relid, ((Wanted *) lfirst(cell))->requiredPerms);
	return true;
}

void
_PG_init(void)
{
	ExecutorStart_hook = start;
	ExecutorCheckPerms_hook = check;
}
