/*
 * cores.h
 *		Looks at how many of a stream's workers have a core or wait for one.
 */
#ifndef KAFKASTREAM_CONSUMER_CORES_H
#define KAFKASTREAM_CONSUMER_CORES_H

#include "runtime/slot.h"

/* With more busy workers than this, the first so many stand for the rest. */
#define CORES_MOST_WATCHED 16

typedef struct CoreWatch
{
	int busy;
	Instant since;
	int pids[CORES_MOST_WATCHED];
	int64 runnable_times[CORES_MOST_WATCHED]; /* of each process, at that time */
} CoreWatch;

/* How many cores this process may run on; 0 where the system does not tell who waits for them. */
extern int cores_count(void);

/* Starts to watch these busy workers. */
extern void cores_watch(CoreWatch *watch, Slot *const *slots, int count);

/* How many of them have been running or ready to run since, on average. */
extern double cores_runnable(const CoreWatch *watch);

#endif
