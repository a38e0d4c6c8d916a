/*
 * access.h
 *		Finds the stream that a call names, and checks that the caller may operate it.
 */
#ifndef KAFKASTREAM_ACCESS_H
#define KAFKASTREAM_ACCESS_H

#include "fmgr.h"

#include "stream/stream.h"

/* A text argument; `name` is for the error if it is null. */
extern char *access_required_text(FunctionCallInfo fcinfo, int index, const char *name);

extern bool access_operates(Oid owner);

/* Raises an error inside a processor, where a control call would wait for its own batch. */
extern void access_refuse_in_processor(void);

/* For reading. */
extern Stream *access_stream(const char *name);

/* For control calls: other control calls on it wait until this transaction ends. */
extern StreamRow *access_lock_row(const char *name, bool missing_ok);
extern Stream *access_lock_stream(FunctionCallInfo fcinfo);

#endif
