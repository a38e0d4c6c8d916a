/*
 * stage.c
 *		The `target` stage: a batch's records into a table, or into the tables of a schema.
 *
 * writer.c applies records to one table.  For a routed target, routed.c has a writer for each
 * table, and shares the records out among them.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "table/check.h"
#include "table/replica.h"
#include "table/routed.h"
#include "table/stage.h"
#include "table/writer.h"

typedef struct TableStage
{
	TargetSetup setup;

	/* One of these is NULL. */
	TableWriter *single;
	RoutedWriter *routed;
} TableStage;

/* A window's target gets its results, not its records. */
static bool
applies(const Stream *stream)
{
	return stream->target && !stream->query;
}

/* The tables of a routed target are locked as records name them. */
static void
lock(const Stream *stream)
{
	if (!stream_is_routed(stream))
		(void) stream_find_table(stream->target, RowExclusiveLock, false);
}

static void *
prepare(const void *argument)
{
	const StageSetup *given = argument;
	const Stream *stream = given->stream;
	TableStage *stage = palloc0(sizeof(TableStage));
	const FormatOptions *format = options_parse(given->format);

	stage->setup =
		(TargetSetup){stream, given->format, format, table_options_parse(stream, format)};
	if (stream_is_routed(stream))
		stage->routed = table_routed_create(&stage->setup);
	else
		stage->single = table_writer_create(
			&stage->setup, stream_find_table(stream->target, AccessShareLock, false));
	return stage;
}

static void
check(void *state)
{
	TableStage *stage = state;

	if (stage->routed)
		table_check_routed(&stage->setup);
	else
		table_check_target(&stage->setup, table_writer_target(stage->single));
}

static void
run_single(TableWriter *writer, StageBatch *batch)
{
	ReplicaRole role = {0};

	batch->progress->preparing = true;
	table_replica_set(&role, table_writer_target(writer)->options->replica);
	table_writer_begin(writer, batch->progress);
	batch->progress->preparing = false;

	for (int i = 0; i < batch->count; i++)
		batch->verdicts[i] = table_writer_apply(writer, batch->records[i]);
	table_writer_end(writer);
	table_replica_set(&role, false);
}

static void
run(void *state, StageBatch *batch)
{
	TableStage *stage = state;

	/* The processor may have written to the table, and those rows must be seen. */
	PushCopiedSnapshot(GetTransactionSnapshot());
	UpdateActiveSnapshotCommandId();
	if (stage->routed)
		table_routed_run(stage->routed, batch);
	else
		run_single(stage->single, batch);
	PopActiveSnapshot();
}

static void
decode(void *state, const Record *record)
{
	TableStage *stage = state;

	if (stage->routed)
		table_routed_decode(stage->routed, record);
	else
		table_writer_decode(stage->single, record);
}

const Stage table_stage = {.applies = applies,
						   .lock = lock,
						   .prepare = prepare,
						   .check = check,
						   .run = run,
						   .decode = decode};
