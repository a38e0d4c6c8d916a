/*
 * state_table.h
 *		State tables: what they must be like, and the triggers that guard them.
 */
#ifndef KAFKASTREAM_GROUP_STATE_TABLE_H
#define KAFKASTREAM_GROUP_STATE_TABLE_H

#include "utils/rel.h"

#include "stream/stream.h"

typedef struct StateTable
{
	const char *name; /* as the stream has it */
	Relation relation;
	int partition_column; /* from 0, like the next */
	int keys[INDEX_MAX_KEYS];
	int key_count;
} StateTable;

/*
 * A list of StateTable.  Raises an error unless each can be kept exact, and has its triggers.  The
 * locks last until the transaction ends.
 */
extern List *state_tables_open(const Stream *stream);
extern void state_tables_close(List *tables);

/*
 * Gives the tables any triggers that they lack.  Except for those named in `in_use`, a list of
 * String, they must be empty: nothing says which partition a row would belong to.  Returns whether
 * one that is in use lacked any, so that its rows cannot be trusted.
 */
extern bool state_tables_protect(const Stream *stream, List *in_use);

/* Takes the triggers off those that still exist. */
extern void state_tables_release(const Stream *stream);

/* Deletes the rows of a list of partition numbers from those that exist, firing no trigger. */
extern void state_tables_delete(const Stream *stream, List *partitions);

/* Whether it has triggers, and they are all ours. */
extern bool state_table_has_only_our_triggers(Relation relation);

#endif
