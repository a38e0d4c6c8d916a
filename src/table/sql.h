/*
 * sql.h
 *		Changes to any target, through set-based SQL.
 */
#ifndef KAFKASTREAM_TABLE_SQL_H
#define KAFKASTREAM_TABLE_SQL_H

#include "table/target.h"

typedef struct SqlWriter SqlWriter;

/* The writer keeps its statements' plans for as long as the current memory context lasts. */
extern SqlWriter *table_sql_create(Target *target);

/* Starts a batch.  `context` must last until the final table_sql_flush(). */
extern void table_sql_begin(SqlWriter *writer, MemoryContext context);

/* The change may wait, to share a statement with the next ones. */
extern void table_sql_add(SqlWriter *writer, Change *change);

/* Writes the changes that wait.  Returns whether a statement has written a row since the last call.
 */
extern bool table_sql_flush(SqlWriter *writer);

#endif
