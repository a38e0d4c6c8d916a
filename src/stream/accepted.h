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
	DEPENDENCY_ON_WATERMARK,
	DEPENDENCY_ON_TIMER,
	DEPENDENCY_ROW_TYPE,
	DEPENDENCY_REQUEST,

	/* The rest are expressions, and stand for a function or domain that the expression uses. */
	DEPENDENCY_ORDER_BY,
	DEPENDENCY_DEDUP_BY,
	DEPENDENCY_FILTER,
	DEPENDENCY_ROUTE_BY,
	DEPENDENCY_EVENT_TIME,
	DEPENDENCY_KINDS
} Dependency;

#define DEPENDENCY_FIRST_EXPRESSION DEPENDENCY_ORDER_BY

/* The name of the setting through which a stream has this kind of dependency. */
extern const char *accepted_setting(Dependency kind);

/* The text of the stream's expression of this kind, or NULL if it has none. */
extern const char *accepted_expression(const Stream *stream, Dependency kind);

/* Whether the stream may use this function or table, which belongs to `owner`. */
extern bool accepted_allows(const Stream *stream, Oid object, Oid owner);

/* Raises an error unless accepted_allows().  `name` is the object's name, for the message. */
extern void accepted_check(const Stream *stream, Dependency kind, const char *name, Oid object,
						   Oid owner);

#endif
