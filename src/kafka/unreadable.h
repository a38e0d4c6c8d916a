/*
 * unreadable.h
 *		Finds where a batch that librdkafka cannot read ends, so that a stream can pass over it.
 */
#ifndef KAFKASTREAM_UNREADABLE_H
#define KAFKASTREAM_UNREADABLE_H

#include "nodes/pg_list.h"

#include "common/failure.h"

/*
 * Returns the first offset after the unreadable batch at `start`, or start's own offset if the
 * batch has become readable.  Waits for Kafka.
 */
extern int64 unreadable_end(const char *server, List *options, const RecordAddress *start);

#endif
