/*
 * keying.h
 *		Gives each record its ordering key, and hands it to the scheduler.
 */
#ifndef KAFKASTREAM_CONSUMER_KEYING_H
#define KAFKASTREAM_CONSUMER_KEYING_H

#include "consumer/partition.h"
#include "kafka/fetcher.h"

extern struct Keying *keying_create(void);

/* Takes a record that the scheduler tracks.  Under order_by it then waits for keying_run(). */
extern void keying_submit(Consumer *consumer, Partition *partition, WorkItem *record,
						  const Fetched *fetched);

/* Evaluates order_by for the records that wait, for as long as a round allows. */
extern void keying_run(Consumer *consumer);

/* Hands the scheduler the partition's waiting records without keys, so that it can drop them. */
extern void keying_drop(Consumer *consumer, Partition *partition);

#endif
