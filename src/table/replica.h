/*
 * replica.h
 *		Writing a table with session_replication_role = replica, for the option "replica".
 */
#ifndef KAFKASTREAM_TABLE_REPLICA_H
#define KAFKASTREAM_TABLE_REPLICA_H

#include "utils/relcache.h"

/* Start from zeros. */
typedef struct ReplicaRole
{
	int nest_level; /* 0 while the session has its own setting */
} ReplicaRole;

/* Raises an error unless the current user may set the parameter. */
extern void table_replica_check_right(void);

/* Sets the parameter, or restores the session's value.  An error restores it too. */
extern void table_replica_set(ReplicaRole *role, bool replica);

/* Whether any trigger of the table is enabled, with the option on or with the current setting. */
extern bool table_replica_fires_triggers(Relation table, bool replica);

/* For a table with the option on: raises an error if a group would not see its changes. */
extern void table_replica_check_capture(Relation table);

#endif
