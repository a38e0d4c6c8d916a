/*
 * worker.h
 *		What the files of the worker process share.  main.c says how they fit together.
 */
#ifndef KAFKASTREAM_WORKER_WORKER_H
#define KAFKASTREAM_WORKER_WORKER_H

#include "runtime/slot.h"
#include "worker/pipeline.h"

typedef struct Worker
{
	Task *task;
	Slot *slot;
	Stream *stream;
	Pipeline *pipeline;
	MemoryContext batch_context; /* emptied after each batch */
	int64 commit_time;			 /* a running mean, in microseconds; attempt.c keeps it */
} Worker;

/* Starts a transaction behind the fence.  If the generation is over, the process exits instead. */
extern void worker_begin(const Worker *worker);

extern void worker_exit_if_evicted(const Worker *worker);

#endif
