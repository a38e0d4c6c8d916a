/*
 * sampler.c
 *		Measures the busy workers' lock waits and use of the cores, for the governor.
 *
 * More workers do not help when they wait for each other's locks, or for a core.  A batch's own
 * timing shows neither, so we look from outside while batches run.
 */
#include "postgres.h"

#include "consumer/cores.h"
#include "consumer/dispatch.h"
#include "consumer/lock_waits.h"
#include "consumer/retry.h"
#include "consumer/sampler.h"

typedef struct Sampler
{
	Instant sample_locks_at;
	unsigned lock_samples;
	bool saw_lock_waits;

	/* While the use of the cores is being measured. */
	bool is_watching;
	CoreWatch cores;
	int64 watch_time;
	Instant watch_until;
} Sampler;

Sampler *
sampler_create(void)
{
	return consumer_allocate(sizeof(Sampler));
}

/* There are dispatch_busy() of them, the oldest worker's first. */
static Slot **
busy_slots(const Consumer *consumer)
{
	Slot **slots = palloc(dispatch_busy(consumer) * sizeof(Slot *));
	ListCell *cell;
	int count = 0;

	foreach (cell, pool_workers(consumer))
	{
		const PoolWorker *worker = lfirst(cell);

		if (pool_worker_is_busy(worker))
			slots[count++] = worker->slot;
	}
	return slots;
}

static void
sample_locks(Consumer *consumer)
{
	Sampler *sampler = consumer->sampler;
	int busy = dispatch_busy(consumer);
	LockWaits waits;

	if (busy == 0 || !consumer_is_due(consumer, sampler->sample_locks_at))
		return;
	sampler->sample_locks_at = consumer->now + GOVERNOR_SAMPLE_INTERVAL;
	consumer_wake_by(consumer, sampler->sample_locks_at);

	waits = lock_waits_sample(busy_slots(consumer), busy, sampler->lock_samples++);
	sampler->saw_lock_waits = 2 * waits.waiting >= busy;
	governor_sample(&consumer->governor, busy, waits.on_each_other ? waits.waiting : 0,
					consumer->now);
}

static void
sample_cores(Consumer *consumer)
{
	Sampler *sampler = consumer->sampler;
	int busy = dispatch_busy(consumer);

	if (sampler->is_watching)
	{
		if (!consumer_is_due(consumer, sampler->watch_until))
			return;
		governor_watched(&consumer->governor, sampler->cores.busy, cores_runnable(&sampler->cores),
						 sampler->watch_time);
		consumer_wake_by(consumer, consumer->now);
		sampler->is_watching = false;
		return;
	}

	/* A worker that is starting uses a core too, and would distort the measure. */
	if (pool_state(consumer).ready < list_length(pool_workers(consumer)) ||
		(sampler->watch_time = governor_watch_time(&consumer->governor, busy)) <= 0)
		return;
	cores_watch(&sampler->cores, busy_slots(consumer), busy);
	sampler->is_watching = busy > 0;
	sampler->watch_until = consumer->now + sampler->watch_time;
	consumer_wake_by(consumer, sampler->watch_until);
}

void
sampler_run(Consumer *consumer)
{
	if (retry_is_stopping(consumer))
		return;
	sample_locks(consumer);
	sample_cores(consumer);
}

bool
sampler_saw_lock_waits(const Consumer *consumer)
{
	return consumer->sampler->saw_lock_waits;
}
