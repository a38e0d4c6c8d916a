/*
 * fetcher.h
 *		Fetches committed records from given offsets.
 *
 * After a reconnect or a change of leader, a fetcher hands over nothing more of a partition until
 * it has found the last record that it read unchanged.  log_cursor.c says how.
 */
#ifndef KAFKASTREAM_FETCHER_H
#define KAFKASTREAM_FETCHER_H

#include "nodes/pg_list.h"

#include "common/failure.h"
#include "common/fingerprint.h"

typedef struct Fetcher Fetcher;

typedef struct FetcherPartition
{
	const char *topic;
	int32 partition;
	int64 offset;
	void *tag; /* comes back with whatever is fetched from it */

	/*
	 * Optional, to carry the check from one fetcher to the next.  The fetcher checks the log
	 * against it first, and then keeps it up to date.  The other two fields count only with it.
	 */
	Fingerprint *fingerprint;
	int64 first; /* the log's start */
	bool may_be_compacted;
} FetcherPartition;

typedef enum FetchedKind
{
	FETCHED_NOTHING,
	FETCHED_RECORD,
	FETCHED_END, /* nothing below `offset` is still to come */

	/* The partition cannot be read.  What follows may have a gap, so it must not be used. */
	FETCHED_BREAK,

	/* A topic has been replaced by another of its name.  Nothing more may be used, from any. */
	FETCHED_REPLACED
} FetchedKind;

typedef enum BreakCause
{
	BREAK_ERROR,	   /* of Kafka's, which may pass */
	BREAK_UNREADABLE,  /* librdkafka cannot read the record or the batch that starts at `offset` */
	BREAK_LOG_CHANGED, /* other records stand where we had read */
	BREAK_RECORD_GONE  /* the fingerprint's record is missing, and `may_be_compacted` was not set */
} BreakCause;

/* Good until the next fetcher_next(). */
typedef struct Fetched
{
	void *tag;
	int64 offset;
	RecordBytes bytes;
	BreakCause cause; /* for FETCHED_BREAK */
} Fetched;

/* It is closed when the current memory context is reset.  It never joins `group`. */
extern Fetcher *fetcher_open(List *options, const char *group, bool committed);

/* Adds to what is fetched. */
extern void fetcher_assign(Fetcher *fetcher, const FetcherPartition *partitions, int count);

/* Nothing more comes from it.  It must not be assigned again to this fetcher. */
extern void fetcher_unassign(Fetcher *fetcher, const char *topic, int32 partition);

/* client_wakeup_socket() signals more once this has returned FETCHED_NOTHING. */
extern FetchedKind fetcher_next(Fetcher *fetcher, Fetched *fetched);

/* A fingerprint can lag behind the records that were returned, until this is called. */
extern void fetcher_update_fingerprints(Fetcher *fetcher);

/* Describes the last FETCHED_BREAK. */
extern void fetcher_explain(const Fetcher *fetcher, Failure *failure);

/* Raises an error for a FETCHED_BREAK or a FETCHED_REPLACED. */
extern void fetcher_raise(const Fetcher *fetcher, FetchedKind kind) __attribute__((noreturn));

/* Pausing drops the partition's prefetched records.  Resuming fetches them again. */
extern void fetcher_pause(Fetcher *fetcher, const char *topic, int32 partition, bool pause);

/* The end offset as of the last fetch, or -1. */
extern int64 fetcher_end_offset(Fetcher *fetcher, const char *topic, int32 partition);

/*
 * Commits the offsets to the group, without caring whether that works.  `linger` is for a process
 * that is about to end: it waits, briefly, for the commit to get there.
 */
extern void fetcher_mirror(Fetcher *fetcher, const FetcherPartition *partitions, int count,
						   bool linger);

#endif
