/*
 * refusals.h
 *		Works out, from an aborted Kafka transaction, which records can never be delivered.
 */
#ifndef KAFKASTREAM_OUTPUT_REFUSALS_H
#define KAFKASTREAM_OUTPUT_REFUSALS_H

#include "common/clock.h"
#include "kafka/producer.h"

/* One try at sending a batch, and its result. */
typedef struct SendAttempt
{
	Producer *producer;
	const char *server;
	List *options;
	int request_bytes;
	bool has_marker; /* as the first record */
	Outgoing *records;
	int count;
	SendResult result;
	int round; /* how many attempts at this batch came before */
} SendAttempt;

typedef struct RefusalVerdict
{
	const char **errors; /* for each record, NULL or why it is to be set aside */
	int refused;		 /* how many have an error */
	int request_bytes;	 /* for the next attempt; smaller if needed to isolate a record */
} RefusalVerdict;

/* The size of a producer's requests, which a refusal makes smaller for a while.  Start from zeros.
 */
typedef struct RequestSize
{
	int small_bytes; /* or 0 */
	Instant shrunk_at;
} RequestSize;

extern int refusals_request_bytes(const RequestSize *size, List *options);
extern void refusals_shrink_requests(RequestSize *size, int bytes);

/* Call it after a batch is sent.  Returns whether requests now go back to their usual size. */
extern bool refusals_restore_requests(RequestSize *size);

/*
 * Decides what to change before the next attempt.  It may send trials with attempt->producer, which
 * must be a new producer that has taken over.
 */
extern RefusalVerdict refusals_judge(const SendAttempt *attempt);

#endif
