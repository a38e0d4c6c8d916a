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

/* Starts a batch.  The current memory context must last until table_sql_end(). */
extern void table_sql_begin(SqlWriter *writer);

/* The change may wait, to share a statement with the next ones. */
extern void table_sql_add(SqlWriter *writer, Change *change);

/* Writes the changes that still wait. */
extern void table_sql_end(SqlWriter *writer);

#endif
