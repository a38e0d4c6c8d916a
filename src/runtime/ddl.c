/*
 * ddl.c
 *		Gets our processes out of the way of commands that need a database or the extension alone.
 *
 * DROP DATABASE, and a few other commands, fail if another session is connected to the database.
 * DROP EXTENSION and ALTER EXTENSION UPDATE would wait for our processes' locks.  So before such a
 * command runs, we terminate our processes in that database, and start none until its transaction
 * ends.
 *
 * Only DROP DATABASE has an object-access hook before it waits for other sessions, so we use the
 * ProcessUtility hook.  That runs before the command's own permission check.  We therefore check
 * permissions too, or any user could interrupt a database's streams.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/acl.h"

#include "common/compat.h"
#include "common/option_list.h"
#include "common/version.h"
#include "runtime/ddl.h"
#include "runtime/fence.h"

static ProcessUtility_hook_type next_hook;

/* The database to which no other session may be connected while the statement runs, or NULL. */
static const char *
database_needed_alone(Node *statement)
{
	if (IsA(statement, DropdbStmt))
		return castNode(DropdbStmt, statement)->dbname;
	if (IsA(statement, CreatedbStmt))
		return option_list_value(castNode(CreatedbStmt, statement)->options, "template");
	if (IsA(statement, RenameStmt) &&
		castNode(RenameStmt, statement)->renameType == OBJECT_DATABASE)
		return castNode(RenameStmt, statement)->subname;
	if (IsA(statement, AlterDatabaseStmt) &&
		option_list_value(castNode(AlterDatabaseStmt, statement)->options, "tablespace"))
		return castNode(AlterDatabaseStmt, statement)->dbname;
	return NULL;
}

static bool
drops_extension(Node *statement)
{
	return IsA(statement, DropStmt) &&
		   castNode(DropStmt, statement)->removeType == OBJECT_EXTENSION &&
		   list_member(castNode(DropStmt, statement)->objects, makeString("kafkastream"));
}

static bool
updates_extension(Node *statement)
{
	return IsA(statement, AlterExtensionStmt) &&
		   strcmp(castNode(AlterExtensionStmt, statement)->extname, "kafkastream") == 0;
}

/* Terminates our processes if they would obstruct the statement and the user may run it. */
static void
stop_processes_for(Node *statement)
{
	const char *name = database_needed_alone(statement);
	Oid database = name ? get_database_oid(name, true) : InvalidOid;

	if (OidIsValid(database) && compat_owns_database(database, GetUserId()))
		fence_clear_database(database);
	else if (drops_extension(statement) && superuser())
		fence_clear_database(MyDatabaseId);
	else if (updates_extension(statement) && superuser())
	{
		fence_clear_database(MyDatabaseId);
		version_prepare_update();
	}
}

static void
process_utility(PlannedStmt *planned, const char *source, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo parameters,
				QueryEnvironment *environment, DestReceiver *destination,
				QueryCompletion *completion)
{
	if (IsUnderPostmaster && !RecoveryInProgress())
		stop_processes_for(planned->utilityStmt);
	(next_hook ? next_hook : standard_ProcessUtility)(
		planned, source, read_only_tree, context, parameters, environment, destination, completion);
}

void
ddl_install_hook(void)
{
	next_hook = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
}
