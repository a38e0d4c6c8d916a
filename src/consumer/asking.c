/*
 * asking.c
 *		Runs the request function in the consumer, for the records that will reach it.
 *
 * A record that the filter drops, that is late or that is a duplicate must make no call.  So we
 * first have the earlier stages foresee their verdicts.  The worker runs those stages again, and
 * its verdicts are the ones that count.
 *
 * The dedup store knows only committed records, so we also keep the ids of the records whose calls
 * have not ended.  Another record with such an id waits.  It cannot go ahead without a call, since
 * the first record may yet fail, and it is then no duplicate.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "consumer/asking.h"
#include "consumer/partitions.h"
#include "consumer/retry.h"
#include "format/decoder.h"
#include "runtime/user_code.h"
#include "worker/pipeline.h"
#include "worker/requester.h"

typedef struct TakenId
{
	uint64 hash;
	const Call *call;
} TakenId;

struct Asking
{
	Consumer *consumer;
	Pipeline *pipeline;
	HTAB *ids;			   /* of TakenId */
	MemoryContext context; /* for one call */

	/* For one transaction. */
	Requester *requester;
	Progress progress;
};

Asking *
asking_create(Consumer *consumer)
{
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	Asking *asking = palloc0(sizeof(Asking));
	HASHCTL table = {.keysize = sizeof(uint64), .entrysize = sizeof(TakenId)};

	asking->consumer = consumer;
	asking->pipeline = pipeline_create(consumer->stream);
	asking->ids = hash_create("kafkastream ids of calls", 64, &table, HASH_ELEM | HASH_BLOBS);
	asking->context =
		AllocSetContextCreate(TopMemoryContext, "kafkastream request", ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(caller);
	return asking;
}

bool
asking_begin(Asking *asking)
{
	asking->progress.preparing = true;
	consumer_begin(asking->consumer);
	XactReadOnly = true;
	PushActiveSnapshot(GetTransactionSnapshot());
	user_code_start_timer(clock_now());
	asking->requester = pipeline_begin_foreseeing(asking->pipeline);
	binding_begin(asking->requester->binding);
	asking->progress.preparing = false;
	return asking->requester->binding->takes_batch;
}

/*
 * A record whose key may be held is expected to become a dead letter.  If the worker finds that its
 * key is free after all, the record comes again alone.
 */
static bool
may_run(const WorkItem *item)
{
	return !(item->attachment && retry_set_aside_for(item)) && (!item->held || item->alone);
}

/* Takes the id for the call.  Returns the call that has it already, which may be this one. */
static const Call *
take_id(Asking *asking, Call *call, uint64 hash)
{
	bool found;
	TakenId *taken = hash_search(asking->ids, &hash, HASH_ENTER, &found);

	if (found)
		return taken->call;
	taken->call = call;
	if (!call->ids)
		call->ids = MemoryContextAlloc(GetMemoryChunkContext(call), call->records * sizeof(uint64));
	call->ids[call->id_count++] = hash;
	return NULL;
}

bool
asking_ask(Asking *asking, Call *call, const HttpRequest **request)
{
	const text *const *topics = partitions_topics(asking->consumer);
	const WorkItem *item = call->batch.first;
	const Record **runnable;
	StageBatch passing;
	Record *records;
	int count = 0;

	binding_reset(asking->requester->binding);
	MemoryContextReset(asking->context);
	MemoryContextSwitchTo(asking->context);
	records = palloc(call->records * sizeof(Record));
	runnable = palloc(call->records * sizeof(Record *));
	for (int i = 0; i < call->records; i++, item = item->next)
	{
		batch_buffer_peek(item, topics[item->partition], &records[i]);
		if (may_run(item))
			runnable[count++] = &records[i];
	}
	*request = NULL;
	if (count == 0)
		return true;

	user_code_set_record(runnable[count - 1]);
	user_code_start_timer(clock_now());
	passing = pipeline_foresee(asking->pipeline, (StageBatch){runnable, count, &asking->progress});
	for (int i = 0; i < passing.count; i++)
	{
		const Call *holder = passing.ids[i] ? take_id(asking, call, passing.ids[i]) : NULL;

		if (holder && holder != call)
			return false;
		if (holder)
			continue;
		call->is_asked[passing.records[i] - records] = true;
		runnable[call->asked++] = passing.records[i];
	}
	user_code_start_timer(clock_now());
	if (call->asked > 0)
		*request = requester_ask(asking->requester,
								 (StageBatch){runnable, call->asked, &asking->progress});
	return true;
}

void
asking_end(Asking *asking)
{
	user_code_stop_timer();
	user_code_end();
	pipeline_end_foreseeing(asking->pipeline);
	PopActiveSnapshot();
	consumer_commit(asking->consumer);
	MemoryContextReset(asking->context);
}

void
asking_recover(Asking *asking, Failure *failure)
{
	bool is_undecodable;

	/* The request function may raise the same errors as decoding does, for reasons that pass. */
	MemoryContextSwitchTo(asking->context);
	is_undecodable = !asking->progress.preparing && !asking->requester->binding->is_in_function &&
					 decoder_error_is_final(CopyErrorData());
	user_code_recover(failure, "the request function");
	MemoryContextReset(asking->context);
	if (asking->progress.preparing)
		failure->kind = FAILURE_ENVIRONMENT;
	else if (is_undecodable)
		failure->kind = FAILURE_FINAL;
}

void
asking_forget(Asking *asking, Call *call)
{
	for (int i = 0; i < call->id_count; i++)
		(void) hash_search(asking->ids, &call->ids[i], HASH_REMOVE, NULL);
	if (call->ids)
		pfree(call->ids);
}
