/*
 * find.h
 *		Works out from the stored chunks which windows there are, and reads their rows.
 */
#ifndef KAFKASTREAM_WINDOW_FIND_H
#define KAFKASTREAM_WINDOW_FIND_H

#include "stream/stream.h"
#include "window/store.h"

typedef struct Window
{
	TimestampTz start;
	TimestampTz end;
	const bytea *key; /* as in an Extent */
	int64 row_count;
} Window;

/*
 * Finds the first fixed window that has rows and ends after `after`.  Returns false if none has.
 * If that window ends after `until`, it may give only a lower bound of the end, which does too.
 */
extern bool find_fixed_window(Store *store, const Stream *stream, TimestampTz after,
							  TimestampTz until, Window *window);

/* Whether no other chunk of the same session comes after this one.  Uses the scan by key. */
extern bool find_ends_session(Store *store, const Stream *stream, const Chunk *chunk);

/*
 * Returns the session that the chunk ends, with a copy of the key.  If it deletes the session's
 * chunks, the store's snapshot still sees them.  Uses the scan by key.
 */
extern Window find_session(Store *store, const Stream *stream, const Chunk *last,
						   bool delete_chunks);

/* Adds the window's rows to `rows`.  Uses the scan by key. */
extern void find_rows(Store *store, const Window *window, Unpacker *unpacker,
					  Tuplestorestate *rows);

#endif
