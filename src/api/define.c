/*
 * define.c
 *		create_stream(), create_window() and alter_stream().
 *
 * These calls build the stream's new row, check it as the stream's owner, store it, and restart the
 * stream when the transaction commits.  create_stream() starts from a row of defaults, and
 * alter_stream() from the stored row.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "api/definition.h"
#include "api/lock.h"
#include "api/takeover.h"
#include "common/arguments.h"
#include "common/compat.h"
#include "dedup/store.h"
#include "group/define.h"
#include "runtime/capacity.h"
#include "runtime/fence.h"
#include "runtime/user_code.h"
#include "stream/dead_letter.h"
#include "stream/intent.h"
#include "stream/ledger.h"

KS_FUNCTION(ks_create_stream);
KS_FUNCTION(ks_create_window);
KS_FUNCTION(ks_alter_stream);

/* A window's batch is stored by the page, and pre_aggregate gains more from a large one. */
#define WINDOW_BATCH_SIZE 10000

static bool
differ(const char *a, const char *b)
{
	return a && b ? strcmp(a, b) != 0 : a != b;
}

/* A held key is known by its hash, which means nothing once keys are computed in another way. */
static void
check_held_keys(const Stream *before, const Stream *after)
{
	bool hashes_otherwise =
		!before->on_timer != !after->on_timer || differ(before->format, after->format) ||
		differ(before->key_format, after->key_format) || differ(before->envelope, after->envelope);
	uint64 *keys;

	if (before->ordering == after->ordering && !differ(before->order_by, after->order_by) &&
		!(after->order_by && hashes_otherwise))
		return;

	/* Otherwise a key could be put on hold between this check and our commit. */
	if (before->on_error == ON_ERROR_HOLD_KEY)
		fence_now(before->id, before->owner);
	if (dead_letter_held_keys(before->id, -1, 1, &keys) > 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot change how stream \"%s\" orders records while it has keys on hold",
					   before->name),
				errhint("Call retry_dead_letters() or discard_dead_letters() first."));
}

/* Warns if the server has no room for the stream, or none for as many workers as it asks for. */
static void
warn_about_slots(const Stream *stream)
{
	const Task *task;
	bool is_admitted;
	int capacity;
	int most;

	if (!task_registry)
		return;
	capacity = capacity_measure();
	task_lock(LW_SHARED);
	task = task_find(task_key(TASK_STREAM, stream->id));
	is_admitted = capacity_admits(task, capacity);
	most = capacity_most_workers(task, capacity);
	task_unlock();

	if (!is_admitted)
		ereport(
			WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg("stream \"%s\" cannot run until the server has a worker slot for it",
				   stream->name),
			errhint("Raise max_worker_processes, which needs a restart, or pause another stream."));
	else if (stream->workers > most)
		ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("stream \"%s\" asks for %d workers, but the server has slots for %d",
					   stream->name, stream->workers, most),
				errhint("Raise max_worker_processes, which needs a restart, and check "
						"kafkastream.max_workers."));
}

static void
set_running(const Stream *stream, bool running)
{
	if (running)
		(void) task_check_preload(ERROR);
	stream_set_intent(stream->id, running ? STREAM_RUN : STREAM_PAUSE, NULL);
}

static void
attach_dedup_store(const Stream *stream)
{
	dedup_store_attach(stream, stream->group_id != NULL);
}

/* Replaces the definition of an existing stream with `row`. */
static void
redefine(const Call *call, const Stream *before, StreamRow *row, bool warn)
{
	Stream *after = definition_check(call, before, row);

	group_define(before, after);

	/*
	 * or_replace can change where a stream is yet to start.  In a group, any partition may be.  The
	 * offsets that we have stored are also of no use for another server or topic.
	 */
	if (differ(before->start_from, after->start_from)
			? after->group_id || !ledger_has_started(after->id)
			: (differ(before->server, after->server) || differ(before->topic, after->topic)) &&
				  !ledger_has_started(after->id))
		takeover_prepare(after, after->start_from, START_OFFSETS_OF_STREAM);
	check_held_keys(before, after);
	stream_update(row);
	attach_dedup_store(after);
	fence_at_commit(after->id);
	if (warn)
		warn_about_slots(after);
}

/* Returns false if the name is taken. */
static bool
create(const Call *call, StreamRow *row)
{
	Stream *stream = definition_check(call, NULL, row);

	stream->id = stream_insert(row);
	if (stream->id == 0)
		return false;

	group_define(NULL, stream);
	takeover_prepare(stream, stream->start_from, START_OFFSETS_OF_STREAM);
	attach_dedup_store(stream);
	set_running(stream, !call_is_true(call, "paused"));
	fence_at_commit(stream->id);
	if (!call_is_true(call, "paused") || call_argument(call, "workers"))
		warn_about_slots(stream);
	return true;
}

static void
check_name(const char *name)
{
	arguments_refuse_if(name[0] == '\0' || strlen(name) >= NAMEDATALEN,
						psprintf("invalid stream name \"%s\"", name),
						psprintf("A name has 1 to %d bytes.", NAMEDATALEN - 1));
}

