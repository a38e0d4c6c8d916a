/*
 * partitions.h
 *		All of the stream's partitions, and the folding of finished work into their positions.
 */
#ifndef KAFKASTREAM_CONSUMER_PARTITIONS_H
#define KAFKASTREAM_CONSUMER_PARTITIONS_H

#include "consumer/partition.h"

extern struct Partitions *partitions_create(void);

/* Under the exclusive fence.  Folds whatever earlier consumers left in the ledger. */
extern void partitions_load(Consumer *consumer);

/* A partition's ordinal is its place among all that the stream has ever read, from 0. */
extern int partitions_count(const Consumer *consumer);
extern Partition *partitions_at(const Consumer *consumer, int ordinal);

#define partitions_foreach(partition, consumer) \
	for (Partition * (partition) = partitions_after(consumer, NULL); (partition); \
		 (partition) = partitions_after(consumer, partition))

/* The first for NULL, and NULL after the last. */
extern Partition *partitions_after(const Consumer *consumer, const Partition *partition);

/* NULL if the stream does not know it. */
extern Partition *partitions_find(const Consumer *consumer, const char *topic, int32 number);

/* The new partition is UNPLACED. */
extern Partition *partitions_add(Consumer *consumer, const char *topic, int32 number);

/* Each partition's topic, indexed by ordinal, as batch_buffer_pack() wants them. */
extern const text *const *partitions_topics(const Consumer *consumer);

/* Whether, as of the last fold, every partition is done up to its end, and that is stored. */
extern bool partitions_are_caught_up(const Consumer *consumer);

/* Whether start_from has been resolved. */
extern bool partitions_started(const Consumer *consumer);
extern void partitions_set_started(Consumer *consumer);

/* These go into the next fold: a batch that has committed records, and the status counters. */
extern void partitions_add_batch(Consumer *consumer, int64 batch);
extern void partitions_add_counts(Consumer *consumer, int64 retries, int64 skipped);

/* Folds in a transaction of its own if anything has changed, and it is time or `now` is set. */
extern void partitions_fold(Consumer *consumer, bool now);

/* Folds in the current transaction, which will be flushed when it commits. */
extern void partitions_save_durably(Consumer *consumer);

/* Flushes the last fold, and returns a number above 0 that changes with any stored position. */
extern uint64 partitions_flush(const Consumer *consumer);

#endif
