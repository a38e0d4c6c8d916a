/*
 * pipeline.h
 *		Runs records through a stream's stages, in the current transaction.
 *
 * All but pipeline_create() must be called as the stream's owner, with its search_path and an
 * active snapshot.  See access_become_owner().
 */
#ifndef KAFKASTREAM_WORKER_PIPELINE_H
#define KAFKASTREAM_WORKER_PIPELINE_H

#include "stream/stage.h"

typedef struct Pipeline Pipeline;

typedef struct PipelineResult
{
	int done;			  /* the first so many records; all, unless `progress` ended the batch */
	int counts[VERDICTS]; /* what became of those */
} PipelineResult;

/* It lasts as long as the current memory context, across transactions.  So must `stream`. */
extern Pipeline *pipeline_create(const Stream *stream);

extern PipelineResult pipeline_run(Pipeline *pipeline, const Record *const *records, int count,
								   Progress *progress);

/* Whether the stream has any stage that pipeline_advance() would call. */
extern bool pipeline_follows_watermark(const Stream *stream);

/*
 * Makes one call for the time from the last call's end up to `to`, which the committed watermark
 * must have reached.  The result says how far the call got.
 */
extern Advance pipeline_advance(Pipeline *pipeline, TimestampTz to);

/*
 * For the consumer of a stream with `request`, within one transaction.  The first call returns the
 * request stage's state.  The second runs no record, but returns those that would reach that stage.
 */
extern struct Requester *pipeline_begin_foreseeing(Pipeline *pipeline);
extern StageBatch pipeline_foresee(Pipeline *pipeline, StageBatch batch);
extern void pipeline_end_foreseeing(Pipeline *pipeline);

/* What became of a batch's only record, in the word that the SQL calls return. */
extern const char *pipeline_verdict_name(const PipelineResult *result);

/* Raises an error, with a hint, for whatever would keep every record from running. */
extern void pipeline_check(const Stream *stream);

/* For a pipeline that runs nothing, and is used in one transaction.  screen.h says why. */
extern Pipeline *pipeline_create_for_decoding(const Stream *stream);

/* Decodes the record as each stage would, and raises the error that the stage would raise. */
extern void pipeline_decode(Pipeline *pipeline, const Record *record);

/* After such an error: whether a stage drops the record before the error would arise. */
extern bool pipeline_would_drop(Pipeline *pipeline);

#endif
