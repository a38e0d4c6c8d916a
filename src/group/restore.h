/*
 * restore.h
 *		Builds a partition's state on this server from the changelog's records, and deletes it
 *		again.
 */
#ifndef KAFKASTREAM_GROUP_RESTORE_H
#define KAFKASTREAM_GROUP_RESTORE_H

#include "common/record.h"
#include "group/assignment.h"
#include "stream/stream.h"

typedef struct Restore Restore;

/*
 * A restore is restore_begin(), restore_add() for each record, and then restore_load() until it
 * returns 0, all in one transaction.  If the changelog has a position, it is put in `assignment`.
 *
 * A full restore needs the partition's state to be discarded first.  One that `is_partial` changes
 * the state that is here.  Its records must include all that came after that state, and may begin
 * earlier.
 */
extern Restore *restore_begin(const Stream *stream, int partition_count, Assignment *assignment,
							  bool is_partial);

/* Each topic's records must come in the order of their offsets. */
extern void restore_add(Restore *restore, int64 offset, const RecordBytes *record);

/* Works through some of the added records, and returns how many, or 0 once all is done. */
extern int restore_load(Restore *restore);

/* Deletes all the state and the journal of a list of partition numbers. */
extern void restore_discard(const Stream *stream, List *partitions);

#endif
