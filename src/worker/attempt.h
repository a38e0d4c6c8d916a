/*
 * attempt.h
 *		One transaction of a batch.
 */
#ifndef KAFKASTREAM_WORKER_ATTEMPT_H
#define KAFKASTREAM_WORKER_ATTEMPT_H

#include "worker/batch_buffer.h"
#include "worker/worker.h"

/* A batch that was sized for a faster processor commits what it has after this long. */
#define ATTEMPT_OVERTIME (3 * (int64) GOVERNOR_BATCH_TIME)

typedef struct AttemptResult
{
	/* If it committed. */
	int done;			/* the first so many records; at least one */
	int64 time;			/* in microseconds, without the commit */
	int64 fastest_call; /* the time of one record that waited for nothing */
	bool ran_out_of_time;

	/* If it did not. */
	const BatchRecord *culprit; /* NULL if the error is not known to be about one record */
	Failure failure;
} AttemptResult;

/*
 * Runs up to `count` records in one transaction, and returns whether that committed.  `sequence`
 * must differ from that of every other committed attempt of the batch.
 */
extern bool attempt_run(Worker *worker, BatchRecord *records, int count, int sequence,
						AttemptResult *result);

#endif
