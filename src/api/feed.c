/*
 * feed.c
 *		feed(): runs one record through a stream, in the caller's transaction and with no broker.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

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

/* Of the form that takes a value. */
#define ARGUMENT_RESPONSE 4
#define ARGUMENT_TOPIC 5
#define ARGUMENT_TIMESTAMP 6
#define ARGUMENT_PARTITION 7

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

/* The topic that the caller names, or else the stream's first. */
static const char *
read_topic(FunctionCallInfo fcinfo, const Stream *stream)
{
	const char *topic;

	if (!arguments_is_given(fcinfo, ARGUMENT_TOPIC))
		return topics_is_pattern(stream->topic) ? stream->topic
												: linitial(topics_parse(stream->topic));

	topic = arguments_text(fcinfo, ARGUMENT_TOPIC, "topic");
	if (!topics_match(stream->topic, topic))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("stream \"%s\" does not read topic \"%s\"", stream->name, topic),
				errdetail("Its \"topic\" setting is \"%s\".", stream->topic));
	return topic;
}

static const Answer *
read_response(FunctionCallInfo fcinfo, int index, const Stream *stream)
{
	if (!arguments_is_given(fcinfo, index))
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
	Record record = arguments_record(fcinfo, 1);

	record.topic = cstring_to_text(read_topic(fcinfo, stream));
	if (arguments_is_given(fcinfo, ARGUMENT_TIMESTAMP))
		record.timestamp = PG_GETARG_TIMESTAMPTZ(ARGUMENT_TIMESTAMP);
	if (TIMESTAMP_NOT_FINITE(record.timestamp))
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("\"kafka_timestamp\" must be finite"));
	if (arguments_is_given(fcinfo, ARGUMENT_PARTITION))
		record.partition = PG_GETARG_INT32(ARGUMENT_PARTITION);
	if (record.partition < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"kafka_partition\" must be zero or more"));
	record.answer = read_response(fcinfo, ARGUMENT_RESPONSE, stream);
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
