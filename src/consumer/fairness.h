/*
 * fairness.h
 *		Keeps deep partitions from shutting the others out of librdkafka's fetches.
 */
#ifndef KAFKASTREAM_CONSUMER_FAIRNESS_H
#define KAFKASTREAM_CONSUMER_FAIRNESS_H

#include "consumer/partitions.h"
#include "kafka/fetcher.h"

/* It may pause partitions, and then marks them as resting.  `hungry`: the fetcher has nothing. */
extern void fairness_run(Fetcher *fetcher, bool hungry);

#endif
