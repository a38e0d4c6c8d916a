/*
 * routed.h
 *		Applies a batch to the tables of a routed target.
 */
#ifndef KAFKASTREAM_TABLE_ROUTED_H
#define KAFKASTREAM_TABLE_ROUTED_H

#include "table/target.h"

typedef struct RoutedWriter RoutedWriter;

/* The writer lives in the current memory context, and can be kept until the catalog changes. */
extern RoutedWriter *table_routed_create(const TargetSetup *setup);

/* Locks and writes the tables that the records name, and sets the records' verdicts. */
extern void table_routed_run(RoutedWriter *routed, StageBatch *batch);

/* Finds the record's table and decodes the record for it, but writes nothing. */
extern void table_routed_decode(RoutedWriter *routed, const Record *record);

#endif
