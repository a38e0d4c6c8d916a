/*
 * keying.c
 *		Gives each record its ordering key, and hands it to the scheduler.
 *
 * A key that is the record's own key or its partition is known at once.  order_by needs a
 * transaction, so records wait for it in a queue for each partition, and get their keys in bulk.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "consumer/keying.h"
#include "consumer/retry.h"
#include "runtime/user_code.h"
#include "stream/expression.h"
#include "worker/batch_buffer.h"
#include "worker/pipeline.h"
#include "worker/screen.h"

/* Then the workers get their turn. */
#define KEYING_TIME MILLISECONDS(20)

/* A partition's records that have no key yet. */
typedef struct Unkeyed
{
	WorkItem *first;
	WorkItem *last;
	Instant key_at; /* when the first may be tried */
} Unkeyed;

/* One transaction's work on the queues. */
typedef struct Keying
{
	Expression *volatile expression; /* NULL until it is compiled, and after the last record */
	Unkeyed *volatile queue;		 /* whose first record an error is about */
	Instant now;
	Instant tick;
} Keying;

static List *queues = NIL;	/* indexed by the partition's ordinal */
static List *unkeyed = NIL; /* the queues that are not empty */

static List *
remember(List *list, Unkeyed *queue)
{
	MemoryContext before = MemoryContextSwitchTo(TopMemoryContext);

	list = lappend(list, queue);
	MemoryContextSwitchTo(before);
	return list;
}

static Unkeyed *
queue_of(int ordinal)
{
	while (list_length(queues) <= ordinal)
		queues = remember(queues, MemoryContextAllocZero(TopMemoryContext, sizeof(Unkeyed)));
	return list_nth(queues, ordinal);
}

/* In a group, the same key in two partitions is two keys: they can be on two servers. */
static void
submit(WorkItem *record, uint64 key)
{
	record->key = key;
	if (consumer.stream->group_id && key != SCHEDULER_UNORDERED)
		record->key =
			(key ^ (uint64) record->partition * UINT64CONST(0x9E3779B97F4A7C15)) | 1ULL << 63;
	scheduler_submit(consumer.scheduler, record);
}

static uint64
plain_key(const WorkItem *record, const Fetched *fetched)
{
	uint64 hash;

	if (consumer.stream->ordering == ORDERING_PARTITION)
		return record->partition + 1;
	if (consumer.stream->ordering == ORDERING_NONE || !fetched->bytes.key)
		return SCHEDULER_UNORDERED;
	hash = hash_bytes_extended((const unsigned char *) fetched->bytes.key,
							   (int) fetched->bytes.key_size, 0);
	return hash == SCHEDULER_UNORDERED ? 1 : hash;
}

void
keying_submit(WorkItem *record, const Fetched *fetched)
{
	Unkeyed *queue;

	if (!consumer.stream->order_by)
	{
		submit(record, plain_key(record, fetched));
		return;
	}

	queue = queue_of(record->partition);
	if (queue->first)
		queue->last->next = record;
	else
	{
		queue->first = record;
		unkeyed = remember(unkeyed, queue);
	}
	queue->last = record;
}

static void
submit_first(Unkeyed *queue, uint64 key)
{
	WorkItem *record = queue->first;

	queue->first = record->next;
	submit(record, key);
}

void
keying_drop(const Partition *partition)
{
	Unkeyed *queue = queue_of(partition->position.ordinal);

	while (queue->first)
		submit_first(queue, SCHEDULER_UNORDERED);
	unkeyed = list_delete_ptr(unkeyed, queue);
	queue->key_at = 0;
}

static bool
may_key(const Keying *keying)
{
	return keying->queue->first && keying->queue->key_at <= consumer.now &&
		   keying->now - consumer.now < KEYING_TIME;
}

static void
evaluate_queue(void *argument)
{
	Keying *keying = argument;
	Unkeyed *queue = keying->queue;

	while (may_key(keying))
	{
		Record record;

		/* A record that is to be skipped needs no key, and may have none. */
		if (queue->first->note && retry_set_aside_for(queue->first))
		{
			submit_first(queue, SCHEDULER_UNORDERED);
			continue;
		}
		batch_buffer_peek(queue->first, partitions_topics()[queue->first->partition], &record);
		user_code_set_record(&record);
		if (keying->tick != clock_coarse())
		{
			keying->tick = clock_coarse();
			keying->now = clock_now();
			user_code_start_timer(keying->now);
		}
		submit_first(queue, expression_hash(keying->expression, &record));
	}
}

static void
evaluate_keys(Keying *keying)
{
	ListCell *cell;

	consumer_begin();
	PushActiveSnapshot(GetTransactionSnapshot());
	keying->expression =
		expression_compile(consumer.stream, DEPENDENCY_ORDER_BY, pipeline_format(consumer.stream));

	foreach (cell, unkeyed)
	{
		Unkeyed *queue = keying->queue = lfirst(cell);
		Failure failure;

		/* Every queue gets at least one key, even if the others have used up the time. */
		keying->now = consumer.now;
		keying->tick = 0;
		while (may_key(keying) && retry_has_room_for_undecodable() &&
			   !screen_try(evaluate_queue, keying, &failure))
		{
			if (retry_of_undecodable(queue->first, &failure))
				submit_first(queue, SCHEDULER_UNORDERED);
			else
				queue->key_at = NEVER;
		}
	}
	keying->expression = NULL;
	user_code_stop_timer();
	user_code_end();
	PopActiveSnapshot();
	consumer_commit();
}

/* A record whose key cannot be had blocks its partition, since any later one might share it. */
static void
key_records(Unkeyed *first_due)
{
	Keying keying = {.queue = first_due};
	volatile bool failed = false;
	MemoryContext context = CurrentMemoryContext;
	static Failure failure;

	PG_TRY();
	{
		evaluate_keys(&keying);
	}
	PG_CATCH();
	{
		user_code_recover(&failure, "order_by");
		failed = true;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);

	if (failed && keying.queue->first)
	{
		if (!keying.expression)
			failure.kind = FAILURE_ENVIRONMENT;
		keying.queue->key_at = retry_of_failure(keying.queue->first, &failure, false);
	}
}

void
keying_run(void)
{
	Unkeyed *first_due = NULL;
	ListCell *cell;

	foreach (cell, unkeyed)
	{
		Unkeyed *queue = lfirst(cell);

		/* One that is set aside needs no key, and may have none. */
		while (queue->first && retry_set_aside_for(queue->first))
			submit_first(queue, SCHEDULER_UNORDERED);
		if (!queue->first)
			unkeyed = foreach_delete_current(unkeyed, cell);
		else if (consumer_is_due(queue->key_at) && !first_due)
			first_due = queue;
	}

	/* Room comes when a batch ends, which starts another round. */
	if (!first_due || !retry_has_room_for_undecodable())
		return;

	key_records(first_due);
	foreach (cell, unkeyed)
	{
		Unkeyed *queue = lfirst(cell);

		if (!queue->first)
			unkeyed = foreach_delete_current(unkeyed, cell);
		else
			consumer_wake_by(queue->key_at);
	}
}
