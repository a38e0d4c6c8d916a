/*
 * direct_write.h
 *		What other extensions have to say about writing a table without the executor.
 *
 * The table is an ordinary or partitioned one, and `command` is CMD_INSERT, CMD_UPDATE or
 * CMD_DELETE.  These functions can take RowExclusiveLock on the table, and fire no trigger.
 */
#ifndef KAFKASTREAM_TABLE_DIRECT_WRITE_H
#define KAFKASTREAM_TABLE_DIRECT_WRITE_H

#include "nodes/nodes.h"
#include "utils/relcache.h"

/* Whether an extension plans the command its own way, so that the rows may be somewhere else. */
extern bool direct_write_is_taken_over(Relation table, CmdType command);

/* The same, for any of the three commands. */
extern bool direct_write_is_any_taken_over(Relation table);

/*
 * Shows the command, on all columns, to the executor's permission hook, which may audit it or raise
 * an error.  The caller holds RowExclusiveLock, and the command is not taken over.
 */
extern void direct_write_announce(Relation table, CmdType command);

#endif