/* `row` has the defaults. */
static void
create_or_replace(Call call, StreamRow *row)
{
	char *name = arguments_text(call.fcinfo, 0, "name");
	StreamRow *existing;

	user_code_refuse_control_call();
	check_name(name);
	arguments_refuse_if(!call_argument(&call, "server"), "\"server\" is required",
						"Name a foreign server of the wrapper kafkastream.");
	arguments_refuse_if(
		!call_argument(&call, "topic"), "\"topic\" is required",
		"Give a name, a comma-separated list, or a regular expression that starts with ^.");

	arguments_refuse_if(call_argument(&call, "dedup_ttl") && !call_argument(&call, "dedup_by") &&
							!call_argument(&call, "group_id"),
						"\"dedup_ttl\" needs \"dedup_by\"",
						"Give the expression for a record's id, such as value->>'event_id'.");

	call_set_owner(row, GetUserId());
	stream_row_set_text(row, "search_path", call_search_path());
	call_apply_arguments(&call, row);

	existing = call_is_true(&call, "or_replace") ? lock_stream_row(name, true) : NULL;
	if (!stream_row_by_name(name, false) && create(&call, row))
		return;
	if (!call_is_true(&call, "or_replace"))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("stream \"%s\" already exists", name),
				errhint("Use alter_stream(), or add or_replace => true."));
	if (!existing)
		existing = lock_stream_row(name, false);

	/* As with CREATE OR REPLACE, the stream keeps its identity and, by default, its owner. */
	for (int column = 0; column < row->desc->natts; column++)
	{
		if (column == stream_row_column(row, "id") ||
			column == stream_row_column(row, "created_at") ||
			(column == stream_row_column(row, "owner") && !call_argument(&call, "owner")))
			row->values[column] = existing->values[column];
	}
	if (call_argument(&call, "query") && !call_argument(&call, "target"))
		stream_row_set_text(row, "target", stream_from_row(existing)->target);
	redefine(&call, stream_from_row(existing), row, call_argument(&call, "workers") != NULL);
}

Datum
ks_create_stream(PG_FUNCTION_ARGS)
{
	create_or_replace(call_describe(fcinfo), stream_row_defaults());
	PG_RETURN_VOID();
}

Datum
ks_create_window(PG_FUNCTION_ARGS)
{
	Call call = call_describe(fcinfo);
	StreamRow *row = stream_row_defaults();

	arguments_refuse_if(
		!call_argument(&call, "query"), "\"query\" is required",
		"Give a SELECT from records, such as SELECT count(*) AS total FROM records.");
	row->values[stream_row_column(row, "batch_size")] = Int32GetDatum(WINDOW_BATCH_SIZE);
	create_or_replace(call, row);
	PG_RETURN_VOID();
}

/*
 * A new value of format_options or target_options replaces all of the old one.  Someone who follows
 * a hint to set one option could lose the others, such as "paths", and not know it.
 */
static void
mention_dropped_options(const Call *call, const char *setting, Jsonb *before, Jsonb *after)
{
	StringInfoData dropped;
	JsonbIterator *iterator;
	JsonbIteratorToken token;
	JsonbValue key;

	if (!before || !after || !call_argument(call, setting))
		return;
	initStringInfo(&dropped);
	iterator = JsonbIteratorInit(&before->root);
	while ((token = JsonbIteratorNext(&iterator, &key, true)) != WJB_DONE)
	{
		if (token == WJB_KEY && !findJsonbValueFromContainer(&after->root, JB_FOBJECT, &key))
			appendStringInfo(&dropped, "%s\"%.*s\"", dropped.len > 0 ? ", " : "",
							 key.val.string.len, key.val.string.val);
	}
	if (dropped.len > 0)
		ereport(NOTICE, errmsg("%s no longer has %s", setting, dropped.data),
				errdetail("The new value replaces all of the old one."),
				errhint("To add an option, pass %s || '{...}', selected from kafkastream.streams.",
						setting));
}

Datum
ks_alter_stream(PG_FUNCTION_ARGS)
{
	StreamRow *row = lock_stream_row(arguments_text(fcinfo, 0, "name"), false);
	Stream *before = stream_from_row(row);
	Call call = call_describe(fcinfo);
	bool resumes = call_apply_resets(&call, row);

	call_apply_arguments(&call, row);
	arguments_refuse_if(differ(before->start_from, stream_from_row(row)->start_from),
						"\"start_from\" only says where a new stream begins",
						"To move an existing stream, use seek_stream().");

	redefine(&call, before, row, call_argument(&call, "workers") != NULL);
	mention_dropped_options(&call, "format_options", before->format_options,
							stream_from_row(row)->format_options);
	mention_dropped_options(&call, "target_options", before->target_options,
							stream_from_row(row)->target_options);
	if (call_argument(&call, "paused") || resumes)
		set_running(before, !call_is_true(&call, "paused"));
	else if (stream_get_intent(before->id, NULL) == STREAM_FAILED)
		ereport(NOTICE, errmsg("stream \"%s\" has failed, and stays stopped", before->name),
				errhint("To try again with the new settings, call resume_stream()."));
	PG_RETURN_VOID();
}
