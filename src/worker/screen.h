/*
 * screen.h
 *		Finds the records that a stream cannot decode, without running any of them.
 */
#ifndef KAFKASTREAM_WORKER_SCREEN_H
#define KAFKASTREAM_WORKER_SCREEN_H

#include "common/failure.h"
#include "common/record.h"
#include "stream/stream.h"

typedef struct Screen Screen;

/*
 * Calls `work` in a subtransaction.  It may only decode records and evaluate immutable expressions.
 * If it meets bytes that will never decode, this fills `failure` and returns false.  Any other
 * error is raised again.
 */
extern bool screen_try(void (*work)(void *argument), void *argument, Failure *failure);

/* The caller must end the transaction by rolling it back. */
extern Screen *screen_open(const Stream *stream);

/* Decodes the record as each stage would, and raises the error that the stage would raise. */
extern void screen_decode(Screen *screen, const Record *record);

/* After an error of screen_decode(): whether dedup_by drops that record before the error arises. */
extern bool screen_was_duplicate(Screen *screen);

#endif
