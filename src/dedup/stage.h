/*
 * stage.h
 *		The `dedup_by` stage: drops the records whose id the stream's store has seen.
 */
#ifndef KAFKASTREAM_DEDUP_STAGE_H
#define KAFKASTREAM_DEDUP_STAGE_H

#include "format/decoder.h"
#include "stream/progress.h"
#include "stream/stream.h"

typedef struct Deduplicated
{
	const Record **records; /* those that go on */
	int count;
	int *places;	   /* where each was in the batch */
	const bytea **ids; /* NULL for one that has none */
	int32 store;
} Deduplicated;

extern void dedup_stage_check(const Stream *stream, const FormatSettings *format);

extern Deduplicated dedup_stage_run(const Stream *stream, const FormatSettings *format,
									const Record *const *records, int count, Progress *progress);

/* For a batch that was cut short: forgets the ids of all but the first `done` that went on. */
extern void dedup_stage_take_back(const Stream *stream, const Deduplicated *result, int done);

#endif
