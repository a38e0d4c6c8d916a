/*
 * placement.h
 *		Where each partition is to be read from: start_from, new partitions, and seeks.
 */
#ifndef KAFKASTREAM_CONSUMER_PLACEMENT_H
#define KAFKASTREAM_CONSUMER_PLACEMENT_H

#include "consumer/partitions.h"
#include "kafka/metadata.h"

/* Under the fence, after partitions_load(). */
extern void placement_load(void);

/* The time that the next survey must find offsets for. */
extern int64 placement_time(void);

/*
 * Places new partitions and carries out start_from and the seeks.  A survey is `complete` if every
 * partition answered.  Returns false if a seek takes another survey, so that nothing may run yet.
 */
extern bool placement_apply(const Metadata *metadata, bool complete);

/* NULL unless the survey has offsets for it. */
extern const PartitionMetadata *placement_find(const Metadata *metadata,
											   const Partition *partition);

#endif
