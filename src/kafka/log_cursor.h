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
	int64 first; /* it may look back this far for a record to take a fingerprint of */
	bool may_be_compacted;
	Fingerprint *fingerprint;

	CursorPhase phase;
	int64 fetch_from;
	bool follows_fingerprint; /* it has seen all that lies after the fingerprint's record */
} LogCursor;

typedef enum CursorStep
{
	CURSOR_DELIVER,
	CURSOR_DROP,
	CURSOR_SEEK,	/* to fetch_from, with the fingerprint's epoch if it is CURSOR_VALIDATING */
	CURSOR_CHANGED, /* the log is not the one that was read before */
	CURSOR_MISSING	/* the fingerprint's record is gone, which only compaction would explain */
} CursorStep;

/* Sets fetch_from.  Call it at first, and whenever the log may have changed since the last fetch.
 */
extern void log_cursor_restart(LogCursor *cursor);

/* The caller keeps the fingerprint up to date with the records that are delivered or dropped. */
extern CursorStep log_cursor_on_record(LogCursor *cursor, int64 offset, const RecordBytes *record);
extern CursorStep log_cursor_on_end(LogCursor *cursor, int64 offset);

/* Returns CURSOR_SEEK if the batch lies behind us anyway, and otherwise CURSOR_DELIVER. */
extern CursorStep log_cursor_on_unreadable(LogCursor *cursor, int64 offset);

#endif
