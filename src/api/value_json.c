/*
 * value_json.c
 *		value_json(): decodes a value with a stream's format, so that a person can read it.
 *
 * The result is what the stream's expressions see as `value`.  The call is made for each row of
 * peek() or dead_letters, where some values are likely to be damaged.  Such a value gives a warning
 * and NULL, so that the other rows can still be read.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "common/arguments.h"
#include "format/decoder.h"
#include "kafka/topics.h"
#include "stream/access.h"
#include "worker/screen.h"

KS_FUNCTION(ks_value_json);

/* Kept in fn_extra, so that a query looks the stream up once and not for each row. */
typedef struct CachedDecoder
{
	MemoryContext context;
	Decoder *decoder; /* NULL until the rest is valid */
	char *stream;
	text *topic;
	Oid user;
	CommandId command; /* a later command may have altered the stream */
} CachedDecoder;

typedef struct Decoding
{
	Decoder *decoder;
	Record record;
	NullableDatum result;
} Decoding;

static const CachedDecoder *
find_decoder(FmgrInfo *function, const char *name)
{
	CachedDecoder *cached = function->fn_extra;
	MemoryContext caller;
	const Stream *stream;
	List *topics;

	if (!cached)
	{
		cached = MemoryContextAllocZero(function->fn_mcxt, sizeof(CachedDecoder));
		cached->context = AllocSetContextCreate(function->fn_mcxt, "kafkastream value_json",
												ALLOCSET_DEFAULT_SIZES);
		function->fn_extra = cached;
	}
	if (cached->decoder && strcmp(cached->stream, name) == 0 && cached->user == GetUserId() &&
		cached->command == GetCurrentCommandId(false))
		return cached;

	cached->decoder = NULL;
	MemoryContextReset(cached->context);
	caller = MemoryContextSwitchTo(cached->context);
	stream = access_stream(name);
	topics = topics_parse(stream->topic);
	cached->stream = stream->name;
	cached->topic = cstring_to_text(topics != NIL ? linitial(topics) : stream->topic);
	cached->user = GetUserId();
	cached->command = GetCurrentCommandId(false);
	cached->decoder = decoder_create(stream_format(stream), RECORD_VALUE, JSONBOID);
	MemoryContextSwitchTo(caller);
	return cached;
}

static void
decode(void *argument)
{
	Decoding *decoding = argument;

	decoding->result.value =
		decoder_run(decoding->decoder, &decoding->record, &decoding->result.isnull);
}

Datum
ks_value_json(PG_FUNCTION_ARGS)
{
	char *name = arguments_text(fcinfo, 0, "name");
	const CachedDecoder *cached;
	Decoding decoding;
	Failure failure;

	/* dead_letters shows pg_monitor other roles' rows with NULL values, which need no rights. */
	if (PG_ARGISNULL(1))
		PG_RETURN_NULL();

	cached = find_decoder(fcinfo->flinfo, name);
	decoding = (Decoding){cached->decoder,
						  {.topic = cached->topic, .offset = -1, .value = PG_GETARG_BYTEA_P(1)}};
	arguments_set_headers(fcinfo, 2, &decoding.record);
	if (!screen_try(decode, &decoding, &failure))
	{
		ereport(WARNING, errcode(failure.sqlstate),
				errmsg("a value is not in the format of stream \"%s\"", name),
				errdetail("%s", failure.message));
		PG_RETURN_NULL();
	}
	fcinfo->isnull = decoding.result.isnull;
	return decoding.result.value;
}
