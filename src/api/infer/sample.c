/*
 * sample.c
 *		A topic's sampled records, and the stream settings that have been worked out from them.
 *
 * Guesses are tested by reading the records as a stream would, so errors are expected, and each
 * record is read in a subtransaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#include "api/infer/sample.h"
#include "format/registry.h"

/* A comment's line is broken at the first space after this many bytes. */
#define NOTE_WIDTH 88

void
sample_note(Sample *sample, const char *format, ...)
{
	StringInfoData text;
	int width = 0;
	int needed;

	initStringInfo(&text);
	do
	{
		va_list arguments;

		va_start(arguments, format);
		needed = appendStringInfoVA(&text, format, arguments);
		va_end(arguments);
		enlargeStringInfo(&text, needed);
	} while (needed > 0);

	/* A line break would end the comment, so every control character counts as a space. */
	appendStringInfoString(&sample->notes, "-- ");
	for (const char *at = text.data; *at; at++)
	{
		bool is_space = (unsigned char) *at <= ' ';

		if (is_space && width >= NOTE_WIDTH)
		{
			appendStringInfoString(&sample->notes, "\n--   ");
			width = 2;
			continue;
		}
		appendStringInfoChar(&sample->notes, is_space ? ' ' : *at);
		width++;
	}
	appendStringInfoChar(&sample->notes, '\n');
}

void
sample_add_option(Sample *sample, const char *name, const char *json)
{
	appendStringInfo(&sample->options, "%s\"%s\": %s", sample->options.len > 0 ? ", " : "", name,
					 json);
}

char *
sample_json_string(const char *bytes, int size)
{
	text *converted = record_bytes_to_text(bytes, size);
	StringInfoData json;

	if (!converted)
		return NULL;
	initStringInfo(&json);
	escape_json(&json, text_to_cstring(converted));
	return json.data;
}

FormatOptions *
sample_options(const Sample *sample, const char *format, const char *envelope, bool is_bare)
{
	char *json = psprintf("{%s}", is_bare ? "" : sample->options.data);
	FormatSettings settings = {
		.format = format,
		.key_format = sample->key_format,
		.envelope = envelope,
		.options = DatumGetJsonbP(DirectFunctionCall1(jsonb_in, CStringGetDatum(json))),
		.server_options = sample->server_options,
	};

	return options_parse(&settings);
}

/* Unlike a stream, we do not wait for the registry to learn of a schema that it lacks. */
static bool
try_record(SampleWork work, void *argument, const Record *record, Failure *failure)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	volatile bool succeeded = true;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		work(argument, record);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		ErrorData *error;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
		MemoryContextSwitchTo(context);
		CurrentResourceOwner = owner;
		if (!decoder_may_raise(error->sqlerrcode))
			ReThrowError(error);
		if (failure)
		{
			failure_from_error(failure, error);
			failure->record.partition = record->partition;
			failure->record.offset = record->offset;
		}
		succeeded = false;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	return succeeded;
}

int
sample_try_each(List *records, SampleWork work, void *argument, int tolerated, Failure *failure)
{
	MemoryContext caller = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream record", ALLOCSET_DEFAULT_SIZES));
	int failed = 0;

	for (int i = 0; i < list_length(records) && failed <= tolerated; i++)
	{
		CHECK_FOR_INTERRUPTS();
		failed += !try_record(work, argument, list_nth(records, i), failed == 0 ? failure : NULL);
		MemoryContextReset(CurrentMemoryContext);
	}
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	return failed;
}
