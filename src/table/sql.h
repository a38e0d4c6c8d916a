/*
 * sql.h
 *		Changes to any target, through set-based SQL.
 */
#ifndef KAFKASTREAM_TABLE_SQL_H
#define KAFKASTREAM_TABLE_SQL_H

#include "table/target.h"

typedef struct SqlWriter SqlWriter;

extern SqlWriter *table_sql_begin(Target *target);

/* The change may wait for others like it. */
extern void table_sql_add(SqlWriter *writer, Change *change);

/* Writes those that still wait. */
extern void table_sql_end(SqlWriter *writer);

#endif
