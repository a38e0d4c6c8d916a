/*
 * keying.c
 *		Gives each record its ordering key, and hands it to the scheduler.
 *
 * A key that is the record's own key or its partition is known at once.  order_by needs a
 * transaction, so records wait for it in a queue for each partition, and get their keys in bulk.
 *
 * A record for which order_by fails blocks the rest of its partition, since any later record might
 * have the same key.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "common/prepared.h"
#include "consumer/keying.h"
#include "consumer/mode.h"
#include "consumer/partitions.h"
#include "consumer/retry.h"
#include "format/options.h"
#include "runtime/user_code.h"
#include "stream/expression.h"
#include "worker/screen.h"

/* After this long we see to the workers, and come back. */
#define KEYING_TIME MILLISECONDS(20)

typedef struct Keying
{
	List *partitions; /* those with records waiting */
	Prepared order_by;
	Failure failure;
} Keying;

/* One transaction's work on the queues. */
typedef struct Pass
{
	Consumer *consumer;
	Expression *volatile expression; /* NULL until it is compiled, and after the last record */
	Partition *volatile partition;	 /* whose first waiting record an error is about */
	Instant now;
	Instant tick; /* the coarse clock's reading when `now` was taken */
} Pass;

Keying *
keying_create(void)
{
	Keying *keying = consumer_allocate(sizeof(Keying));

	keying->order_by.parent = TopMemoryContext;
	return keying;
}

static void
submit(Consumer *consumer, WorkItem *record, uint64 key)
{
	record->key = key;

	/* This mix is stored with held keys, so it cannot change.  It is never ITEM_UNORDERED. */
	if (consumer->mode->separates_partitions && key != ITEM_UNORDERED)
		record->key =
			(key ^ (uint64) record->partition * UINT64CONST(0x9E3779B97F4A7C15)) | 1ULL << 63;
	scheduler_submit(consumer->scheduler, record);
}

static uint64
plain_key(const Stream *stream, const WorkItem *record, const Fetched *fetched)
{
	uint64 hash;

	if (stream->ordering == ORDERING_PARTITION)
		return record->partition + 1;
	if (stream->ordering == ORDERING_NONE)
		return ITEM_UNORDERED;

	/* Canal sends no keys, and any two of its events may change the same row. */
	if (!fetched->bytes.key)
		return options_is_change_envelope(stream->envelope) ? record->partition + 1
															: ITEM_UNORDERED;
	hash = hash_bytes_extended((const unsigned char *) fetched->bytes.key,
							   (int) fetched->bytes.key_size, 0);
	return hash == ITEM_UNORDERED ? 1 : hash;
}

void
keying_submit(Consumer *consumer, Partition *partition, WorkItem *record, const Fetched *fetched)
{
	if (!consumer->stream->order_by)
	{
		submit(consumer, record, plain_key(consumer->stream, record, fetched));
		return;
	}
	if (!partition->keying.waiting.head)
		consumer->keying->partitions = consumer_append(consumer->keying->partitions, partition);
	item_list_append(&partition->keying.waiting, record);
}

static void
submit_first(Consumer *consumer, Partition *partition, uint64 key)
{
	submit(consumer, item_list_pop(&partition->keying.waiting), key);
}

void
keying_drop(Consumer *consumer, Partition *partition)
{
	while (partition->keying.waiting.head)
		submit_first(consumer, partition, ITEM_UNORDERED);
	partition->keying.key_at = 0;
	consumer->keying->partitions = list_delete_ptr(consumer->keying->partitions, partition);
}

/* A record that is to be set aside needs no key, and may have none. */
static void
submit_set_aside(Consumer *consumer, Partition *partition)
{
	while (partition->keying.waiting.head && retry_set_aside_for(partition->keying.waiting.head))
		submit_first(consumer, partition, ITEM_UNORDERED);
}

static bool
may_go_on(const Pass *pass)
{
	const Partition *partition = pass->partition;

	return partition->keying.waiting.head && partition->keying.key_at <= pass->consumer->now &&
		   pass->now - pass->consumer->now < KEYING_TIME;
}

