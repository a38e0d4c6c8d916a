/*
 * intake.h
 *		Takes fetched records, gives each its ordering key, and hands it to the scheduler.
 */
#ifndef KAFKASTREAM_INTAKE_H
#define KAFKASTREAM_INTAKE_H

#include "process/consumer/partitions.h"

/* Starts fetching a list of Partition. */
extern void intake_assign(List *partitions);

/* Takes nothing more from it, for the life of this consumer. */
extern void intake_break(Partition *partition);

extern void intake_run(void);

/* Copies the stored positions to the stream's consumer group.  See fetcher_mirror() for `linger`.
 */
extern void intake_mirror(bool linger);

#endif
