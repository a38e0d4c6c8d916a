/*
 * turns.h
 *		Keeps deep partitions from shutting the others out of librdkafka's fetches.
 */
#ifndef KAFKASTREAM_CONSUMER_TURNS_H
#define KAFKASTREAM_CONSUMER_TURNS_H

#include "consumer/partitions.h"
#include "kafka/fetcher.h"

/* It may pause partitions, and then marks them as resting.  `hungry`: the fetcher has nothing. */
extern void turns_run(Fetcher *fetcher, bool hungry);

#endif
