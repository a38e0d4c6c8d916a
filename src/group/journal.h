/*
 * journal.h
 *		What a stream in a group has done here, and Kafka is still to hear of.
 */
#ifndef KAFKASTREAM_GROUP_JOURNAL_H
#define KAFKASTREAM_GROUP_JOURNAL_H

#include "utils/snapshot.h"

#include "common/record.h"
#include "schedule/offsets.h"
#include "stream/stream.h"

/* These are stored. */
typedef enum JournalKind
{
	JOURNAL_PROGRESS = 'p', /* `records` is a set of offsets, in partition 0 */
	JOURNAL_OUTPUT = 'o',
	JOURNAL_STATE = 's',
	JOURNAL_DEDUP = 'd'
} JournalKind;

typedef struct JournalRow
{
	int64 unit;
	int32 partition;
	JournalKind kind;
	int64 next_offset; /* for progress: all below it is done */
	char *topic;	   /* for output */
	int count;
	bytea *records;
} JournalRow;

/*
 * Between these two, whatever the transaction does is the work of one partition of that stream.
 * `offsets` are those that it finished, or NULL.  A `trial` stores nothing, and keeps the
 * transaction from committing if it `changed_state` or added anything.
 */
extern void journal_begin(const Stream *stream, int32 partition, bool trial);
extern void journal_end(const bytea *offsets, bool changed_state);

/* NULL outside those two. */
extern const Stream *journal_stream(void);
extern int32 journal_partition(void);

/* A record for one of the changelog's topics.  It is copied. */
extern void journal_add(JournalKind kind, const RecordBytes *record);

/* Output, which must be for the stream's own server.  The records are copied. */
extern void journal_add_output(const char *server, const char *topic, const Record *const *records,
							   int count);

/* All below that offset is done, and so is the set, by transactions that have committed. */
extern void journal_add_position(int32 stream, int32 partition, int64 next_offset,
								 const OffsetSet *done);

/* A list of JournalRow: whole units in order, from `floor`, up to a little over `max_bytes`. */
extern List *journal_read(int32 stream, Snapshot snapshot, int64 floor, int64 max_bytes);

/* Deletes what journal_read() returned. */
extern void journal_delete(int32 stream, List *rows);

/* For a list of partition numbers. */
extern bool journal_has_partitions(int32 stream, List *partitions);
extern void journal_discard(int32 stream, List *partitions);

extern int64 journal_bytes(int32 stream);

/* The first unit that waits, or PG_INT64_MAX; and the last that any stream has begun. */
extern int64 journal_first_unit(int32 stream);
extern int64 journal_last_unit(void);

#endif
