/*
 * filter.c
 *		The `filter` stage: drops the records for which the stream's condition is not true.
 *
 * It is the first stage, so a dropped record claims no dedup id, and is decoded no further than the
 * condition needs.  A condition on the topic or a header can thus pass over values of another
 * format.
 *
 * If event_time is in the value, the consumer parses every record anyway.  It then also answers a
 * simple condition, such as value->>'type' = 'bid', so that a worker need not parse a record only
 * to drop it.  The record still comes to this stage, and is counted in its batch's transaction.
 * The condition must be unable to fail, hang or be replaced, so it can only compare fields with
 * built-in operators.  We evaluate any other condition here, and any record that comes without an
 * answer.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "format/options.h"
#include "stream/filter.h"

static bool
applies(const Stream *stream)
{
	return stream->filter != NULL;
}

Expression *
filter_compile_for_consumer(const Stream *stream, const FormatSettings *format)
{
	Expression *condition;

	Assert(!format->documents);
	if (!stream->filter || !stream->event_time ||
		expression_objects(stream, DEPENDENCY_FILTER) != NIL)
		return NULL;
	condition = expression_compile(stream, DEPENDENCY_FILTER, format);
	if (!expression_can_borrow(condition) ||
		!expression_parses_value(expression_compile(stream, DEPENDENCY_EVENT_TIME, format)))
		return NULL;
	ereport(DEBUG1, errmsg_internal("\"filter\" shares the parse of \"event_time\""));
	return condition;
}

static void *
prepare(const void *argument)
{
	const StageSetup *setup = argument;
	Expression *condition =
		filter_compile_for_consumer(setup->stream, options_unshared(setup->format));

	return condition ? condition
					 : expression_compile(setup->stream, DEPENDENCY_FILTER, setup->format);
}

static bool
admits(void *condition, const Record *record)
{
	if (record->filter_answer != FILTER_NOT_ASKED)
		return record->filter_answer == FILTER_ADMITS;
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
