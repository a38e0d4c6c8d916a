/*
 * new_table.h
 *		The statement that creates a table for a record, under "evolve": "tables".
 */
#ifndef KAFKASTREAM_TABLE_NEW_TABLE_H
#define KAFKASTREAM_TABLE_NEW_TABLE_H

#include "table/target.h"

/* Returns NULL if the record has no row.  Raises an error if no table can be made for it. */
extern char *table_new_statement(const TargetSetup *setup, const RangeVar *name,
								 const Record *record);

#endif
