/*
 * pool.h
 *		The consumer's workers: sends them batches, collects their answers, starts and retires them.
 */
#ifndef KAFKASTREAM_CONSUMER_POOL_H
#define KAFKASTREAM_CONSUMER_POOL_H

#include "consumer/consumer.h"

typedef struct PoolState
{
	int workers;
	int busy;
	int64 committed; /* records, so far */
	Bottleneck bottleneck;
	bool cannot_start; /* it has no worker, and the last one failed to start */
} PoolState;

typedef struct LongestBatch
{
	int pid;			  /* of its worker */
	Instant since;		  /* when it was sent to that worker */
	RecordAddress record; /* its first */

	/* As in pg_stat_activity.  Both are NULL if the worker is not waiting. */
	const char *wait_event_type;
	const char *wait_event;
	int blocking_pid; /* one of pg_blocking_pids(); 0 if none, or for a prepared transaction */
} LongestBatch;

extern void pool_collect(void);
extern void pool_dispatch(void);

/* Sizes the pool, and samples its lock waits and its use of the cores for the governor. */
extern void pool_tend(void);

extern int pool_busy(void);
extern PoolState pool_state(void);

/*
 * Describes the batch that has been running longest, or returns false if none runs.  If it waits
 * for a lock, this takes all of the lock manager's locks, so do not call it in every round.
 */
extern bool pool_longest_batch(LongestBatch *batch);

#endif
