/*
 * placement.h
 *		Where each partition is to be read from: start_from, new partitions, and seeks.
 */
#ifndef KAFKASTREAM_CONSUMER_PLACEMENT_H
#define KAFKASTREAM_CONSUMER_PLACEMENT_H

#include "consumer/partition.h"
#include "kafka/metadata.h"

extern struct Placement *placement_create(void);

/* Under the fence, once the partitions are loaded: reads the seeks that wait. */
extern void placement_load(Consumer *consumer);

/* Whether any seek has yet to be carried out. */
extern bool placement_has_seeks(const Consumer *consumer);

/* The time that the next metadata must have offsets for, or METADATA_NO_TIME. */
extern int64 placement_time(const Consumer *consumer);

/*
 * Places new partitions, and carries out start_from and the seeks.  The metadata is `complete` if
 * every partition answered.  Returns false if a seek needs more metadata, so nothing may run yet.
 */
extern bool placement_apply(Consumer *consumer, const Metadata *metadata, bool complete);

/* Carries out only the seeks that go forward in a partition that this server owns. */
extern void placement_skip_ahead(Consumer *consumer, const Metadata *metadata);

/* Stores the partition's end and ids, if the metadata is about the log that it is reading. */
extern void placement_update(const Consumer *consumer, const Metadata *metadata,
							 Partition *partition);

/* NULL unless the metadata has offsets for the partition, and it is ours to read. */
extern const PartitionMetadata *placement_find(const Metadata *metadata,
											   const Partition *partition);

#endif
