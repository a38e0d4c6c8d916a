/*
 * reader.h
 *		Fetches committed records from given offsets.
 */
#ifndef KAFKASTREAM_READER_H
#define KAFKASTREAM_READER_H

#include "nodes/pg_list.h"

#include "failure.h"
#include "record.h"

typedef struct Reader Reader;

typedef struct ReaderPartition
{
	const char *topic;
	int32 partition;
	int64 offset;
	void *tag; /* comes back with whatever is fetched from it */
} ReaderPartition;

typedef enum FetchedKind
{
	FETCHED_NOTHING,
	FETCHED_RECORD,
	FETCHED_END, /* nothing below `offset` is still to come */

	/* The partition cannot be read.  What follows may have a gap, so it must not be used. */
	FETCHED_BREAK
} FetchedKind;

/* Good until the next reader_next(). */
typedef struct Fetched
{
	void *tag;
	int64 offset;
	bool has_timestamp;
	TimestampTz timestamp;
	const char *key; /* NULL for a null */
	size_t key_size;
	const char *value;
	size_t value_size;
	const char *headers; /* packed as in a Record */
	size_t headers_size;
} Fetched;

/* It is closed when the current memory context is reset.  It never joins `group`. */
extern Reader *reader_open(List *options, const char *group);

/* Adds to what is fetched. */
extern void reader_assign(Reader *reader, const ReaderPartition *partitions, int count);

/* client_wakeup_socket() signals more once this has returned FETCHED_NOTHING. */
extern FetchedKind reader_next(Reader *reader, Fetched *fetched);

/* Describes the last FETCHED_BREAK. */
extern void reader_explain(const Reader *reader, Failure *failure);

/*
 * Pausing drops the partition's prefetched records.  Resuming goes on after the last record that
 * was returned, or before it, and is only reliable if there was one.
 */
extern void reader_pause(Reader *reader, const char *topic, int32 partition, bool pause);

/* The end offset as of the last fetch, or -1. */
extern int64 reader_end_offset(Reader *reader, const char *topic, int32 partition);

/*
 * Commits the offsets to the group, without caring whether that works.  `linger` is for a process
 * that is about to end: it waits, briefly, for the commit to get there.
 */
extern void reader_mirror(Reader *reader, const ReaderPartition *partitions, int count, bool linger);

#endif
