/*
 * watermark.c
 *		A stream's stored watermark: the event time before which all on-time records are committed.
 *
 * The consumer works the watermark out, and stores it in the transaction that stores the positions.
 * By then the records behind it have committed.  So any snapshot that sees a watermark also sees
 * the effects of the on-time records before it.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/internal.h"
#include "stream/stream.h"
#include "time/watermark.h"

#define ATTRIBUTE_STREAM_ID 1
#define ATTRIBUTE_WATERMARK 2

KS_FUNCTION(ks_watermark);

/* This is no query, because internal_run() always takes a fresh snapshot. */
static TimestampTz
read_in_snapshot(int32 stream, Snapshot wanted)
{
	Snapshot snapshot = RegisterSnapshot(wanted);
	Oid schema = internal_schema();
	Relation table = table_open(get_relname_relid("watermark", schema), AccessShareLock);
	TimestampTz watermark = DT_NOBEGIN;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	ScanKeyInit(&key, ATTRIBUTE_STREAM_ID, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(stream));
	scan = systable_beginscan(table, get_relname_relid("watermark_pkey", schema), true, snapshot, 1,
							  &key);
	if ((tuple = systable_getnext(scan)))
		watermark = DatumGetTimestampTz(
			heap_getattr(tuple, ATTRIBUTE_WATERMARK, RelationGetDescr(table), &isnull));
	systable_endscan(scan);
	table_close(table, NoLock);
	UnregisterSnapshot(snapshot);
	return watermark;
}

TimestampTz
watermark_read(int32 stream)
{
	return read_in_snapshot(stream, GetLatestSnapshot());
}

void
watermark_raise(int32 stream, TimestampTz time, const char *held_by)
{
	static Statement query = {"INSERT INTO kafkastream_internal.watermark AS w VALUES ($1, $2, $3) "
							  "ON CONFLICT (stream_id) DO UPDATE "
							  "SET watermark = greatest(w.watermark, $2), held_by = $3",
							  {INT4OID, TIMESTAMPTZOID, TEXTOID}};

	(void) internal_run(&query, ARG_INT(stream), ARG(TimestampTzGetDatum(time)), ARG_TEXT(held_by));
}

void
watermark_reset(int32 stream)
{
	static Statement query = {"DELETE FROM kafkastream_internal.watermark WHERE stream_id = $1",
							  {INT4OID}};

	(void) internal_run(&query, ARG_INT(stream));
}

/* Any role may ask, since whoever reads a stream's results needs to know how far they are final. */
Datum
ks_watermark(PG_FUNCTION_ARGS)
{
	const char *name = arguments_text(fcinfo, 0, "name");
	const StreamRow *row = stream_row_by_name(name, false);
	const Stream *stream;

	if (!row)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("stream \"%s\" does not exist", name),
				errhint("See kafkastream.streams for the names."));
	stream = stream_from_row(row);
	if (!stream->event_time)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("stream \"%s\" has no watermark", name),
				errhint("Give it an \"event_time\" with alter_stream()."));
	PG_RETURN_TIMESTAMPTZ(read_in_snapshot(stream->id, GetActiveSnapshot()));
}
