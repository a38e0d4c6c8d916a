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

	/* Kafka would take no record for this topic. */
	REFUSAL_TOPIC,
	REFUSAL_NO_TOPIC,

	/* The record is for a partition that the topic does not have. */
	REFUSAL_NO_PARTITION,

	/* The fault is in this record, or in another record of the same request. */
	REFUSAL_SIZE,
	REFUSAL_TIME,
	REFUSAL_RECORD
} Refusal;

/* A record to be sent. */
typedef struct Outgoing
{
	const char *topic;
	RecordBytes bytes;
	Refusal refusal; /* set for an aborted transaction */
	const char *reason;

	/*
	 * Compress with LZ4, unless the user has set compression.type.  A producer's first record for a
	 * topic decides this for all of them.
	 */
	bool compresses;

	bool is_placed; /* send to `partition`, rather than by the key */
	int32 partition;
	int32 destination; /* once it is queued: its partition, or -1 if unknown */
	int64 end;		   /* once Kafka has taken it: the offset after it, or 0 if unknown */
} Outgoing;

/* Kafka commits these only for a member of the group's present generation. */
typedef struct GroupOffsets
{
	const struct rd_kafka_consumer_group_metadata_s *credentials;
	const char *topic;
	int count; /* at least one, or nothing would be checked */
	int32 *partitions;
	int64 *offsets;

	/* Gives the metadata string for offsets[index].  Called when the records are in the log. */
	const char *(*note)(int index, void *argument);
	void *argument;
} GroupOffsets;

/* After any result but SEND_COMMITTED, the producer must be replaced. */
typedef enum SendResult
{
	SEND_COMMITTED,
	SEND_ABORTED,	/* for certain; see the records' refusals */
	SEND_FORBIDDEN, /* not committed, for a topic that Kafka does not name */
	SEND_FENCED,	/* by another producer of this id, or by the transaction's timeout */

	/* The transaction may have committed.  Its outcome is final once a new producer takes over. */
	SEND_LATE, /* Kafka was silent past the deadline */
	SEND_UNKNOWN
} SendResult;

/*
 * The producer is closed when the current memory context is reset.  `request_bytes` becomes
 * librdkafka's batch.size.  Call producer_take_over() before sending.
 */
extern Producer *producer_open(const char *server, List *options, const char *transactional_id,
							   int request_bytes, WaitReporter report_wait);

/* Creates the topic unless it exists.  On failure, raises an error that says what to create. */
extern void producer_create_topic(Producer *producer, const TopicPlan *plan);

/* Reads one setting of a topic.  Returns NULL and sets `failure` if Kafka does not give it. */
extern char *producer_topic_setting(Producer *producer, const char *topic, const char *name,
									Failure *failure);

/* The same, with a producer that is opened for just this request. */
extern char *producer_topic_setting_once(const char *server, List *options, const char *topic,
										 const char *name, WaitReporter report_wait,
										 Failure *failure);

/*
 * Fences every earlier producer of this transactional id, and ends any transaction left open.
 * Raises an error if Kafka refuses.  If Kafka does not answer in time, reports the wait and returns
 * false, and the caller should try a new producer.
 */
extern bool producer_take_over(Producer *producer);

/*
 * Sends the records in one transaction.  Sets `failure` for any result but SEND_COMMITTED.
 *
 * A `trial` tests whether Kafka accepts a single record, without publishing it.  The transaction is
 * aborted once Kafka has taken the record, and the result is then SEND_COMMITTED all the same.
 */
extern SendResult producer_send(Producer *producer, Outgoing *records, int count, bool trial,
								Failure *failure);

/* The same, with offsets in the transaction. */
extern SendResult producer_send_for_group(Producer *producer, Outgoing *records, int count,
										  const GroupOffsets *offsets, Failure *failure);

/*
 * Whether a delayed copy of the last commit request could still end the producer's next
 * transaction.  Ask after SEND_COMMITTED.  If true, a new producer must take over before anything
 * more is sent.
 */
extern bool producer_is_spent(const Producer *producer);

#endif
