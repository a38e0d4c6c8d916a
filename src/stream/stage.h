/*
 * stage.h
 *		What a feature provides to take part in a batch.
 *
 * A batch goes through a stream's stages in a fixed order: filter, time, dedup, request, processor,
 * target, forward, window.  Each stage gets all of the records that the stages before it let
 * through.  A last stage takes no records, and calls on_watermark.  worker/pipeline.c has the list,
 * and makes the calls.
 */
#ifndef KAFKASTREAM_STREAM_STAGE_H
#define KAFKASTREAM_STREAM_STAGE_H

#include "common/record.h"
#include "format/decoder.h"
#include "stream/stream.h"

typedef struct Progress Progress;

typedef enum CallMaker
{
	CALLS_BY_NOBODY,   /* feed(): a record that needs a call must come with its answer */
	CALLS_BY_CONSUMER, /* it has made them before the batch */
	CALLS_BY_STAGE	   /* dead letters: the batch waits for them */
} CallMaker;

/* Where a batch stands, so that whoever runs it can tell which record an error is about. */
struct Progress
{
	/*
	 * The record that an error raised now would be about.  A stage sets it while it works on one
	 * record, and clears it for work on several; the worker then finds the culprit by halving.
	 */
	const Record *volatile culprit;

	/* Set while a stage gets ready, when an error would be the same for any record. */
	volatile bool preparing;

	/* Who makes the records' HTTP calls. */
	CallMaker call_maker;

	/*
	 * If set, called before each call of the processor, with the last record that it will get.
	 * Returning false ends the batch short of that call.
	 */
	bool (*before_call)(Progress *progress, const Record *record);

	/* If set, called when the processor has had its last call. */
	void (*after_calls)(Progress *progress);
};

/* What became of a record that did not fail. */
typedef enum Verdict
{
	VERDICT_PROCESSED,
	VERDICT_DUPLICATE,
	VERDICT_FILTERED,
	VERDICT_LATE,
	VERDICTS
} Verdict;

/* The records as one stage gets them.  There is at least one. */
typedef struct StageBatch
{
	const Record *const *records;
	int count;
	Progress *progress;

	/* A stage sets a record's Verdict to keep it from the later stages. */
	uint8 *verdicts;

	/* A stage lowers this to end the batch early.  The other records will come in a later batch. */
	int done;

	/* For `foresee`: a hash of each record's id, or 0. */
	uint64 *ids;
} StageBatch;

/* A stretch of event time that has become complete.  See time/watermark_call.c. */
typedef struct Advance
{
	TimestampTz from; /* where the last call ended, or DT_NOBEGIN */

	/*
	 * Every on-time record before this is committed.  It can be DT_NOEND.  A stage may lower it to
	 * keep its transaction short, but not as far as `from`.  Another call then follows at once.
	 */
	TimestampTz to;

	/*
	 * A stage may raise this from DT_NOBEGIN to the lowest `to` at which it will have work again,
	 * unless more records come.  A quiet stream then needs no worker until that time.
	 */
	TimestampTz next;

	int32 partition; /* whose time it is, in a group; or else WHOLE_STREAM */
} Advance;

/* What a stage is prepared for. */
typedef struct StageSetup
{
	const Stream *stream;
	const FormatSettings *format;
} StageSetup;

/*
 * All calls are made in a transaction, as the stream's owner, with an active snapshot.  Only
 * `applies` and `prepare` are required.
 */
typedef struct Stage
{
	bool (*applies)(const Stream *stream);

	/* Before each run or advance: locks the tables that the prepared state describes. */
	void (*lock)(const Stream *stream);

	/*
	 * Takes a StageSetup, and returns the state that the other calls get.  The state is kept for
	 * later transactions until the catalog changes, so it must hold no open relation or ExprState.
	 */
	void *(*prepare)(const void *setup);

	/* When a stream is defined: raises any further error that would keep records from running. */
	void (*check)(void *state);

	/* May leave memory in the current context, which lasts for the batch. */
	void (*run)(void *state, StageBatch *batch);

	/*
	 * For a stage before `request`: sets the verdicts that `run` would set now, with no effect.  A
	 * stage that lets only one record with some id pass also sets `batch->ids`.
	 */
	void (*foresee)(void *state, StageBatch *batch);

	/* A later stage has ended the batch early: undoes the run for the records from `batch->done`.
	 */
	void (*take_back)(void *state, const StageBatch *batch);

	/* Decodes one record as `run` would, with no other effect.  See worker/screen.c. */
	void (*decode)(void *state, const Record *record);

	/* In place of `decode`, for a stage that can tell with no effect whether a record passes. */
	bool (*admits)(void *state, const Record *record);

	/* After an error in this or a later `decode`: whether the stage would have dropped the record.
	 */
	bool (*would_drop)(void *state);

	/*
	 * The watermark has moved.  One such call runs at a time, beside the batches of other workers.
	 * After an error it is made again, from the same time.  Memory is as for `run`.
	 */
	void (*advance)(void *state, Advance *advance);
} Stage;

#endif
