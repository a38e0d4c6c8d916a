/*
 * partitioned.h
 *		Changes to a partitioned table, written directly into its partitions.
 */
#ifndef KAFKASTREAM_TABLE_PARTITIONED_H
#define KAFKASTREAM_TABLE_PARTITIONED_H

#include "table/direct.h"

typedef struct PartitionedWriter PartitionedWriter;

/* Returns NULL if the table needs SQL.  The current memory context must last until the end. */
extern PartitionedWriter *table_partitioned_begin(Target *target);

/*
 * Returns the writer of the change's partition.  Returns NULL if the change needs SQL, and the
 * caller must then end this writer.
 */
extern DirectWriter *table_partitioned_find(PartitionedWriter *writer, const Change *change);

/* Writes the rows that wait, and closes the partitions. */
extern void table_partitioned_end(PartitionedWriter *writer);

#endif
