/*
 * ownership.h
 *		In a group: takes up the partitions that have been restored, and lets go of those that
 * leave.
 */
#ifndef KAFKASTREAM_CONSUMER_OWNERSHIP_H
#define KAFKASTREAM_CONSUMER_OWNERSHIP_H

/* These do nothing outside a group.  The first is under the fence, after partitions_load(). */
extern void ownership_load(void);

/* Between pool_collect() and pool_dispatch(). */
extern void ownership_run(void);

#endif
