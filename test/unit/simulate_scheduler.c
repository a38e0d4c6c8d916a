/*
 * simulate_scheduler.c
 *		Drives the scheduler at random and compares it with a plain model at every step.
 *
 * A run has gaps between offsets, batches that commit only in part, retries, records that run
 * alone, held keys, partitions that are dropped, and restarts from nothing but the stored positions
 * and done ranges.
 */
#include <stdlib.h>
#include <string.h>

#include "schedule/scheduler.h"
#include "support.h"

#define SEEDS 250
#define MAX_PARTITIONS 5
#define RECORDS 300 /* a partition */
#define MAX_KEYS 400
#define MAX_WORKERS 8

typedef struct ModelRecord
{
	int64_t offset;
	uint64_t key;
	bool done;
	bool submitted;
	bool running;
	int64_t not_before;
} ModelRecord;

typedef struct ModelPartition
{
	ModelRecord records[RECORDS];
	int next; /* to fetch */
	int64_t fetched;
	OffsetSet inherited;
} ModelPartition;

static Scheduler *scheduler;
static ModelPartition partitions[MAX_PARTITIONS];
static int partition_count;
static Batch batches[MAX_WORKERS];
static int worker_count;
static bool held[MAX_KEYS + 1];
static int32_t held_for[MAX_KEYS + 1];
static bool keeps_apart;
static int64_t now;
static int unfinished;

static ModelRecord *
model_of(const WorkItem *record)
{
	ModelRecord *model = partitions[record->partition].records;

	while (model->offset != record->offset)
		model++;
	return model;
}

static void
submit(int32_t partition, int64_t offset, uint64_t key, bool alone)
{
	size_t payload = random_below(20) ? random_below(100) : random_below(3000);
	WorkItem *record = scheduler_allocate(scheduler, payload);

	memset(record + 1, 0, payload);
	record->key = key;
	record->offset = offset;
	record->partition = partition;
	record->alone = alone;
	scheduler_track(scheduler, record);
	scheduler_submit(scheduler, record);
}

static void
fetch(int number)
{
	ModelPartition *partition = &partitions[number];
	ModelRecord *model = &partition->records[partition->next++];

	partition->fetched = model->offset + 1;
	if (offsets_next_missing(&partition->inherited, model->offset) != model->offset)
		return;

	submit(number, model->offset, model->key, random_below(50) == 0);
	model->submitted = true;
}

/* Whether some record could start now, by the model. */
static bool
model_has_work(void)
{
	bool blocked[MAX_KEYS + 1] = {false};
	bool found = false;

	for (int pass = 0; pass < 2; pass++)
	{
		for (int i = 0; i < partition_count * RECORDS; i++)
		{
			const ModelRecord *model = &partitions[i / RECORDS].records[i % RECORDS];
			bool waits = model->running || model->not_before > now;

			if (!model->submitted || model->done)
				continue;
			if (waits && model->key != SCHEDULER_UNORDERED)
				blocked[model->key] = true;
			found |= pass == 1 && !waits && !blocked[model->key];
		}
	}
	return found;
}

static void
check_may_start(const WorkItem *record, const Batch *batch)
{
	ModelRecord *model = model_of(record);

	CHECK(!model->done && !model->running && model->not_before <= now);
	CHECK(!record->alone || batch->count == 1);
	CHECK(record->held == held[record->key]);
	CHECK(!keeps_apart || record->partition == batch->first->partition);
	model->running = true;
	if (record->key == SCHEDULER_UNORDERED)
		return;

	for (const Batch *other = batches; other < batches + worker_count; other++)
	{
		for (const WorkItem *its = other->first; other != batch && its; its = its->next)
			CHECK(its->key != record->key);
	}
	for (const ModelRecord *earlier = partitions[record->partition].records; earlier < model;
		 earlier++)
		CHECK(earlier->key != model->key || earlier->done || earlier->running);
}

static void
start(Batch *batch)
{
	int max_records = 1 + random_below(40);
	size_t max_bytes = 1 + random_below(8000);
	bool expected = model_has_work();
	int count = 0;

	if (random_below(10) == 0)
		scheduler_gather(scheduler);
	if (random_below(2))
		CHECK(scheduler_has_work(scheduler, now) == expected);
	CHECK(scheduler_take(scheduler, now, max_records, max_bytes, batch) == expected);
	for (const WorkItem *record = batch->first; record; record = record->next, count++)
		check_may_start(record, batch);
	CHECK(count == batch->count && count <= max_records && (count > 0) == expected);
	CHECK(count <= 1 || batch->bytes <= max_bytes);
}

static void
finish(Batch *batch)
{
	int done = random_below(4) ? batch->count : random_below(batch->count);
	int64_t retry_at = done < batch->count && random_below(2) ? now + 1 + random_below(50) : 0;
	int index = 0;

	for (WorkItem *record = batch->first; record; record = record->next, index++)
	{
		ModelRecord *model = model_of(record);

		model->running = false;
		model->done = index < done;
		if (index == done && retry_at != 0)
		{
			model->not_before = retry_at;
			record->alone = true;
			if (record->key != SCHEDULER_UNORDERED && random_below(5) == 0)
			{
				bool twice = held[record->key] && held_for[record->key] != record->partition;

				held[record->key] = true;
				held_for[record->key] = twice ? -1 : record->partition;
				scheduler_hold_key(scheduler, record->key, record->partition);
			}
		}
	}
	unfinished -= done;
	scheduler_finish(scheduler, batch, done, retry_at);
}

