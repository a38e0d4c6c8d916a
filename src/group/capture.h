/*
 * capture.h
 *		Collects the rows of state tables that a transaction changes, for the changelog.
 */
#ifndef KAFKASTREAM_GROUP_CAPTURE_H
#define KAFKASTREAM_GROUP_CAPTURE_H

#include "group/state_table.h"
#include "stream/changes.h"

/* Collects changes to the stream's state tables for as long as `context` lasts. */
extern void capture_begin(const Stream *stream, MemoryContext context);

/* Adds the changed rows to the journal, and returns whether there were any. */
extern bool capture_write(const Stream *stream);

/* NULL unless the relation is a state table of the stream that is running. */
extern CapturedTable *capture_find(Relation relation);

/* As capture_find(), but also NULL if the table has triggers of its own.  See ChangeSink. */
extern CapturedTable *capture_without_triggers(Relation relation, int *partition_column);

/* The index of the column kafka_partition, from 0. */
extern int capture_partition_column(const CapturedTable *captured);

/* For a row that was written.  `before` is NULL for an insert, and `after` for a delete. */
extern void capture_change(CapturedTable *captured, TupleTableSlot *before, TupleTableSlot *after);

#endif
