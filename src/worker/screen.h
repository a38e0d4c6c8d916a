/*
 * screen.h
 *		Finds the records of a batch that cannot be decoded, without running any of them.
 */
#ifndef KAFKASTREAM_WORKER_SCREEN_H
#define KAFKASTREAM_WORKER_SCREEN_H

#include "worker/batch_buffer.h"
#include "worker/worker.h"

/* For one batch.  Start from zeros, `worker` and `records`. */
typedef struct Screen
{
	Worker *worker;
	BatchRecord *records;
	int next; /* the last search looked at the records before this one */

	int found; /* in all searches so far */
	int first_found;
	Failure first_failure;
} Screen;

/*
 * Searches from `first` up to `end`, in a transaction of its own, and returns whether it found any.
 * It may stop sooner.  Under 'dead_letter' the records that it finds are set aside.
 */
extern bool screen_records(Screen *screen, int first, int end);

/*
 * Calls `work` in a subtransaction.  It may only decode records and evaluate immutable expressions.
 * If it meets bytes that will never decode, this fills `failure` and returns false.  Any other
 * error is raised again.
 */
extern bool screen_try(void (*work)(void *argument), void *argument, Failure *failure);

#endif
