/*
 * filter.c
 *		The `filter` stage: drops the records for which the stream's condition is not true.
 *
 * It is the first stage, so a dropped record claims no dedup id, and is decoded no further than the
 * condition needs.  A condition on the topic or a header can thus pass over values of another
 * format.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "stream/expression.h"
#include "stream/filter.h"

static bool
applies(const Stream *stream)
{
	return stream->filter != NULL;
}

static void *
prepare(const void *argument)
{
	const StageSetup *setup = argument;

	return expression_compile(setup->stream, DEPENDENCY_FILTER, setup->format);
}

static bool
admits(void *condition, const Record *record)
{
	return expression_is_true(condition, record);
}

static void
run(void *condition, StageBatch *batch)
{
	batch->progress->preparing = true;
	expression_begin(condition);
	batch->progress->preparing = false;

	for (int i = 0; i < batch->count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		batch->progress->culprit = batch->records[i];
		if (!admits(condition, batch->records[i]))
			batch->verdicts[i] = VERDICT_FILTERED;
	}
}

const Stage filter_stage = {
	.applies = applies, .prepare = prepare, .run = run, .foresee = run, .admits = admits};
