/*
 * alignment.h
 *		Keeps a stream's partitions together in event time while it reads a backlog.
 */
#ifndef KAFKASTREAM_CONSUMER_ALIGNMENT_H
#define KAFKASTREAM_CONSUMER_ALIGNMENT_H

#include "consumer/consumer.h"

extern struct Alignment *alignment_create(void);

/* Pauses and resumes partitions.  Only for a stream with event_time. */
extern void alignment_run(Consumer *consumer);

#endif
