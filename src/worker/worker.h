/*
 * worker.h
 *		A member of a stream's pool, which runs batches.
 */
#ifndef KAFKASTREAM_WORKER_WORKER_H
#define KAFKASTREAM_WORKER_WORKER_H

/* What the consumer passes to background_start().  The ticket shows that the slot is still its. */
typedef struct WorkerArgument
{
	int slot;
	uint64 ticket;
	Oid owner;
} WorkerArgument;

#endif
