/*
 * stage.c
 *		The stage of a stream that create_window() has made.
 *
 * It takes the place of the target and of forward_to, which get the window's results instead of its
 * records.  A record goes this way:
 *
 *	fill.c		makes a row of row_type from the record
 *	collect.c	sorts a batch's rows by their windows, and runs pre_aggregate
 *	store.c		keeps the rows, in the form of pack.c
 *	find.c		tells which windows the stored rows make up
 *	close.c		runs the query for the windows that the watermark has passed, and writes the results
 *
 * Batches and closings run side by side without a lock.  A batch adds a record only to windows that
 * end after the record's cutoff, and the watermark cannot pass that cutoff until the batch commits.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "common/server.h"
#include "window/close.h"
#include "window/collect.h"
#include "window/fill.h"
#include "window/stage.h"

typedef struct WindowStage
{
	const Stream *stream;
	Oid view;
	WindowView queries;
	Collector *collector;
} WindowStage;

static bool
applies(const Stream *stream)
{
	return stream->query != NULL;
}

static void
lock(const Stream *stream)
{
	(void) fill_lock_row_type(stream);
}

static void *
prepare(const void *argument)
{
	const StageSetup *setup = argument;
	WindowStage *stage = palloc(sizeof(WindowStage));

	stage->stream = setup->stream;
	stage->view = view_require(setup->stream);
	stage->queries = view_read(stage->view);
	stage->collector = collect_create(setup, &stage->queries);
	return stage;
}

static void
check(void *state)
{
	const WindowStage *stage = state;
	const Stream *stream = stage->stream;

	if (stream->forward_to)
		(void) server_mapping(stream_forward_server(stream), stream->owner);
	collect_check(stage->collector);
	close_check(stream, stage->view);
}

static void
run(void *state, StageBatch *batch)
{
	WindowStage *stage = state;
	TimestampTz closed = DT_NOBEGIN;

	/* A record from feed() has no place in a partition, so it does not hold the watermark back. */
	if (!batch->records[0]->has_cutoff)
	{
		PreventCommandIfReadOnly("feed()");
		closed = close_hold_off(stage->stream, stage->view);
	}
	collect_run(stage->collector, batch, closed);
}

static void
decode(void *state, const Record *record)
{
	collect_decode(((WindowStage *) state)->collector, record);
}

static void
advance(void *state, Advance *advance)
{
	const WindowStage *stage = state;

	close_windows(stage->stream, stage->view, advance);
}

const Stage window_stage = {.applies = applies,
							.lock = lock,
							.prepare = prepare,
							.check = check,
							.run = run,
							.decode = decode,
							.advance = advance};
