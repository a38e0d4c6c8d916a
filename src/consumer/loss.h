/*
 * loss.h
 *		Finds out whether Kafka still has what the stream's positions stand for.
 */
#ifndef KAFKASTREAM_CONSUMER_LOSS_H
#define KAFKASTREAM_CONSUMER_LOSS_H

#include "consumer/partitions.h"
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
	LOSS_SUSPECTED, /* a later survey will tell */
	LOSS_CERTAIN
} LossVerdict;

extern Loss loss_of(const Metadata *metadata, const Partition *partition);

/* Whether the offsets that were read now stand for other records, or for none. */
static inline bool
loss_is_replacement(Loss loss)
{
	return loss >= LOSS_CLUSTER && loss <= LOSS_REWRITTEN;
}

/* Whether the next survey must say which topics may be compacted. */
extern bool loss_needs_compaction(void);

/* Looks at every partition.  Unless the loss is absent, `failure` says what it is and what to do.
 */
extern LossVerdict loss_judge(const Metadata *metadata, Failure *failure);

#endif
