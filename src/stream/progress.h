/*
 * progress.h
 *		Where a batch stands, so that whoever runs it can tell which record an error is about.
 */
#ifndef KAFKASTREAM_STREAM_PROGRESS_H
#define KAFKASTREAM_STREAM_PROGRESS_H

#include "common/record.h"

typedef struct Progress Progress;

struct Progress
{
	/*
	 * The record that an error raised now would be about.  A stage sets it while it works on one
	 * record, and clears it for work on several; the worker then finds the culprit by halving.
	 */
	const Record *volatile culprit;

	/* Set while a stage gets ready, when an error would be the same for any record. */
	volatile bool preparing;

	/*
	 * If set, called before each call of the processor, with the last record that it will get.
	 * Returning false ends the batch short of that call.
	 */
	bool (*before_call)(Progress *progress, const Record *record);

	/* If set, called when the processor has had its last call. */
	void (*after_calls)(Progress *progress);
};

#endif
