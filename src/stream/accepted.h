/*
 * accepted.h
 *		Whose functions and tables a stream may use.
 */
#ifndef KAFKASTREAM_STREAM_ACCEPTED_H
#define KAFKASTREAM_STREAM_ACCEPTED_H

#include "stream/stream.h"

typedef enum Dependency
{
	DEPENDENCY_PROCESSOR,
	DEPENDENCY_TARGET,
	DEPENDENCY_STATE_TABLE,
	DEPENDENCY_ORDER_BY, /* a function or domain that the expression uses */
	DEPENDENCY_DEDUP_BY
} Dependency;

/*
 * Raises an error unless the stream may use this function or table, which belongs to `owner`.
 * `name` is how the hint should name it.
 */
extern void accepted_check(const Stream *stream, Dependency kind, const char *name, Oid object,
						   Oid owner);

#endif
