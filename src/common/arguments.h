/*
 * arguments.h
 *		The arguments of SQL calls, such as keys and values given as text, json, jsonb or bytea.
 */
#ifndef KAFKASTREAM_COMMON_ARGUMENTS_H
#define KAFKASTREAM_COMMON_ARGUMENTS_H

#include "common/record.h"

/* An earlier version of a call can have fewer arguments. */
static inline bool
arguments_is_given(FunctionCallInfo fcinfo, int index)
{
	return index < PG_NARGS() && !PG_ARGISNULL(index);
}

/* Raises an error about a setting or a combination of settings, if it `is_wrong`. */
extern void arguments_refuse_if(bool is_wrong, const char *message, const char *hint);

/* A text argument that must not be null.  `name` is for the error. */
extern char *arguments_text(FunctionCallInfo fcinfo, int index, const char *name);

/* The argument as the bytes that Kafka would carry, in a plain varlena; NULL for a null. */
extern bytea *arguments_bytes(FunctionCallInfo fcinfo, int index);

/* Gives the record the headers of a kafka_header[] argument, unless that is null. */
extern void arguments_set_headers(FunctionCallInfo fcinfo, int index, Record *record);

/* A record with the current time, from the arguments value, key and headers at `index`. */
extern Record arguments_record(FunctionCallInfo fcinfo, int index);

#endif
