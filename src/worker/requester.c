/*
 * requester.c
 *		A stream's request function, and the `request` stage.
 *
 * A call must not keep a transaction open, so a running stream makes it before the batch: see
 * consumer/calls.c.  The consumer has to foresee which records will pass the filter and dedup.  It
 * can be wrong, as when a dedup id expires in between.  So in a worker, this stage only checks that
 * the records which have reached it are those that the function was given.
 *
 * For feed() and for dead letters, the stage runs the function itself.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/snapmgr.h"

#include "http/client.h"
#include "worker/processor_name.h"
#include "worker/requester.h"

static _Noreturn void
refuse(const Binding *binding, const char *reason, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_FUNCTION_DEFINITION),
			errmsg("%s %s", binding->label, reason), errhint("%s", hint));
}

static Binding *
bind_request(const StageSetup *setup)
{
	const Stream *stream = setup->stream;
	Oid owner;
	Binding *binding = binding_create(setup, processor_name_find_request(stream, &owner),
									  "request function", stream->request);

	if (binding->expression->funcresulttype != record_find_type("http_request"))
		refuse(binding, psprintf("returns %s", format_type_be(binding->expression->funcresulttype)),
			   "Make it return kafkastream.http_request.");
	if (binding->takes_response || binding->takes_responses)
		refuse(binding, "takes a response", "Give that parameter to the processor.");

	/* processor_keys.c would divide the batch among several calls of the processor. */
	if (binding->takes_batch && stream->on_timer)
		refuse(binding, "takes a batch, which a stream with \"on_timer\" does not allow",
			   "Make it take one record.");
	return binding;
}

List *
requester_check_processor(const StageSetup *setup, const Binding *processor)
{
	const Binding *request;

	if (!setup->stream->request)
	{
		if (processor->takes_response || processor->takes_responses)
			refuse(processor, "takes a response, but the stream makes no calls",
				   "Give the stream a \"request\" and a \"request_server\".");
		return NIL;
	}

	request = bind_request(&(StageSetup){setup->stream, options_unshared(setup->format)});
	if (request->takes_batch && (!processor->takes_batch || processor->takes_responses))
		refuse(processor, "does not fit a request function that makes one call for a batch",
			   "Give it an array of the records, and one kafkastream.http_response.");
	if (!request->takes_batch && processor->takes_batch && processor->takes_response)
		refuse(processor, "takes a batch, in which each record has a response of its own",
			   "Declare the response as kafkastream.http_response[].");
	return request->decoded_types;
}

static bool
applies(const Stream *stream)
{
	return stream->request != NULL;
}

/* In a worker, the function never runs, so it shares no documents with the other stages. */
static void *
prepare(const void *argument)
{
	const StageSetup *setup = argument;
	Requester *requester = palloc(sizeof(Requester));
	FormatSettings *format = options_unshared(setup->format);

	*requester = (Requester){setup->stream, bind_request(&(StageSetup){setup->stream, format}),
							 service_find(setup->stream->request_server, setup->stream->owner)};
	binding_inline(requester->binding);
	return requester;
}

HttpRequest *
requester_ask(const Requester *requester, StageBatch batch)
{
	Binding *binding = requester->binding;
	NullableDatum given;

	Assert(XactReadOnly && (batch.count == 1 || binding->takes_batch));
	if (binding->notice_finder)
	{
		const Record **kept = palloc(batch.count * sizeof(Record *));

		batch.verdicts = palloc(batch.count);
		batch.count = binding_drop_notices(binding, &batch, 0, batch.count, kept);
		batch.records = kept;
	}
	if (batch.count == 0)
		return NULL;
	batch.progress->culprit = batch.count == 1 ? batch.records[0] : NULL;
	given = binding_call(binding, batch.records, batch.count, batch.progress);
	if (given.isnull)
		return NULL;

	/* A call that another server of a group repeats must get the same Idempotency-Key. */
	return http_request_read(given.value, requester->service, stream_shared_name(requester->stream),
							 batch.records, batch.count);
}

/*
 * One statement can feed several records, and each request must see the effects of the last.  An
 * inlined or STABLE function takes no snapshot of its own, so we give it a new one.
 */
static HttpRequest *
ask_read_only(const Requester *requester, StageBatch batch)
{
	bool was_read_only = XactReadOnly;
	HttpRequest *volatile request = NULL;

	CommandCounterIncrement();
	PushActiveSnapshot(GetTransactionSnapshot());
	XactReadOnly = true;
	PG_TRY();
	{
		request = requester_ask(requester, batch);
	}
	PG_FINALLY();
	{
		XactReadOnly = was_read_only;
	}
	PG_END_TRY();
	PopActiveSnapshot();
	return request;
}

/* Gives the records, which make one call, their answer. */
static void
answer_here(const Requester *requester, StageBatch batch)
{
	static const Answer no_call = {ANSWER_NO_CALL};
	const HttpRequest *request = ask_read_only(requester, batch);
	const Answer *answer = request ? batch.records[0]->answer : &no_call;

	if (!answer && batch.progress->call_maker == CALLS_BY_NOBODY)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the record needs a response, and feed() makes no call"),
				errdetail("The request is %s %s.", request->method, request->url),
				errhint("Pass one, as in response => ROW(200, NULL, NULL, '{\"ok\": true}')."));
	if (!answer)
		answer = http_client_call(request, requester->stream->request_timeout);
	for (int i = 0; i < batch.count; i++)
		unconstify(Record *, batch.records[i])->answer = answer;
	binding_reset(requester->binding);
}

static void
answer_all_here(const Requester *requester, const StageBatch *batch)
{
	int step = requester->binding->takes_batch ? batch->count : 1;

	batch->progress->preparing = true;
	binding_begin(requester->binding);
	batch->progress->preparing = false;
	for (int first = 0; first < batch->count; first += step)
	{
		CHECK_FOR_INTERRUPTS();
		answer_here(requester, (StageBatch){batch->records + first, step, batch->progress});
	}
}

static void
run(void *state, StageBatch *batch)
{
	const Requester *requester = state;
	bool is_foreseen = batch->progress->call_maker == CALLS_BY_CONSUMER;
	int expected = requester->binding->takes_batch ? batch->count : 1;

	if (!is_foreseen)
		answer_all_here(requester, batch);
	for (int i = 0; i < batch->count; i++)
	{
		const Answer *answer = batch->records[i]->answer;

		batch->progress->culprit = batch->records[i];
		if (is_foreseen && (!answer || answer->records != expected))
			ereport(ERROR, errcode(ERRCODE_KS_ASK_AGAIN),
					errmsg("the request function must run again for the record"));

		/* With no processor, nobody else would see that the service has refused the call. */
		if (!requester->stream->processor && answer->status >= 300)
			ereport(
				ERROR, errcode(ERRCODE_KS_BAD_RECORD),
				errmsg("HTTP server \"%s\" answered %d", requester->service->name, answer->status),
				errhint("To accept such a response, give the stream a processor."));
	}
}

const Stage request_stage = {.applies = applies, .prepare = prepare, .run = run};
