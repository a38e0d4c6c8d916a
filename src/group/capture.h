/*
 * capture.h
 *		Records what a transaction does for one partition of a stream in a group.
 */
#ifndef KAFKASTREAM_GROUP_CAPTURE_H
#define KAFKASTREAM_GROUP_CAPTURE_H

#include "executor/tuptable.h"

#include "group/state_table.h"

/*
 * Only between these two can the stream's state be changed.  They do nothing for a stream in no
 * group.  journal.h explains `trial` and `offsets`.
 */
extern void capture_begin(const Stream *stream, int32 partition, bool trial);
extern void capture_end(const Stream *stream, const bytea *offsets);

typedef struct Captured Captured;

/* NULL unless it is a state table of the stream that is running. */
extern Captured *capture_find(Relation relation);

/* From 0. */
extern int capture_partition_column(const Captured *captured);

/* For a row that was written.  `before` is NULL for an insert, and `after` for a delete. */
extern void capture_change(Captured *captured, TupleTableSlot *before, TupleTableSlot *after);

#endif
