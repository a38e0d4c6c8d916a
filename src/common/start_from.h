/*
 * start_from.h
 *		Where to start reading: 'earliest', 'latest', an ISO 8601 time, or 'group:NAME'.
 */
#ifndef KAFKASTREAM_COMMON_START_FROM_H
#define KAFKASTREAM_COMMON_START_FROM_H

#include "datatype/timestamp.h"

typedef enum StartKind
{
	START_AT_EARLIEST,
	START_AT_LATEST,
	START_AT_TIME,
	START_AT_GROUP /* at a consumer group's committed offsets */
} StartKind;

typedef struct StartFrom
{
	StartKind kind;
	int64 time;		   /* milliseconds since 1970 */
	const char *group; /* points into the setting */
} StartFrom;

/* Parses the setting.  A time without a zone is taken to be in the session's time zone. */
extern StartFrom start_from_parse(const char *setting);

/* These give the setting in the form that is stored, which means the same in every session. */
extern char *start_from_normalize(const char *setting);
extern char *start_from_time(TimestampTz time);

#endif
