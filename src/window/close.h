/*
 * close.h
 *		Closes the windows that the watermark has passed.
 */
#ifndef KAFKASTREAM_WINDOW_CLOSE_H
#define KAFKASTREAM_WINDOW_CLOSE_H

#include "utils/snapshot.h"

#include "stream/stage.h"

/* Raises an error if the result table cannot take the query's rows, or a right is missing. */
extern void close_check(const Stream *stream, Oid view);

/* Does the work of a Stage's `advance`. */
extern void close_windows(const Stream *stream, Oid view, Advance *advance);

/*
 * For a session that adds records which the watermark has not waited for.  Keeps windows from
 * closing until this transaction ends, and returns how far they have been closed.
 */
extern TimestampTz close_hold_off(const Stream *stream, Oid view);

#endif
