/*
 * producer.h
 *		Sends records in Kafka transactions.  Its waits serve interrupts, and have deadlines.
 */
#ifndef KAFKASTREAM_PRODUCER_H
#define KAFKASTREAM_PRODUCER_H

#include "nodes/pg_list.h"

#include "common/failure.h"
#include "common/record.h"
#include "kafka/admin.h"
#include "kafka/deadline.h"

/* librdkafka's default for the size of a request's records for one partition. */
#define PRODUCER_REQUEST_BYTES 1000000

typedef struct Producer Producer;

/* Why Kafka would not take a record. */
typedef enum Refusal
{
	REFUSAL_NONE,

	/* No record of its topic would be taken. */
	REFUSAL_TOPIC,
	REFUSAL_NO_TOPIC,

	/* These are about it, or about another that was in the same request. */
	REFUSAL_SIZE,
	REFUSAL_TIME,
	REFUSAL_RECORD
} Refusal;

typedef struct Outgoing
{
	const char *topic;
	RecordBytes bytes;
	Refusal refusal; /* set for an aborted transaction */
	const char *reason;
	bool is_placed; /* otherwise its key picks the partition */
	int32 partition;
} Outgoing;

/* Kafka commits these only for a member of the group's present generation. */
typedef struct GroupOffsets
{
	const struct rd_kafka_consumer_group_metadata_s *credentials;
	const char *topic;
	const char *note; /* stored with each */
	int count;		  /* at least one, or nothing would be checked */
	int32 *partitions;
	int64 *offsets;
} GroupOffsets;

/* After any but the first, the producer is of no more use. */
typedef enum SendResult
{
	SEND_COMMITTED,
	SEND_ABORTED,	/* for certain; see the records' refusals */
	SEND_FORBIDDEN, /* not committed, for a topic that Kafka does not name */
	SEND_FENCED,	/* by another producer of this id, or by the transaction's timeout */

	/* It may have committed.  Once another producer has taken over, that can no longer change. */
	SEND_LATE, /* Kafka was silent past the deadline */
	SEND_UNKNOWN
} SendResult;

/* It is closed when the current memory context is reset. */
extern Producer *producer_open(const char *server, List *options, const char *transactional_id,
							   int request_bytes, WaitReporter report_wait);

/* Unless it exists.  If it cannot, the error says what to create. */
extern void producer_create_topic(Producer *producer, const TopicPlan *plan);

/* Returns NULL, and sets `failure`, if Kafka does not tell. */
extern char *producer_topic_setting(Producer *producer, const char *topic, const char *name,
									Failure *failure);

/*
 * Fences every earlier producer of this id and settles its transaction.  Raises an error if Kafka
 * refuses.  If Kafka does not answer in time, it complains and returns false: try a new producer.
 */
extern bool producer_take_over(Producer *producer);

/*
 * Sends them in one transaction, and commits it or, for a trial of one, aborts it once Kafka has
 * it, which also counts as SEND_COMMITTED.  `failure` is set for any other result.
 */
extern SendResult producer_send(Producer *producer, Outgoing *records, int count, bool trial,
								Failure *failure);

/* The same, with offsets in the transaction. */
extern SendResult producer_send_for_group(Producer *producer, Outgoing *records, int count,
										  const GroupOffsets *offsets, Failure *failure);

/*
 * To be asked after SEND_COMMITTED: whether a stray request could still end its next transaction.
 * If so, it must send no more, and another must take over.
 */
extern bool producer_is_spent(const Producer *producer);

#endif
