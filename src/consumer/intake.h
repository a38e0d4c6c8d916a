/*
 * intake.h
 *		Takes fetched records into the buffer, and hands them to keying.c.
 */
#ifndef KAFKASTREAM_CONSUMER_INTAKE_H
#define KAFKASTREAM_CONSUMER_INTAKE_H

#include "consumer/partition.h"
#include "kafka/fetcher.h"

extern struct Intake *intake_create(void);
extern void intake_run(Consumer *consumer);

/* Opens the fetcher if there is none, which takes a transaction. */
extern Fetcher *intake_fetcher(Consumer *consumer);

/* Starts fetching a list of Partition. */
extern void intake_assign(Consumer *consumer, List *partitions);

/* For a stopped stream: reads the first unfinished record of each, waiting two seconds at most. */
extern void intake_probe(Consumer *consumer, List *partitions);

/* Closes the fetcher.  Each partition then waits to be assigned again. */
extern void intake_disconnect(Consumer *consumer);

/* Sets or clears one PAUSE_* reason of an assigned partition.  Pausing drops prefetched records. */
extern void intake_pause(Consumer *consumer, Partition *partition, int reason, bool pause);

/* Takes nothing more from the partition, for the life of this fetcher. */
extern void intake_break(Consumer *consumer, Partition *partition);

/* Stops fetching the partition, and hands the scheduler whatever still waits for a key. */
extern void intake_drop(Consumer *consumer, Partition *partition);

/* Whether any partition is assigned. */
extern bool intake_is_fetching(const Consumer *consumer);

/* Whether we had room for more records in the last round, and the fetcher had none. */
extern bool intake_waits_for_kafka(const Consumer *consumer);

/* Whether batches should wait while we take in what has been fetched already. */
extern bool intake_is_gathering(const Consumer *consumer);

/* About how many microseconds of work are still to be fetched. */
extern int64 intake_time_behind(const Consumer *consumer);

/* For how many microseconds no record has come. */
extern int64 intake_silence(const Consumer *consumer);

#endif
