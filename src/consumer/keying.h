/*
 * keying.h
 *		Gives each record its ordering key and its event time, and hands it to the scheduler.
 */
#ifndef KAFKASTREAM_CONSUMER_KEYING_H
#define KAFKASTREAM_CONSUMER_KEYING_H

#include "consumer/partition.h"
#include "kafka/fetcher.h"

extern struct Keying *keying_create(const Consumer *consumer);

/* Takes a record that the scheduler tracks.  If it needs an expression, it waits for keying_run().
 */
extern void keying_submit(Consumer *consumer, Partition *partition, WorkItem *record,
						  const Fetched *fetched);

/* Takes a record that is done and not tracked, only for its event time, and then frees it. */
extern void keying_submit_done(Consumer *consumer, Partition *partition, WorkItem *record);

/* Whether so many of those wait that no more should be fetched. */
extern bool keying_is_full(const Consumer *consumer);

/* Evaluates the expressions for the records that wait, for as long as a round allows. */
extern void keying_run(Consumer *consumer);

/* Hands the scheduler the partition's waiting records without keys, so that it can drop them. */
extern void keying_drop(Consumer *consumer, Partition *partition);

#endif
