/*
 * cores.h
 *		Looks at how many of a stream's workers have a core or wait for one.
 */
#ifndef KAFKASTREAM_CONSUMER_CORES_H
#define KAFKASTREAM_CONSUMER_CORES_H

#include "runtime/slot.h"

/* That this process may run on; 0 where the system does not tell who waits for them. */
extern int cores_count(void);

/* Starts to watch these busy workers. */
extern void cores_watch(Slot *const *slots, int count);

/* How many of them have been running or ready to run since, on average. */
extern double cores_runnable(void);

#endif
