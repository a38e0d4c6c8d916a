/*
 * infer.c
 *		infer_table(): prints a CREATE TABLE and a create_stream() call that load a topic.
 *
 * It changes nothing, and works in four steps:
 *
 *	peek.c					takes a sample from both ends of every partition
 *	detect.c, dialect.c		find the format, the key's format and the envelope
 *	survey.c, columns.c		read the sample with those, and gather its fields and its key
 *	script.c				designs the table and the stream, and writes the SQL
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "api/infer/detect.h"
#include "api/infer/script.h"
#include "api/peek.h"
#include "common/arguments.h"
#include "common/server.h"
#include "format/names.h"
#include "format/outline.h"
#include "format/registry_client.h"
#include "kafka/topics.h"
#include "stream/stream.h"

KS_FUNCTION(ks_infer_table);

/* Leaves room for a number after a name. */
#define MAX_NAME_BYTES (NAMEDATALEN - 8)

static char *
optional_text(FunctionCallInfo fcinfo, int index)
{
	return PG_ARGISNULL(index) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(index));
}

/* Checks the given format and envelope before we wait for a broker, and respells them. */
static void
set_given(Sample *sample, const char *format, const char *envelope)
{
	const FormatOptions *options =
		sample_options(sample, format ? format : "json", envelope ? envelope : "none", true);

	if (options_needs_schema(options->format))
		registry_client_check(options);
	sample->format = format ? options_format_name(options->format) : NULL;
	sample->envelope = envelope ? options_envelope_name(options) : NULL;
}

static void
sort_records(Sample *sample, const char *topic)
{
	ListCell *cell;

	foreach (cell, sample->records)
	{
		Record *record = lfirst(cell);

		if (record->key)
			sample->keys = lappend(sample->keys, record);
		if (record->value)
			sample->values = lappend(sample->values, record);
	}
	if (sample->records == NIL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("topic \"%s\" has no records to infer a table from", topic),
				errhint("Try again when Kafka has a committed record. One from produce() can take "
						"a few seconds to get there."));
	if (sample->values == NIL)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("the sample of topic \"%s\" holds only tombstones", topic),
			errhint(
				"Raise \"max_records\", or try again when the topic has a record with a value."));
}

/* The topic's name, or for Debezium its last part, made into a name that nothing has yet. */
static char *
default_name(const Sample *sample, const char *topic)
{
	const char *dot = strrchr(topic, '.');
	bool is_debezium =
		strcmp(sample->envelope, "debezium") == 0 || strcmp(sample->envelope, "flattened") == 0;
	char *words = pnstrdup(is_debezium && dot && dot[1] ? dot + 1 : topic, MAX_NAME_BYTES);
	char *wanted;
	char *name;

	for (char *at = words; (at = strchr(at, '.'));)
		*at = '_';
	wanted = names_for_sql((Span){words, (int) strlen(words)});
	name = wanted = pnstrdup(wanted ? wanted : words, MAX_NAME_BYTES);
	for (int number = 2; OidIsValid(RelnameGetRelid(name)) || OidIsValid(TypenameGetTypid(name)) ||
						 stream_row_by_name(name, false);
		 number++)
		name = psprintf("%s_%d", wanted, number);
	return name;
}

Datum
ks_infer_table(PG_FUNCTION_ARGS)
{
	char *server = arguments_text(fcinfo, 0, "server");
	char *topic = arguments_text(fcinfo, 1, "topic");
	char *name = optional_text(fcinfo, 2);
	Sample sample = {0};
	MemoryContext caller;
	MemoryContext own;
	char *sql;
	text *result;

	topics_check_name(topic);
	if (name && (name[0] == '\0' || strlen(name) >= NAMEDATALEN))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid name \"%s\"", name),
				errhint("A name has 1 to %d bytes.", NAMEDATALEN - 1));
	if (PG_ARGISNULL(5) || PG_GETARG_INT32(5) < 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"max_records\" must be one or more"));

	own = AllocSetContextCreate(CurrentMemoryContext, "kafkastream sample", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(own);
	initStringInfo(&sample.options);
	initStringInfo(&sample.notes);
	sample.server_options = server_options(server, GetUserId());
	set_given(&sample, optional_text(fcinfo, 3), optional_text(fcinfo, 4));

	sample.records = peek_sample(server, sample.server_options, topic, PG_GETARG_INT32(5),
								 &sample.partition_count);
	sort_records(&sample, topic);
	detect_settings(&sample);
	sql = script_write(&sample, name ? name : default_name(&sample, topic), server, topic);

	MemoryContextSwitchTo(caller);
	result = cstring_to_text(sql);
	MemoryContextDelete(own);
	PG_RETURN_TEXT_P(result);
}
