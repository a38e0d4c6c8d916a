/*
 * intake.h
 *		Takes fetched records, gives each its ordering key, and hands it to the scheduler.
 */
#ifndef KAFKASTREAM_CONSUMER_INTAKE_H
#define KAFKASTREAM_CONSUMER_INTAKE_H

#include "consumer/partitions.h"

/* Starts fetching a list of Partition. */
extern void intake_assign(List *partitions);

/* For a stopped stream: reads up to the first unfinished record of each, and waits briefly for
 * that. */
extern void intake_glance(List *partitions);

/* Closes the fetcher.  Each partition then waits to be assigned again. */
extern void intake_disconnect(void);

/* Whether it wants records, and the fetcher has none. */
extern bool intake_is_hungry(void);

/* Whether batches should wait while it takes in what has been fetched already. */
extern bool intake_is_gathering(void);

/* About how many microseconds of work it has yet to fetch. */
extern int64 intake_time_behind(void);

/* Takes nothing more from it, for the life of this fetcher. */
extern void intake_break(Partition *partition);

/* Stops fetching it, and hands the scheduler whatever still waits for a key. */
extern void intake_drop(Partition *partition);

extern void intake_run(void);

/* Copies the stored positions to the stream's group.  fetcher_mirror() explains `linger`. */
extern void intake_mirror(bool linger);

#endif
