/*
 * cut.h
 *		Sends the journal, with the offsets that it finishes, in Kafka transactions.
 */
#ifndef KAFKASTREAM_GROUP_CUT_H
#define KAFKASTREAM_GROUP_CUT_H

#include "common/clock.h"
#include "kafka/producer.h"

typedef enum CutResult
{
	CUT_EMPTY,
	CUT_SENT,
	CUT_ABORTED
} CutResult;

/* The member's producer, which is good until the next cut. */
extern Producer *cut_producer(void);

/* Makes it ready for transactions. */
extern void cut_connect(void);

extern CutResult cut_publish(void);

/* Publishes if it is time to, and returns when to come back. */
extern Instant cut_run(void);

/* Whether Kafka keeps refusing. */
extern bool cut_is_stuck(void);

/* In a transaction: corrects the running count of the journal's bytes. */
extern void cut_count_backlog(void);

#endif
