/*
 * loss.h
 *		Finds out whether Kafka still has what the stream's positions stand for.
 */
#ifndef KAFKASTREAM_CONSUMER_LOSS_H
#define KAFKASTREAM_CONSUMER_LOSS_H

#include "consumer/partition.h"
#include "kafka/metadata.h"

/* Why a partition cannot be read on from its position. */
typedef enum Loss
{
	LOSS_NONE,
	LOSS_CLUSTER,	/* the server names another cluster */
	LOSS_TOPIC,		/* the topic was deleted and created again */
	LOSS_SHORTER,	/* the log ends before what was read */
	LOSS_REWRITTEN, /* other records stand where we had read */
	LOSS_OVERSHOT,	/* a seek under version 0.1.0 went past the log's end */
	LOSS_RETENTION	/* records were deleted before they were read */
} Loss;

typedef enum LossVerdict
{
	LOSS_ABSENT,
	LOSS_SUSPECTED, /* later metadata will tell */
	LOSS_CERTAIN
} LossVerdict;

extern Loss loss_of(const Consumer *consumer, const Metadata *metadata, const Partition *partition);

/* Whether the offsets that were read now stand for other records, or for none. */
static inline bool
loss_is_replacement(Loss loss)
{
	return loss >= LOSS_CLUSTER && loss <= LOSS_REWRITTEN;
}

/* Records what the fetcher has made of the partition's fingerprint. */
extern void loss_set_check(Partition *partition, LogCheck check);

/* Forgets all doubts about a partition that has come from another server. */
extern void loss_reset(Partition *partition);

/* Whether the next metadata must say which topics may be compacted. */
extern bool loss_needs_compaction(const Consumer *consumer);

/* Looks at every partition.  Unless the loss is absent, `failure` says what to do about it. */
extern LossVerdict loss_judge(const Consumer *consumer, const Metadata *metadata, Failure *failure);

#endif