static void
say_farewell(const WorkItem *record)
{
	ModelRecord *model = model_of(record);

	CHECK(!model->running && !model->done);
	model->done = true;
	unfinished--;
}

static void
drop(int32_t number)
{
	const ModelRecord *records = partitions[number].records;

	scheduler_drop_partition(scheduler, number, say_farewell);
	for (const ModelRecord *model = records; model < records + RECORDS; model++)
		CHECK(!model->submitted || model->done || model->running);
	for (int key = 0; key <= MAX_KEYS; key++)
		held[key] &= held_for[key] != number;
}

/* Keeps what the ledger would, checks it against the model, and starts again from it. */
static void
restart(void)
{
	for (int number = 0; number < partition_count; number++)
	{
		ModelPartition *partition = &partitions[number];
		OffsetSet *done = &partition->inherited;

		partition->fetched = scheduler_position(scheduler, number, partition->fetched, done);
		offsets_normalize(done, partition->fetched);
		partition->next = 0;
		for (ModelRecord *model = partition->records; model < partition->records + RECORDS; model++)
		{
			bool below = model->offset < partition->fetched;

			CHECK(model->done ==
				  (below || offsets_next_missing(done, model->offset) > model->offset));
			*model = (ModelRecord){.offset = model->offset, .key = model->key, .done = model->done};
			partition->next += below;
		}
	}
	scheduler_destroy(scheduler);
	scheduler = scheduler_create(keeps_apart);
	memset(batches, 0, sizeof(batches));
	memset(held, 0, sizeof(held));
}

static void
simulate(uint64_t seed)
{
	static const int key_counts[] = {1, 3, 20, MAX_KEYS};
	int keys;
	int unordered_percent;

	random_seed(seed);
	keys = key_counts[random_below(4)];
	unordered_percent = random_below(3) ? 0 : random_below(101);
	partition_count = 1 + random_below(MAX_PARTITIONS);
	worker_count = 1 + random_below(MAX_WORKERS);
	unfinished = partition_count * RECORDS;
	memset(partitions, 0, sizeof(partitions));
	for (int i = 0, offset = 0; i < unfinished; i++)
	{
		ModelRecord *model = &partitions[i / RECORDS].records[i % RECORDS];

		offset += random_below(5) ? 1 : 1 + random_below(9);
		model->offset = offset;
		model->key = random_below(100) < unordered_percent ? 0 : 1 + random_below(keys);
	}
	keeps_apart = random_below(3) == 0;
	scheduler = scheduler_create(keeps_apart);

	for (now = 1; unfinished > 0; now++)
	{
		int number = random_below(partition_count);
		Batch *batch = &batches[random_below(worker_count)];

		CHECK(now < 1000000);
		for (int n = random_below(12); n > 0 && partitions[number].next < RECORDS; n--)
			fetch(number);
		if (random_below(200) == 0)
			restart();
		else if (keeps_apart && random_below(40) == 0)
			drop(number);
		else if (batch->count > 0)
			finish(batch);
		else
			start(batch);
	}

	CHECK(scheduler_load(scheduler)->ready == 0 && scheduler_load(scheduler)->parked == 0);
	CHECK(scheduler_load(scheduler)->held_keys > 0 || scheduler_load(scheduler)->bytes == 0);
	restart();
	scheduler_destroy(scheduler);
	for (int number = 0; number < partition_count; number++)
		offsets_clear(&partitions[number].inherited);
}

static void
every_record_runs_once_and_in_key_order(void)
{
	for (uint64_t seed = 1; seed <= SEEDS; seed++)
		simulate(seed);
}

static void
a_busy_key_does_not_starve_another_partition(void)
{
	Batch batch;
	int taken = 0;

	scheduler = scheduler_create(false);
	for (int offset = 0; offset < 10000; offset++)
		submit(0, offset, 1, false);
	CHECK(scheduler_take(scheduler, 1, 10, SIZE_MAX, &batch));
	CHECK(!scheduler_has_work(scheduler, 1));
	submit(1, 0, 2, false);
	do
	{
		CHECK(batch.count == 10);
		scheduler_finish(scheduler, &batch, batch.count, 0);
		CHECK(++taken < 10 && scheduler_take(scheduler, 1, 10, SIZE_MAX, &batch));
	} while (batch.first->partition == 0);
	scheduler_destroy(scheduler);
}

static void
a_deep_partition_takes_turns_with_a_shallow_one(void)
{
	Batch first;
	Batch second;

	scheduler = scheduler_create(false);
	for (int offset = 0; offset < 10000; offset++)
		submit(0, offset, SCHEDULER_UNORDERED, false);
	submit(1, 0, SCHEDULER_UNORDERED, false);
	CHECK(scheduler_take(scheduler, 1, 10, SIZE_MAX, &first) && first.last->partition == 0);
	CHECK(scheduler_take(scheduler, 1, 10, SIZE_MAX, &second) && second.first->partition == 1);
	scheduler_destroy(scheduler);
}

int
main(int argc, char **argv)
{
	if (argc > 1)
	{
		simulate(strtoull(argv[1], NULL, 10));
		return 0;
	}
	RUN(every_record_runs_once_and_in_key_order);
	RUN(a_busy_key_does_not_starve_another_partition);
	RUN(a_deep_partition_takes_turns_with_a_shallow_one);
	return 0;
}
