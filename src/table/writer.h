/*
 * writer.h
 *		Applies records to one table, directly or through SQL.
 */
#ifndef KAFKASTREAM_TABLE_WRITER_H
#define KAFKASTREAM_TABLE_WRITER_H

#include "table/replica.h"
#include "table/target.h"

typedef struct TableWriter TableWriter;

/*
 * The caller has locked the table.  The writer lives in the current memory context, and can be
 * kept for later transactions until the catalog changes.
 */
extern TableWriter *table_writer_create(const TargetSetup *setup, Oid table);

extern Target *table_writer_target(TableWriter *writer);

/*
 * Opens the table.  The caller holds RowExclusiveLock and an active snapshot.  The current memory
 * context must last until the end.  The writer changes `role` as it needs, and the caller restores
 * it after the last table.
 */
extern void table_writer_begin(TableWriter *writer, Progress *progress, ReplicaRole *role);

/* The record's rows may wait, to be written together with those of the next records. */
extern Verdict table_writer_apply(TableWriter *writer, const Record *record);

/* Writes the rows that wait, and closes the table. */
extern void table_writer_end(TableWriter *writer);

/* Decodes the record, and writes nothing.  Call it instead of the three functions above. */
extern void table_writer_decode(TableWriter *writer, const Record *record);

#endif
