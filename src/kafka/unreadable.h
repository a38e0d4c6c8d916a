/*
 * unreadable.h
 *		Finds where a batch that librdkafka cannot read ends, so that a stream can pass over it.
 */
#ifndef KAFKASTREAM_UNREADABLE_H
#define KAFKASTREAM_UNREADABLE_H

#include "nodes/pg_list.h"

#include "common/failure.h"

/* The first offset after it, or its own if it can be read by now.  This waits for Kafka. */
extern int64 unreadable_end(const char *server, List *options, const RecordAddress *start);

#endif
