/*
 * sender.h
 *		Sends the journal, with the offsets that it finishes, in Kafka transactions.
 */
#ifndef KAFKASTREAM_GROUP_SENDER_H
#define KAFKASTREAM_GROUP_SENDER_H

#include "common/clock.h"
#include "kafka/producer.h"

typedef enum SenderResult
{
	SENDER_EMPTY,
	SENDER_SENT,
	SENDER_ABORTED
} SenderResult;

/* The member's producer, which is good until the next cut. */
extern Producer *sender_producer(void);

/* Makes it ready for transactions. */
extern void sender_connect(void);

extern SenderResult sender_publish(void);

/* Publishes if it is time to, and returns when to come back. */
extern Instant sender_run(void);

/* Whether Kafka keeps refusing. */
extern bool sender_is_stuck(void);

/* In a transaction: corrects the running count of the journal's bytes. */
extern void sender_count_backlog(void);

#endif
