/*
 * start_from.h
 *		Where to start reading: 'earliest', 'latest' or an ISO 8601 time.
 */
#ifndef KAFKASTREAM_COMMON_START_FROM_H
#define KAFKASTREAM_COMMON_START_FROM_H

#include "datatype/timestamp.h"

typedef enum StartKind
{
	START_AT_EARLIEST,
	START_AT_LATEST,
	START_AT_TIME
} StartKind;

typedef struct StartFrom
{
	StartKind kind;
	int64 time; /* milliseconds since 1970 */
} StartFrom;

/* A time with no zone is in the session's. */
extern StartFrom start_from_parse(const char *setting);

/* The same place, in words that mean the same in every session. */
extern char *start_from_normalize(const char *setting);
extern char *start_from_time(TimestampTz time);

#endif
