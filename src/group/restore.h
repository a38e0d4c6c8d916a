/*
 * restore.h
 *		Brings a partition's state to this server from the changelog's records, and takes it away.
 */
#ifndef KAFKASTREAM_GROUP_RESTORE_H
#define KAFKASTREAM_GROUP_RESTORE_H

#include "common/record.h"
#include "group/assignment.h"
#include "stream/stream.h"

typedef struct Restore Restore;

/* All in one transaction.  A position that the changelog has goes into `assignment`. */
extern Restore *restore_begin(const Stream *stream, int partition_count, Assignment *assignment);

/* Each topic's records in the order of their offsets. */
extern void restore_add(Restore *restore, int64 offset, const RecordBytes *record);

/* Loads some of them, and returns how many, or 0 once all is done. */
extern int restore_load(Restore *restore);

/* Deletes the rows, dead letters, dedup stores and journal of a list of partition numbers. */
extern void restore_discard(const Stream *stream, List *partitions);

#endif
