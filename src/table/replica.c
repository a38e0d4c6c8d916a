/*
 * replica.c
 *		Writing a table with session_replication_role = replica, for the option "replica".
 *
 * A mirror gets each table's changes from a topic of its own, so an order can arrive before its
 * customer.  Logical replication has the same answer as we do: under this setting, only the
 * triggers that are enabled for replicas fire, and those of foreign keys are not among them.
 *
 * The setting holds only while such a table is written.  The processor, and the rest of a
 * transaction that calls feed(), keep their own.
 */
#include "postgres.h"

#include "commands/trigger.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/rel.h"

#include "stream/changes.h"
#include "table/replica.h"

#define PARAMETER "session_replication_role"

void
table_replica_check_right(void)
{
	if (pg_parameter_aclcheck(PARAMETER, GetUserId(), ACL_SET) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("\"replica\" in target_options needs the right to set " PARAMETER),
				errhint("As a superuser, run GRANT SET ON PARAMETER " PARAMETER " TO %s.",
						quote_identifier(GetUserNameFromId(GetUserId(), false))));
}

void
table_replica_set(ReplicaRole *role, bool replica)
{
	if (replica && role->nest_level == 0)
	{
		table_replica_check_right();
		role->nest_level = NewGUCNestLevel();
		(void) set_config_option(PARAMETER, "replica", PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE,
								 true, 0, false);
	}
	else if (!replica && role->nest_level != 0)
	{
		AtEOXact_GUC(true, role->nest_level);
		role->nest_level = 0;
	}
}

bool
table_replica_fires_triggers(Relation table, bool replica)
{
	char idle = replica || SessionReplicationRole == SESSION_REPLICATION_ROLE_REPLICA
					? TRIGGER_FIRES_ON_ORIGIN
					: TRIGGER_FIRES_ON_REPLICA;

	for (int i = 0; table->trigdesc && i < table->trigdesc->numtriggers; i++)
	{
		char enabled = table->trigdesc->triggers[i].tgenabled;

		if (enabled != idle && enabled != TRIGGER_DISABLED)
			return true;
	}
	return false;
}

void
table_replica_check_capture(Relation table)
{
	if (changes_sink && !table_replica_fires_triggers(table, true))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("under \"replica\", the capture triggers of state table \"%s\" would not fire",
				   RelationGetRelationName(table)),
			errdetail("ALTER TABLE ... ENABLE TRIGGER has undone their ENABLE ALWAYS."),
			errhint("Run ALTER TABLE ... ENABLE ALWAYS TRIGGER for each of them, or leave "
					"\"replica\" out of target_options."));
}
