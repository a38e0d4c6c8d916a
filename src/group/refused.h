/*
 * refused.h
 *		Sets aside output that Kafka refuses, for a stream in a group.
 */
#ifndef KAFKASTREAM_GROUP_REFUSED_H
#define KAFKASTREAM_GROUP_REFUSED_H

#include "lib/stringinfo.h"

#include "kafka/producer.h"
#include "stream/stream.h"

/* The SQLSTATE that a member reports while refused output holds it up. */
#define ERRCODE_OUTPUT_REFUSED ERRCODE_FDW_INVALID_ATTRIBUTE_VALUE

/* For skip_record(): whether refused output holds the stream up now. */
extern bool refused_holds_up(const Stream *stream);

/* Whether this server has records of the stream that are set aside. */
extern bool refused_exists(int32 stream);

/*
 * Lets the member set aside whatever Kafka refuses of the output that is in the journal now, and of
 * later output that is sent in the same batch.
 */
extern void refused_permit(int32 stream);
extern bool refused_is_permitted(int32 stream, int64 unit);

/*
 * For the member, after a Kafka transaction was aborted for certain.  `rows` is the batch's list of
 * JournalRow, and `records` what was sent for them.  `errors` has an entry for each record: NULL,
 * or why to set it aside.  Returns how many were set aside, and the last error in *last_error.
 */
extern int refused_set_aside(int32 stream, List *rows, const Outgoing *records,
							 const char *const *errors, const char **last_error);

/*
 * For the current user's streams on that server, and this server's partitions: deletes the records
 * that are set aside, and produces them again if `retry`.  Returns the number of records.
 */
extern int64 refused_take(const char *server, bool retry);

/* For partitions that move.  These write no journal.  A `value` without data deletes. */
extern void refused_restore(int32 stream, int32 partition, StringInfo key, StringInfo value);
extern void refused_discard(int32 stream, List *partitions);

#endif
