/*
 * watermark_call.c
 *		The calls that follow the watermark: how far they have got, and the user's on_watermark.
 *
 * When the committed watermark moves, the stages that have an `advance` get one call for the time
 * that has become complete.  The call's transaction also stores where that time ends, and the next
 * call starts there.  Say that calls have reached 10:00, and the watermark is now 10:05.  If the
 * call for 10:00 to 10:05 commits, so does the mark 10:05.  If it fails, neither does, and the next
 * call starts at 10:00 again.  So the calls cover all time exactly once.  In a group, each
 * partition has its own calls and its own mark.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "common/internal.h"
#include "stream/changes.h"
#include "time/callback.h"
#include "time/watermark_call.h"

TimestampTz
watermark_call_reached(int32 stream, int32 partition)
{
	static Statement query = {"SELECT to_time FROM kafkastream_internal.watermark_call "
							  "WHERE stream_id = $1 AND partition = $2",
							  {INT4OID, INT4OID}};
	Rows rows = internal_run(&query, ARG_INT(stream), ARG_INT(partition));

	return rows.count > 0 ? DatumGetTimestampTz(internal_value(&rows, 0, 0)) : DT_NOBEGIN;
}

TimestampTz
watermark_call_reached_in(int32 stream, int32 partition, Snapshot snapshot)
{
	Oid schema = internal_schema();
	Relation table = table_open(get_relname_relid("watermark_call", schema), AccessShareLock);
	TimestampTz reached = DT_NOBEGIN;
	ScanKeyData keys[2];
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(stream));
	ScanKeyInit(&keys[1], 2, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(partition));
	scan = systable_beginscan(table, get_relname_relid("watermark_call_pkey", schema), true,
							  snapshot, 2, keys);
	if ((tuple = systable_getnext(scan)))
		reached = DatumGetTimestampTz(heap_getattr(tuple, 3, RelationGetDescr(table), &isnull));
	systable_endscan(scan);
	table_close(table, NoLock);
	return reached;
}

void
watermark_call_store(int32 stream, int32 partition, TimestampTz to)
{
	static Statement query = {"INSERT INTO kafkastream_internal.watermark_call VALUES ($1, $2, $3) "
							  "ON CONFLICT (stream_id, partition) DO UPDATE SET to_time = $3",
							  {INT4OID, INT4OID, TIMESTAMPTZOID}};

	(void) internal_run(&query, ARG_INT(stream), ARG_INT(partition), ARG(TimestampTzGetDatum(to)));
	if (changes_sink_of(stream))
		changes_sink->calls_reached(to);
}

void
watermark_call_reset(int32 stream)
{
	static Statement query = {
		"DELETE FROM kafkastream_internal.watermark_call WHERE stream_id = $1", {INT4OID}};

	(void) internal_run(&query, ARG_INT(stream));
}

static bool
applies(const Stream *stream)
{
	return stream->on_watermark != NULL;
}

static void *
prepare(const void *setup)
{
	return callback_find(((const StageSetup *) setup)->stream, DEPENDENCY_ON_WATERMARK);
}

static void
name_call(void *argument)
{
	const Advance *advance = argument;

	errcontext("on_watermark from %s to %s", pstrdup(timestamptz_to_str(advance->from)),
			   pstrdup(timestamptz_to_str(advance->to)));
}

static void
call(void *callback, Advance *advance)
{
	ErrorContextCallback context = {error_context_stack, name_call, advance};

	error_context_stack = &context;
	callback_begin(callback);
	callback_call(callback,
				  (Datum[]){TimestampTzGetDatum(advance->from), TimestampTzGetDatum(advance->to),
							Int32GetDatum(advance->partition)});
	error_context_stack = context.previous;
}

const Stage watermark_call_stage = {.applies = applies, .prepare = prepare, .advance = call};
