/*
 * processor.c
 *		The `processor` stage: calls the user's function, a record at a time or with a batch.
 *
 * binding.c says what the function's parameters receive.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "worker/binding.h"
#include "worker/processor.h"
#include "worker/processor_keys.h"
#include "worker/processor_name.h"
#include "worker/requester.h"

typedef struct Processor
{
	Binding *binding;
	ProcessorKeys *keys; /* NULL unless the stream has timers */
} Processor;

static bool
applies(const Stream *stream)
{
	return stream->processor != NULL;
}

static void *
prepare(const void *argument)
{
	const StageSetup *setup = argument;
	const Stream *stream = setup->stream;
	const char *name = stream->processor;
	Processor *processor = palloc0(sizeof(Processor));
	Oid owner;
	Binding *binding =
		binding_create(setup, processor_name_find(stream, &owner), "processor", name);
	List *request_types = requester_check_processor(setup, binding);

	processor->binding = binding;
	if ((stream->target || stream->forward_to) && binding->expression->funcresulttype != VOIDOID)
		ereport(ERROR, errcode(ERRCODE_INVALID_FUNCTION_DEFINITION),
				errmsg("processor %s must return void beside \"%s\"", name,
					   stream->target ? "target" : "forward_to"),
				errdetail("Its result is ignored: what follows it gets the original record."),
				errhint("To store or send something else, have the processor write it, or call "
						"kafkastream.produce()."));

	/* A column that is misspelled in "paths", or was renamed, would be left empty.  With a target,
	 * table/path_check.c looks at both. */
	if (!stream->target)
		decoder_check_paths(setup->format, list_concat(request_types, binding->decoded_types));
	if (stream->on_timer)
		processor->keys = processor_keys_prepare(setup, binding->takes_batch);
	return processor;
}

static void
check(void *state)
{
	binding_begin(((Processor *) state)->binding);
}

/* Calls the function once, for `count` records. */
static void
call(void *state, const Record *const *records, int count, Progress *progress)
{
	Binding *binding = ((Processor *) state)->binding;

	(void) binding_call(binding, records, count, progress);
	binding_reset(binding);

	/* The next call must see what this one wrote, even if it reads with the active snapshot. */
	CommandCounterIncrement();
	UpdateActiveSnapshotCommandId();
}

static void
run(void *state, StageBatch *batch)
{
	Processor *processor = state;
	Binding *binding = processor->binding;
	Progress *progress = batch->progress;
	const Record *const *records = batch->records;
	int step = binding->takes_batch ? batch->count : 1;
	const Record **kept = binding->notice_finder ? palloc(step * sizeof(Record *)) : NULL;
	int done = 0;

	Assert(ActiveSnapshotSet());
	progress->preparing = true;
	binding_begin(binding);
	if (processor->keys)
		processor_keys_begin(processor->keys);
	progress->preparing = false;

	/* call() advances the snapshot, so it needs a copy of its own. */
	PushCopiedSnapshot(GetActiveSnapshot());
	for (; done < batch->count; done += step)
	{
		int count;

		CHECK_FOR_INTERRUPTS();
		if (progress->before_call && !progress->before_call(progress, records[done + step - 1]))
			break;
		count = kept ? binding_drop_notices(binding, batch, done, step, kept) : step;
		progress->culprit = step == 1 ? records[done] : NULL;
		if (count > 0 && processor->keys)
			processor_keys_call(processor->keys, call, processor, kept ? kept : records + done,
								count, progress);
		else if (count > 0)
			call(processor, kept ? kept : records + done, count, progress);
	}
	progress->culprit = NULL;
	if (progress->after_calls)
		progress->after_calls(progress);
	if (processor->keys)
		processor_keys_end(processor->keys);
	PopActiveSnapshot();
	batch->done = done;
}

static void
decode(void *state, const Record *record)
{
	binding_decode(((const Processor *) state)->binding, record);
}

const Stage processor_stage = {
	.applies = applies, .prepare = prepare, .check = check, .run = run, .decode = decode};
