/*
 * processor_name.h
 *		Which function a stream's `processor` means.
 */
#ifndef KAFKASTREAM_WORKER_PROCESSOR_NAME_H
#define KAFKASTREAM_WORKER_PROCESSOR_NAME_H

#include "stream/stream.h"

/*
 * Resolves a name that a user gives, and sets `*function`.  Returns the name to store: with its
 * schema, and with its parameter types if they were given.
 */
extern char *processor_name_qualify(const char *name, Oid *function);

/*
 * Returns the stream's processor, and sets `*owner` to the function's owner.  Raises an error, with
 * a hint, unless the function exists and the stream has accepted it.
 */
extern Oid processor_name_find(const Stream *stream, Oid *owner);

/* The same for its request function. */
extern Oid processor_name_find_request(const Stream *stream, Oid *owner);

#endif
