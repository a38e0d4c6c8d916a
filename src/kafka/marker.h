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
	MARKER_NO_TOPIC, /* according to one broker, which may be out of date */
	MARKER_LATE		 /* Kafka was silent past the deadline; ask again */
} MarkerResult;

/*
 * Reads the last marker of that transactional id.  With `committed`, waits for the transactions
 * that are open, and counts only committed markers.  Without it, does not wait for them, and also
 * counts markers of open and aborted transactions.
 */
extern MarkerResult marker_read(const char *server, List *options, const char *transactional_id,
								bool committed, WaitReporter report_wait, Marker *marker);

extern const TopicPlan marker_topic;

#endif
