/*
 * pool.h
 *		Starts and retires the stream's worker processes.
 */
#ifndef KAFKASTREAM_CONSUMER_POOL_H
#define KAFKASTREAM_CONSUMER_POOL_H

#include "postmaster/bgworker.h"

#include "consumer/consumer.h"

/* pool.c writes the first fields, and dispatch.c and calls.c the inner struct. */
typedef struct PoolWorker
{
	Slot *slot;
	BackgroundWorkerHandle *handle;
	PGPROC *process; /* NULL until it is ready */
	Instant idle_since;

	struct
	{
		dsm_segment *segment;
		WorkItem *first_due; /* the batch's first item without an offset, or NULL */
		List *calls;		 /* those that the batch is made of; see calls.c */
		Batch batch;		 /* empty while the worker is idle */
		Instant busy_since;
	} dispatch;
} PoolWorker;

typedef struct PoolState
{
	int ready;			 /* workers that have started */
	bool has_backlog;	 /* a batch could start, but no worker is free */
	bool short_of_slots; /* we would start more if we could */
	bool cannot_start;	 /* there is no worker, and the last one failed to start */
} PoolState;

extern struct Pool *pool_create(void);

/* Takes the answers of workers, and notices those that have become ready or have exited. */
extern void pool_collect(Consumer *consumer);

/* Starts and retires workers.  Call it after the batches of this round have been sent. */
extern void pool_resize(Consumer *consumer);

/* A list of PoolWorker, the oldest first. */
extern List *pool_workers(const Consumer *consumer);

/* How many workers may run batches now. */
extern int pool_allowance(const Consumer *consumer);

extern PoolState pool_state(const Consumer *consumer);

static inline bool
pool_worker_is_busy(const PoolWorker *worker)
{
	return worker->dispatch.batch.count > 0;
}

static inline bool
pool_worker_is_idle(const PoolWorker *worker)
{
	return worker->process && !pool_worker_is_busy(worker);
}

#endif
