/*
 * arguments.h
 *		Keys and values that callers give as text, json, jsonb or bytea.
 */
#ifndef KAFKASTREAM_COMMON_ARGUMENTS_H
#define KAFKASTREAM_COMMON_ARGUMENTS_H

#include "common/record.h"

/* The argument as the bytes that Kafka would carry, in a plain varlena; NULL for a null. */
extern bytea *values_argument(FunctionCallInfo fcinfo, int index);

/* A record of the present, from the arguments value, key and headers, which start at `index`. */
extern Record values_record(FunctionCallInfo fcinfo, int index);

#endif
