/*
 * definition.c
 *		Checks that a stream's definition can run, before it is stored.
 *
 * We first refuse settings that contradict each other, such as "mode" without "target".  Then we
 * prepare the stream's pipeline as its owner, as a worker would.  So a missing column or right is
 * an error of the call that defines the stream, and not of its first record.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "api/definition.h"
#include "api/dependencies.h"
#include "common/arguments.h"
#include "common/compat.h"
#include "kafka/topics.h"
#include "stream/access.h"
#include "stream/table_name.h"
#include "window/define.h"
#include "worker/pipeline.h"

static void
check_owner(Oid owner)
{
	HeapTuple tuple = SearchSysCacheCopy1(AUTHOID, ObjectIdGetDatum(owner));
	const char *name;

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("the stream's owner was dropped"),
				errhint("Give it another with alter_stream(..., owner => ...)."));
	name = quote_identifier(NameStr(((Form_pg_authid) GETSTRUCT(tuple))->rolname));

	/* Whoever chooses a stream's code can do anything that its owner can. */
	if (!compat_can_set_role(GetUserId(), owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be able to SET ROLE %s to define a stream that it owns", name));
	if (COMPAT_OWNER_NEEDS_LOGIN && !((Form_pg_authid) GETSTRUCT(tuple))->rolcanlogin)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION),
			errmsg("role %s cannot own a stream, because it cannot log in", name),
			errdetail("Before PostgreSQL 17, workers connect as the owner only if it has LOGIN."),
			errhint("Run ALTER ROLE %s LOGIN. It needs no password.", name));
}

static void
check_request(const Call *call, const Stream *stream)
{
	arguments_refuse_if(
		!stream->request && (stream->request_server || call_argument(call, "in_flight") ||
							 call_argument(call, "request_timeout")),
		"\"request_server\", \"in_flight\" and \"request_timeout\" need \"request\"",
		"Name the function that returns each http_request. To stop making calls, use reset => "
		"'{request, request_server}' in alter_stream().");
	arguments_refuse_if(stream->request && !stream->request_server,
						"\"request\" needs \"request_server\"",
						"Name a server of the foreign-data wrapper kafkastream_http.");
	arguments_refuse_if(stream->request && stream->query, "a window cannot make HTTP calls",
						"Make the calls in a stream of their own, and pass its results on with "
						"kafkastream.produce().");
}

static void
check_target(const Stream *stream)
{
	arguments_refuse_if(stream->mode && !stream->target, "\"mode\" needs a \"target\"",
						"Name the table, or leave \"mode\" out.");
	arguments_refuse_if(
		stream->target_options && !stream->target, "\"target_options\" needs a \"target\"",
		"Name the table, or leave \"target_options\" out. In alter_stream(), add reset => "
		"'{target_options}'.");
	arguments_refuse_if(
		stream->route_by && !stream_is_routed(stream),
		"\"route_by\" needs a \"target\" that is a schema",
		"Give one such as 'mirror.*', or leave \"route_by\" out. In alter_stream(), add "
		"reset => '{route_by}'.");
}

static void
check_time(const Call *call, const Stream *stream)
{
	static const char *const dependent[] = {"max_delay", "idle_after", "on_late"};

	for (size_t i = 0; i < lengthof(dependent); i++)
		arguments_refuse_if(call_argument(call, dependent[i]) && !stream->event_time,
							psprintf("\"%s\" needs \"event_time\"", dependent[i]),
							"Give the expression for a record's time, such as value->>'at' or "
							"kafka_timestamp.");
	arguments_refuse_if(
		stream->on_timer && stream->ordering != ORDERING_KEY,
		"\"on_timer\" needs ordering => 'key'",
		"A timer belongs to a key. For a key that stands for the partition, use order_by => "
		"'ARRAY[topic, partition::text]'.");
}

Stream *
definition_check(const Call *call, const Stream *before, StreamRow *row)
{
	const Stream *stream = stream_from_row(row);
	SavedSession session;

	check_owner(stream->owner);
	(void) topics_parse(stream->topic);

	arguments_refuse_if(!stream->processor && !stream->target && !stream->forward_to &&
							!stream->query && !stream->request,
						"the stream has nothing to do with its records",
						"Give it a \"processor\", a \"target\" or \"forward_to\".");
	arguments_refuse_if(stream->forward_server && !stream->forward_to,
						"\"forward_server\" needs \"forward_to\"",
						"Name the topic, or leave \"forward_server\" out.");
	if (stream->forward_to)
	{
		topics_check_output(stream_forward_server(stream), stream->forward_to);
		arguments_refuse_if(
			topics_match(stream->topic, stream->forward_to) &&
				(!stream->forward_server || strcmp(stream->forward_server, stream->server) == 0),
			"the stream would read its own output",
			"Forward to a topic that \"topic\" does not cover.");
	}
	check_target(stream);
	check_request(call, stream);
	check_time(call, stream);
	arguments_refuse_if(stream->order_by && stream->ordering != ORDERING_KEY,
						"\"order_by\" needs ordering => 'key'",
						"Leave \"order_by\" out, or in alter_stream() add reset => '{order_by}'.");
	arguments_refuse_if(stream->on_error == ON_ERROR_HOLD_KEY && stream->ordering == ORDERING_NONE,
						"on_error => 'hold_key' has no key to hold under ordering => 'none'",
						"Use on_error => 'dead_letter', or another \"ordering\".");

	window_define(before, row,
				  call_argument(call, "query") || call_argument(call, "pre_aggregate") ||
					  call_argument(call, "row_type"));

	session = access_become_owner(stream);
	for (Dependency kind = DEPENDENCY_FIRST_EXPRESSION; kind < DEPENDENCY_KINDS; kind++)
	{
		if (call_argument(call, accepted_setting(kind)))
			dependencies_accept_expression(row, kind);
	}
	pipeline_check(stream_from_row(row));
	dependencies_store(row);
	access_restore_session(&session);
	return stream_from_row(row);
}
