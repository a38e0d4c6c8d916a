/*
 * feed.c
 *		feed(): runs one record through a stream, in the caller's transaction and with no broker.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/builtins.h"

#include "api/lock.h"
#include "common/arguments.h"
#include "group/sink.h"
#include "http/answer.h"
#include "kafka/topics.h"
#include "runtime/fence.h"
#include "stream/access.h"
#include "stream/expression.h"
#include "worker/pipeline.h"

KS_FUNCTION(ks_feed);
KS_FUNCTION(ks_feed_record);

/* No worker may use a key's timers meanwhile, and only a new consumer would find ours. */
static Stream *
open_stream(FunctionCallInfo fcinfo)
{
	Stream *stream = access_stream(arguments_text(fcinfo, 0, "name"));

	if (!stream->on_timer)
		return stream;
	stream = lock_stream(fcinfo);
	fence_now(stream->id, stream->owner);
	return stream;
}

static Datum
feed(const Stream *stream, const Record *record)
{
	SavedSession session = access_become_owner(stream);
	Progress progress = {0};
	PipelineResult result;

	check_stack_depth();
	if (stream->dedup_by || stream->forward_to)
		PreventCommandIfReadOnly("feed()");

	/* The ordering key is not needed here, but an error in order_by should show in a test. */
	if (stream->order_by)
		(void) expression_hash(
			expression_compile(stream, DEPENDENCY_ORDER_BY, stream_format(stream)), record);
	sink_begin(stream, Max(record->partition, 0), SINK_TRIAL);
	result = pipeline_run(pipeline_create(stream), &record, 1, &progress);
	sink_end(stream, NULL);
	access_restore_session(&session);
	return CStringGetTextDatum(pipeline_verdict_name(&result));
}

/* The calls of version 0.1.0 have no such argument. */
static const Answer *
read_response(FunctionCallInfo fcinfo, int index, const Stream *stream)
{
	if (PG_NARGS() <= index || PG_ARGISNULL(index))
		return NULL;
	if (!stream->request)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("stream \"%s\" makes no calls, and so takes no \"response\"", stream->name),
				errhint("Leave \"response\" out, or give the stream a \"request\"."));
	return answer_from_datum(PG_GETARG_DATUM(index));
}

Datum
ks_feed(PG_FUNCTION_ARGS)
{
	Stream *stream = open_stream(fcinfo);
	List *topics = topics_parse(stream->topic);
	Record record = arguments_record(fcinfo, 1);

	record.topic = cstring_to_text(topics != NIL ? linitial(topics) : stream->topic);
	record.answer = read_response(fcinfo, 4, stream);
	return feed(stream, &record);
}

Datum
ks_feed_record(PG_FUNCTION_ARGS)
{
	Stream *stream = open_stream(fcinfo);
	Datum values[RECORD_FIELDS];
	bool nulls[RECORD_FIELDS];
	Record record;

	if (PG_ARGISNULL(1))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("\"record\" must not be null"),
				errhint("For a tombstone, pass a null text or bytea as the value."));
	for (int field = 0; field < RECORD_FIELDS; field++)
		values[field] = GetAttributeByNum(PG_GETARG_HEAPTUPLEHEADER(1), (AttrNumber) (field + 1),
										  &nulls[field]);
	record_from_fields(&record, values, nulls);
	record.answer = read_response(fcinfo, 2, stream);
	return feed(stream, &record);
}
