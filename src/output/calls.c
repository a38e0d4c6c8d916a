/*
 * calls.c
 *		produce(), resume_publisher(), and the functions behind the outbox view.
 *
 * These calls only change the outbox tables, in the caller's transaction.  The publisher acts on
 * the change after the commit; see publisher.c.
 */
#include "postgres.h"

#include "catalog/pg_foreign_server.h"
#include "foreign/foreign.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/server.h"
#include "kafka/topics.h"
#include "output/destination.h"
#include "output/outbox.h"
#include "output/packed.h"
#include "output/publisher_state.h"
#include "runtime/user_code.h"
#include "stream/access.h"
#include "stream/changes.h"

KS_FUNCTION(ks_produce);
KS_FUNCTION(ks_resume_publisher);
KS_FUNCTION(ks_unpack_outbox);
KS_FUNCTION(ks_unwritten_outbox);

/* produce() had no such parameters in version 0.1.0, and that form can still be called. */
#define ARGUMENT_TIMESTAMP 5
#define ARGUMENT_PARTITION 6

/* Kafka counts milliseconds from 1970.  It has no negative times, and to librdkafka 0 means now. */
static TimestampTz
timestamp_argument(FunctionCallInfo fcinfo)
{
	TimestampTz timestamp = PG_GETARG_TIMESTAMPTZ(ARGUMENT_TIMESTAMP);

	if (TIMESTAMP_NOT_FINITE(timestamp) || timestamp < record_time_from_kafka(1))
		ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
				errmsg("\"kafka_timestamp\" is out of range"),
				errhint("Give a finite time after 1970-01-01 00:00 UTC, or NULL for the present."));
	return timestamp;
}

static int32
partition_argument(FunctionCallInfo fcinfo, const char *server, const char *topic)
{
	int32 partition = PG_GETARG_INT32(ARGUMENT_PARTITION);

	if (partition < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"kafka_partition\" must be zero or more"),
				errhint("Give NULL to have the partition chosen from the key."));

	/* In a group, a record that Kafka refuses would wait for the operator. */
	if (changes_sink && changes_sink->output)
		destination_check_partition(server, topic, partition);
	return partition;
}

Datum
ks_produce(PG_FUNCTION_ARGS)
{
	char *server = arguments_text(fcinfo, 0, "server");
	char *topic = arguments_text(fcinfo, 1, "topic");
	Record record = arguments_record(fcinfo, 2);
	const Record *pointer = &record;
	int32 partition = PACKED_BY_KEY;

	PreventCommandIfReadOnly("produce()");
	PreventCommandIfParallelMode("produce()");
	topics_check_output(server, topic);
	if (arguments_is_given(fcinfo, ARGUMENT_TIMESTAMP))
		record.timestamp = timestamp_argument(fcinfo);
	if (arguments_is_given(fcinfo, ARGUMENT_PARTITION))
		partition = partition_argument(fcinfo, server, topic);
	outbox_append(server, topic, partition, &pointer, 1);
	PG_RETURN_VOID();
}

/* The role of its user mapping operates a publisher.  Without one, the server's owner does. */
static bool
operates_publisher(const PublisherState *stored)
{
	const ForeignServer *server = GetForeignServerByName(stored->server, true);

	if (OidIsValid(stored->mapping))
		return access_operates(stored->mapping);
	return server ? access_operates(server->owner) : superuser();
}

Datum
ks_resume_publisher(PG_FUNCTION_ARGS)
{
	char *server = arguments_text(fcinfo, 0, "server");
	char *pending = arguments_text(fcinfo, 1, "pending");
	bool any_stopped = false;
	bool any_resumed = false;
	ListCell *cell;

	user_code_refuse_control_call();
	PreventCommandIfReadOnly("resume_publisher()");
	if (strcmp(pending, "send") != 0 && strcmp(pending, "discard") != 0)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value for \"pending\": \"%s\"", pending),
			errhint("Choose 'send', which may repeat records, or 'discard', which may lose them."));

	foreach (cell, publisher_state_list(server))
	{
		const PublisherState *stored = publisher_state_load(lfirst_int(cell));

		any_stopped |= publisher_state_is_stopped(stored);

		/* A new identity keeps the publisher from fencing that of the original database. */
		if (!publisher_state_is_stopped(stored) || !operates_publisher(stored) ||
			!publisher_state_start_afresh(stored->publisher))
			continue;
		if (strcmp(pending, "discard") == 0)
			outbox_discard(stored->publisher);
		outbox_wake_publisher(stored->publisher, 0);
		any_resumed = true;
	}

	if (any_stopped && !any_resumed)
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied to resume the publisher of server \"%s\"", server),
			errhint("Run this as the role of its user mapping or, if it has none, as the server's "
					"owner."));
	if (!any_stopped)
	{
		(void) server_mapping(server, GetUserId());
		ereport(NOTICE, errmsg("server \"%s\" has no publisher that is stopped, skipping", server));
	}
	PG_RETURN_VOID();
}

/* For the outbox view: the records that one row of the outbox holds. */
Datum
ks_unpack_outbox(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	const RecordTypes *types = record_types();
	const bytea *records = PG_GETARG_BYTEA_PP(0);
	RecordBytes bytes;
	int32 partition;
	uint32 cursor = 0;

	InitMaterializedSRF(fcinfo, 0);
	while (packed_next(records, &cursor, &bytes, &partition))
	{
		Record record = record_from_bytes(&bytes);
		Datum values[RECORD_FIELDS + 1];
		bool nulls[RECORD_FIELDS + 1];

		/* The partition comes last, so that a database that awaits its update can leave it out. */
		values[RECORD_FIELDS] = Int32GetDatum(partition);
		nulls[RECORD_FIELDS] = partition == PACKED_BY_KEY;
		for (int field = RECORD_TIMESTAMP; field < RECORD_FIELDS; field++)
			values[field] = record_field(types, &record, field, &nulls[field]);
		tuplestore_putvalues(result->setResult, result->setDesc, values + RECORD_TIMESTAMP,
							 nulls + RECORD_TIMESTAMP);
	}
	return 0;
}

/* For the outbox view: the row that this worker is still filling, if any. */
Datum
ks_unwritten_outbox(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	HeapTuple row;

	InitMaterializedSRF(fcinfo, 0);
	if ((row = outbox_unwritten_row(result->setDesc)))
		tuplestore_puttuple(result->setResult, row);
	return 0;
}
