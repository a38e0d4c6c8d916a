/*
 * lock.h
 *		The first step of a control call: finds its stream, and keeps other control calls out.
 */
#ifndef KAFKASTREAM_API_LOCK_H
#define KAFKASTREAM_API_LOCK_H

#include "fmgr.h"

#include "stream/stream.h"

/*
 * Finds a stream that the caller may operate, and locks its row.  Other control calls on the stream
 * then wait until this transaction ends.  Batches do not.
 */
extern StreamRow *lock_stream_row(const char *name, bool missing_ok);

/* The same for the stream that the call's first argument names. */
extern Stream *lock_stream(FunctionCallInfo fcinfo);

#endif