static void
evaluate_partition(void *argument)
{
	Pass *pass = argument;
	Consumer *consumer = pass->consumer;
	Partition *partition = pass->partition;
	const text *topic = partitions_topics(consumer)[partition->position.ordinal];

	while (may_go_on(pass))
	{
		const WorkItem *first = partition->keying.waiting.head;
		Record record;

		if (first->attachment && retry_set_aside_for(first))
		{
			submit_set_aside(consumer, partition);
			continue;
		}
		batch_buffer_peek(first, topic, &record);
		user_code_set_record(&record);
		if (pass->tick != clock_coarse())
		{
			pass->tick = clock_coarse();
			pass->now = clock_now();
			user_code_start_timer(pass->now);
		}
		submit_first(consumer, partition, expression_hash(pass->expression, &record));
	}
}

static void *
compile_order_by(const void *stream)
{
	return expression_compile(stream, DEPENDENCY_ORDER_BY, stream_format(stream));
}

/* A record that cannot be decoded costs a subtransaction.  Any other error ends the pass. */
static void
evaluate_all(Pass *pass)
{
	Consumer *consumer = pass->consumer;
	Keying *keying = consumer->keying;
	Expression *expression;
	ListCell *cell;

	consumer_begin(consumer);
	PushActiveSnapshot(GetTransactionSnapshot());
	expression = prepared_get(&keying->order_by, compile_order_by, consumer->stream);
	expression_begin(expression);
	pass->expression = expression;

	foreach (cell, keying->partitions)
	{
		Partition *partition = pass->partition = lfirst(cell);

		/* Every partition gets at least one key, even if the others have used up the time. */
		pass->now = consumer->now;
		pass->tick = 0;
		while (may_go_on(pass) && retry_has_room_for_undecodable(consumer) &&
			   !screen_try(evaluate_partition, pass, &keying->failure))
		{
			if (retry_undecodable(consumer, partition->keying.waiting.head, &keying->failure))
				submit_first(consumer, partition, ITEM_UNORDERED);
			else
				partition->keying.key_at = NEVER;
		}
	}
	pass->expression = NULL;
	user_code_stop_timer();
	user_code_end();
	PopActiveSnapshot();
	consumer_commit(consumer);
}

static void
run_pass(Consumer *consumer, Partition *first_due)
{
	Keying *keying = consumer->keying;
	Pass pass = {.consumer = consumer, .partition = first_due};
	volatile bool failed = false;
	WorkItem *record;

	PG_TRY();
	{
		evaluate_all(&pass);
	}
	PG_CATCH();
	{
		user_code_recover(&keying->failure, "order_by");
		failed = true;
	}
	PG_END_TRY();
	MemoryContextSwitchTo(consumer->round_context);
	if (!failed)
		return;

	prepared_discard(&keying->order_by);
	if (!pass.expression)
		keying->failure.kind = FAILURE_ENVIRONMENT;
	if ((record = pass.partition->keying.waiting.head))
		pass.partition->keying.key_at = retry_failed(consumer, record, &keying->failure, false);
}

/* Takes the partitions with no records left off the list, and returns the first that is due. */
static Partition *
first_due_partition(Consumer *consumer)
{
	Keying *keying = consumer->keying;
	Partition *first_due = NULL;
	ListCell *cell;

	foreach (cell, keying->partitions)
	{
		Partition *partition = lfirst(cell);

		submit_set_aside(consumer, partition);
		if (!partition->keying.waiting.head)
			keying->partitions = foreach_delete_current(keying->partitions, cell);
		else if (consumer_is_due(consumer, partition->keying.key_at) && !first_due)
			first_due = partition;
	}
	return first_due;
}

void
keying_run(Consumer *consumer)
{
	Partition *first_due = first_due_partition(consumer);

	/* Room comes when a batch ends, which starts another round. */
	if (!first_due || !retry_has_room_for_undecodable(consumer))
		return;

	run_pass(consumer, first_due);
	if (first_due_partition(consumer))
		consumer_wake_by(consumer, consumer->now);
}
