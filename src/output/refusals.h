/*
 * refusals.h
 *		Works out, from an aborted Kafka transaction, which records can never be delivered.
 */
#ifndef KAFKASTREAM_OUTPUT_REFUSALS_H
#define KAFKASTREAM_OUTPUT_REFUSALS_H

#include "kafka/producer.h"

typedef struct Attempted
{
	Producer *producer;
	const char *server;
	List *options;
	int request_bytes;
	Outgoing *records; /* the marker, and then the outbox's */
	int count;
	SendResult result;
	int round; /* how many attempts at this batch came before */
} Attempted;

typedef struct Verdict
{
	const char **errors; /* for each record, NULL or why it is to be set aside */
	int refused;
	int request_bytes; /* smaller than before, if that is what it takes to tell */
} Verdict;

extern Verdict refusals_judge(const Attempted *attempt);

#endif
