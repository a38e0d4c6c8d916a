/*
 * log_cursor.h
 *		Follows what is fetched from one partition, and checks that the log is still the same log.
 *
 * A cursor only decides.  fetcher.c shows it what librdkafka delivers, and does as it says.
 */
#ifndef KAFKASTREAM_LOG_CURSOR_H
#define KAFKASTREAM_LOG_CURSOR_H

#include "common/fingerprint.h"

typedef enum CursorPhase
{
	CURSOR_CHECKING,   /* the fingerprint's record must come first */
	CURSOR_VALIDATING, /* that record was compacted away, and the broker checks its leader epoch */
	CURSOR_READING
} CursorPhase;

typedef struct LogCursor
{
	/* Set by the caller. */
	int64 next;	 /* the first offset that has not been handed over */
	int64 first; /* the log's start, which limits looking back for a fingerprint */
	bool may_be_compacted;
	Fingerprint *fingerprint;

	CursorPhase phase;
	int64 fetch_from;
	bool follows_fingerprint; /* no offset after the fingerprint's was skipped */
} LogCursor;

typedef enum CursorStep
{
	CURSOR_DELIVER,
	CURSOR_DROP,
	CURSOR_SEEK,	/* to fetch_from, with the fingerprint's epoch if it is CURSOR_VALIDATING */
	CURSOR_CHANGED, /* the log is not the one that was read before */
	CURSOR_MISSING	/* the fingerprint's record is gone, which only compaction would explain */
} CursorStep;

/* Begins a check, and sets fetch_from.  Call it first, and whenever the log may have changed. */
extern void log_cursor_restart(LogCursor *cursor);

/*
 * Decide about a fetched record, and about reaching the log's end.  The caller keeps the
 * fingerprint up to date with the records that are delivered or dropped.
 */
extern CursorStep log_cursor_on_record(LogCursor *cursor, int64 offset, const RecordBytes *record);
extern CursorStep log_cursor_on_end(LogCursor *cursor, int64 offset);

/*
 * Decides about a batch that librdkafka cannot read.  Returns CURSOR_SEEK if we met the batch only
 * by fetching from before `next`, and otherwise CURSOR_DELIVER, to report it.
 */
extern CursorStep log_cursor_on_unreadable(LogCursor *cursor, int64 offset);

#endif
