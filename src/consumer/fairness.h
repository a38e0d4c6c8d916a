/*
 * fairness.h
 *		Keeps deep partitions from shutting the others out of librdkafka's fetches.
 */
#ifndef KAFKASTREAM_CONSUMER_FAIRNESS_H
#define KAFKASTREAM_CONSUMER_FAIRNESS_H

#include "consumer/consumer.h"

extern struct Fairness *fairness_create(void);

/* In every round in which partitions are being fetched, after the intake. */
extern void fairness_run(Consumer *consumer);

#endif
