/*
 * direct.h
 *		Changes to a plain table, straight through its access method, as COPY makes them.
 */
#ifndef KAFKASTREAM_TABLE_DIRECT_H
#define KAFKASTREAM_TABLE_DIRECT_H

#include "table/target.h"

typedef struct DirectWriter DirectWriter;

/* Returns NULL if the table, or the user's rights on it, need SQL. */
extern DirectWriter *table_direct_begin(Target *target);

/*
 * For a partitioned table, in place of table_direct_begin(): returns whether the table and the
 * user's rights on it allow writing directly.  If so, each partition can then be begun.
 */
extern bool table_direct_permit(const Target *target);
extern DirectWriter *table_direct_begin_partition(Target *partition);

/*
 * Takes any change but a move or a truncate.  Returns whether it adds a row, which may wait for
 * others.
 */
extern bool table_direct_add(DirectWriter *writer, Change *change);

/* Writes the rows that wait. */
extern void table_direct_flush(DirectWriter *writer);

/* Writes the rows that wait, and closes the table's indexes. */
extern void table_direct_end(DirectWriter *writer);

#endif
