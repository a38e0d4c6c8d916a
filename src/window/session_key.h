/*
 * session_key.h
 *		The bytes that stand for a row's values in the columns of `session_by`.
 */
#ifndef KAFKASTREAM_WINDOW_SESSION_KEY_H
#define KAFKASTREAM_WINDOW_SESSION_KEY_H

#include "stream/stream.h"

typedef struct SessionKey SessionKey;

/* Raises an error, with a hint, unless `session_by` names suitable columns among `columns`. */
extern SessionKey *session_key_create(const Stream *stream, TupleDesc columns);

/* The result is never empty, and is good until the next call. */
extern const bytea *session_key_of(SessionKey *key, const Datum *values, const bool *nulls);

#endif
