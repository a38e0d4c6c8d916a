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
 * Takes a change for its partition.  In mode 'insert_ignore', sets *is_new if that adds a row.
 * Returns false if the change needs SQL, and the caller must then end this writer.
 */
extern bool table_partitioned_add(PartitionedWriter *writer, Change *change, bool *is_new);

/* Makes the changes that wait, and closes the partitions. */
extern void table_partitioned_end(PartitionedWriter *writer);

#endif
