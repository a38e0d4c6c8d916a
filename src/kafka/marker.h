/*
 * marker.h
 *		The record by which a publisher's Kafka transaction says which batch it carried.
 *
 * Markers go to a compacted topic, keyed by transactional id.  A group's offsets would do the same
 * job, but they expire.
 */
#ifndef KAFKASTREAM_MARKER_H
#define KAFKASTREAM_MARKER_H

#include "kafka/producer.h"

#define MARKER_TOPIC "__kafkastream_publishers"

/* Batch 0 stands for no marker. */
typedef struct Marker
{
	int64 batch;
	int64 token;
} Marker;

extern Outgoing marker_record(const char *transactional_id, Marker marker);

typedef enum MarkerResult
{
	MARKER_READ,
	MARKER_NO_TOPIC, /* says one broker, which may be behind */
	MARKER_LATE		 /* Kafka was silent past the deadline; ask again */
} MarkerResult;

/*
 * The last marker of that id.  With `committed`, it waits for the transactions that are open now
 * and counts only those that commit; without, it counts every one at once.
 */
extern MarkerResult marker_read(const char *server, List *options, const char *transactional_id,
								bool committed, WaitReporter report_wait, Marker *marker);

extern const TopicPlan marker_topic;

#endif
