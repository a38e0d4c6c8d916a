/*
 * dispatch.h
 *		Sends batches to the workers, and takes their answers.
 */
#ifndef KAFKASTREAM_CONSUMER_DISPATCH_H
#define KAFKASTREAM_CONSUMER_DISPATCH_H

#include "consumer/pool.h"

typedef struct DispatchState
{
	int64 committed;	   /* records, so far */
	bool is_rate_limited;  /* the last batch had to wait for rate_limit */
	bool waits_for_output; /* too much of the stream's output is unsent or refused */
} DispatchState;

extern struct Dispatch *dispatch_create(void);

/* Gives each idle worker a batch, as far as there are any. */
extern void dispatch_run(Consumer *consumer);

/* For a worker whose mailbox is MAILBOX_ANSWERED.  It becomes idle. */
extern void dispatch_take_answer(Consumer *consumer, PoolWorker *worker);

/* Frees the shared memory through which the worker got its batches. */
extern void dispatch_drop_segment(Consumer *consumer, PoolWorker *worker);

/* Whether a batch could start now, given an idle worker. */
extern bool dispatch_has_batch(Consumer *consumer);

/* How many items wait for a batch, or for a call to start. */
extern int64 dispatch_waiting(const Consumer *consumer);

/* How many batches are running. */
extern int dispatch_busy(const Consumer *consumer);

extern DispatchState dispatch_state(const Consumer *consumer);

#endif
