/*
 * calls.c
 *		The functions behind the view NAME_open: the open windows, and the rows of one.
 *
 * An ordinary role cannot name these functions, so they check no rights.  It calls them through a
 * window's view, which view.c describes.  They read with the calling query's snapshot.
 *
 * pg_read_all_data can name them, with any arguments and columns, so they must trust neither.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/supportnodes.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "time/watermark_call.h"
#include "window/close.h"
#include "window/collect.h"
#include "window/statement.h"

/* The rows of a window go to a temporary file beyond this size, or beyond a larger work_mem. */
#define ROWS_KILOBYTES (32 * 1024)

KS_FUNCTION(ks_open_windows);
KS_FUNCTION(ks_window_rows);
KS_FUNCTION(ks_unpack_rows);
KS_FUNCTION(ks_window_rows_support);

static _Noreturn void
refuse_call(FunctionCallInfo fcinfo)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("%s() is only for a window's view", get_func_name(fcinfo->flinfo->fn_oid)),
			errhint("Select from the view NAME" VIEW_SUFFIX " instead."));
}

/* Starts the call's result, whose columns the query has listed. */
static ReturnSetInfo *
begin_result(FunctionCallInfo fcinfo, int kilobytes)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	MemoryContext caller;

	if (!result || !IsA(result, ReturnSetInfo) || !(result->allowedModes & SFRM_Materialize) ||
		!result->expectedDesc)
		refuse_call(fcinfo);
	caller = MemoryContextSwitchTo(result->econtext->ecxt_per_query_memory);
	result->returnMode = SFRM_Materialize;
	result->setResult =
		tuplestore_begin_heap(result->allowedModes & SFRM_Materialize_Random, false, kilobytes);
	MemoryContextSwitchTo(caller);
	return result;
}

static bool
are_window_columns(TupleDesc columns)
{
	return columns->natts == 4 && TupleDescAttr(columns, 0)->atttypid == TIMESTAMPTZOID &&
		   TupleDescAttr(columns, 1)->atttypid == TIMESTAMPTZOID &&
		   TupleDescAttr(columns, 2)->atttypid == BYTEAOID &&
		   TupleDescAttr(columns, 3)->atttypid == INT4OID;
}

static void
put_window(ReturnSetInfo *result, int32 partition, const Window *window)
{
	Datum values[] = {TimestampTzGetDatum(window->start), TimestampTzGetDatum(window->end),
					  PointerGetDatum(window->key), Int32GetDatum(partition)};
	bool nulls[lengthof(values)] = {false};

	tuplestore_putvalues(result->setResult, result->expectedDesc, values, nulls);
}

static void
put_fixed_windows(ReturnSetInfo *result, Store *store, const Stream *stream, int32 partition,
				  TimestampTz closed)
{
	Window window = {.end = closed};

	while (find_fixed_window(store, stream, window.end, DT_NOEND, &window))
		put_window(result, partition, &window);
}

static void
put_sessions(ReturnSetInfo *result, Store *store, const Stream *stream, int32 partition,
			 TimestampTz closed)
{
	ChunkScan *scan = store_scan_by_time(store, closed, DT_NOEND);
	const Chunk *chunk;

	while ((chunk = store_next(scan, ForwardScanDirection)))
	{
		Window session;

		if (!find_ends_session(store, stream, chunk))
			continue;
		session = find_session(store, stream, chunk, false);
		put_window(result, partition, &session);
		pfree(unconstify(bytea *, session.key));
	}
}

Datum
ks_open_windows(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = begin_result(fcinfo, work_mem);
	const Stream *stream = stream_by_id(PG_GETARG_INT32(0));
	ListCell *cell;

	if (!are_window_columns(result->expectedDesc))
		refuse_call(fcinfo);
	if (!stream || !stream->query)
		return 0;
	foreach (cell, store_partitions(stream->id, GetActiveSnapshot()))
	{
		int32 partition = lfirst_int(cell);
		TimestampTz closed = watermark_call_reached_in(stream->id, partition, GetActiveSnapshot());
		Store *store = store_open(stream->id, partition, GetActiveSnapshot(), AccessShareLock);

		if (stream->gap > 0)
			put_sessions(result, store, stream, partition, closed);
		else
			put_fixed_windows(result, store, stream, partition, closed);
		store_close(store);
	}
	return 0;
}

/* A call keeps its unpacker for the next window. */
static Unpacker *
unpacker_of(FunctionCallInfo fcinfo, const ReturnSetInfo *result)
{
	if (!fcinfo->flinfo->fn_extra)
	{
		MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);

		fcinfo->flinfo->fn_extra = pack_create_unpacker(result->expectedDesc);
		MemoryContextSwitchTo(caller);
	}
	return fcinfo->flinfo->fn_extra;
}

Datum
ks_window_rows(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = begin_result(fcinfo, Max(work_mem, ROWS_KILOBYTES));
	Window window = {PG_GETARG_TIMESTAMPTZ(1), PG_GETARG_TIMESTAMPTZ(2), PG_GETARG_BYTEA_PP(3)};
	Store *store =
		store_open(PG_GETARG_INT32(0), PG_GETARG_INT32(4), GetActiveSnapshot(), AccessShareLock);

	find_rows(store, &window, unpacker_of(fcinfo, result), result->setResult);
	store_close(store);
	return 0;
}

Datum
ks_unpack_rows(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = begin_result(fcinfo, Max(work_mem, ROWS_KILOBYTES));
	const bytea *pack = collect_find_pack(PG_GETARG_BYTEA_PP(0));

	if (!pack)
		refuse_call(fcinfo);
	pack_unpack(unpacker_of(fcinfo, result), pack, result->setResult);
	return 0;
}

Datum
ks_window_rows_support(PG_FUNCTION_ARGS)
{
	Node *request = (Node *) PG_GETARG_POINTER(0);

	if (!IsA(request, SupportRequestRows))
		PG_RETURN_POINTER(NULL);
	((SupportRequestRows *) request)->rows = statement_expected_rows();
	PG_RETURN_POINTER(request);
}
