/*
 * stage.c
 *		The stage for event time: requires a time of each record, and drops those that are late.
 *
 * A cutoff depends on the partition's earlier records, which only the consumer sees in order.  So a
 * record from Kafka normally comes with its time and its cutoff; see consumer/cutoffs.c.  This
 * stage fills in what is missing:
 *
 *		- The consumer passes on a record whose time it cannot read, because the filter may yet drop
 *		  it.  We read the time again here, which raises the error that makes the record a bad one.
 *		- A record from feed() or from a dead letter has no place in a partition.  Its cutoff is the
 *		  stream's watermark.
 *
 * Whoever runs the pipeline counts the late records, and writes their dead letters.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "format/options.h"
#include "stream/changes.h"
#include "time/event_time.h"
#include "time/lateness.h"
#include "time/stage.h"
#include "time/watermark.h"

typedef struct TimeStage
{
	const Stream *stream;
	EventTime *reader;
} TimeStage;

static bool
applies(const Stream *stream)
{
	return stream->event_time != NULL;
}

static void *
prepare(const void *argument)
{
	const StageSetup *setup = argument;
	TimeStage *stage = palloc0(sizeof(TimeStage));

	stage->stream = setup->stream;
	stage->reader = event_time_compile(setup->stream, options_unshared(setup->format));

	/* For admits(), which is called only in this transaction. */
	event_time_begin(stage->reader);
	return stage;
}

static void
read_time(const TimeStage *stage, Record *record)
{
	if (!event_time_read(stage->reader, record, &record->event_time))
		ereport(ERROR, errcode(ERRCODE_KS_BAD_RECORD), errmsg("the record has no event time"),
				errdetail("The expression %s gives NULL or an infinite time.",
						  stage->stream->event_time),
				errhint("Correct \"event_time\", or give the stream a \"filter\" that drops such "
						"records."));
	record->has_event_time = true;
}

static bool
admits(void *state, const Record *record)
{
	const TimeStage *stage = state;

	if (!record->has_event_time)
		read_time(stage, unconstify(Record *, record));
	return !lateness_drops(stage->stream, record);
}

static void
read_missing_times(const TimeStage *stage, const StageBatch *batch)
{
	bool has_begun = false;

	for (int i = 0; i < batch->count; i++)
	{
		if (batch->records[i]->has_event_time)
			continue;
		if (!has_begun)
		{
			batch->progress->preparing = true;
			event_time_begin(stage->reader);
			batch->progress->preparing = false;
			has_begun = true;
		}
		CHECK_FOR_INTERRUPTS();
		batch->progress->culprit = batch->records[i];
		read_time(stage, unconstify(Record *, batch->records[i]));
	}
}

static void
run(void *state, StageBatch *batch)
{
	const TimeStage *stage = state;

	/* The records of one batch all come from the consumer, or none does. */
	bool in_worker = batch->records[0]->has_cutoff;
	int32 stream = stage->stream->id;
	TimestampTz watermark =
		in_worker ? DT_NOBEGIN : watermark_read(stream, changes_partition(stream));

	read_missing_times(stage, batch);
	for (int i = 0; i < batch->count; i++)
	{
		Record *record = unconstify(Record *, batch->records[i]);

		if (!in_worker)
			record->late_before = watermark;
		if (lateness_drops(stage->stream, record))
			batch->verdicts[i] = VERDICT_LATE;
		record->is_judged = true;
	}
}

const Stage time_stage = {
	.applies = applies, .prepare = prepare, .run = run, .foresee = run, .admits = admits};
