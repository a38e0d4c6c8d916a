/*
 * simulate_scheduler.c
 *		Drives the scheduler at random and compares it with a plain model at every step.
 *
 * A run has gaps between offsets, timers (items without an offset), batches that finish any subset
 * of their keys, retries, records that run alone, held keys, partitions that
 * are dropped, and restarts from nothing but the stored positions and done ranges.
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
#define MAX_BATCH 40

typedef struct ModelRecord
{
	int64_t offset; /* for a timer, one that no record has: it says when the timer is submitted */
	uint64_t key;
	bool is_timer;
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
static int attached;
static bool is_dropping;

static ModelRecord *
model_of(const WorkItem *record)
{
	ModelRecord *model = record->attachment;

	CHECK(record->offset == (model->is_timer ? ITEM_NO_OFFSET : model->offset));
	return model;
}

static void
detach(WorkItem *record, void *unused)
{
	ModelRecord *model = model_of(record);

	(void) unused;
	attached--;
	if (!is_dropping)
		return;
	CHECK(!model->running && !model->done);
	model->done = true;
	unfinished--;
}

static WorkItem *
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
	return record;
}

static void
submit_model(int number, ModelRecord *model)
{
	int64_t offset = model->is_timer ? ITEM_NO_OFFSET : model->offset;

	submit(number, offset, model->key, random_below(50) == 0)->attachment = model;
	attached++;
	model->submitted = true;
}

static void
fetch(int number)
{
	ModelPartition *partition = &partitions[number];
	ModelRecord *model = &partition->records[partition->next++];

	partition->fetched = model->offset + 1;
	if (model->is_timer
			? !model->done
			: offsets_next_missing(&partition->inherited, model->offset) == model->offset)
		submit_model(number, model);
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
			if (waits && model->key != ITEM_UNORDERED)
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
	if (record->key == ITEM_UNORDERED)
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
	int max_records = 1 + random_below(MAX_BATCH);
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

/* The item failed: its key waits, and may be put on hold. */
static void
fail(const Batch *batch, WorkItem *record)
{
	model_of(record)->not_before = now + 1 + random_below(50);
	scheduler_delay(scheduler, batch, record, model_of(record)->not_before);
	record->alone = true;
	if (record->key != ITEM_UNORDERED && random_below(5) == 0)
	{
		bool twice = held[record->key] && held_for[record->key] != record->partition;

		held[record->key] = true;
		held_for[record->key] = twice ? -1 : record->partition;
		scheduler_hold_key(scheduler, record->key, record->partition);
	}
}

/* Each key's items are done up to some point, and returned after that. */
static void
settle(Batch *batch)
{
	static const uint8_t steps[] = {ITEM_DONE, ITEM_RETURNED};
	int trouble_percent = random_below(4) ? 0 : random_below(60);
	uint8_t step_of_key[MAX_KEYS + 1] = {0};
	uint8_t outcomes[MAX_BATCH];
	int index = 0;

	for (WorkItem *record = batch->first; record; record = record->next, index++)
	{
		ModelRecord *model = model_of(record);
		int before = record->key == ITEM_UNORDERED ? 0 : step_of_key[record->key];
		int step = before;

		if (step == 0 && random_below(100) < trouble_percent)
			step++;
		step_of_key[record->key] = (uint8_t) step;
		outcomes[index] = steps[step];
		model->done = steps[step] == ITEM_DONE;
		model->running = false;
		unfinished -= model->done;
		if (before == 0 && steps[step] == ITEM_RETURNED && random_below(2))
			fail(batch, record);
	}
	scheduler_settle(scheduler, batch, outcomes);
	CHECK(batch->count == 0);
}

static void
drop(int32_t number)
{
	const ModelRecord *records = partitions[number].records;

	is_dropping = true;
	scheduler_drop_partition(scheduler, number);
	is_dropping = false;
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

			CHECK(model->is_timer ||
				  model->done ==
					  (below || offsets_next_missing(done, model->offset) > model->offset));
			model->submitted = model->running = false;
			model->not_before = 0;
			partition->next += below;
		}
	}
	scheduler_destroy(scheduler);
	CHECK(attached == 0);
	scheduler = scheduler_create(keeps_apart, detach, NULL);
	memset(batches, 0, sizeof(batches));
	memset(held, 0, sizeof(held));

	/* An unfinished timer does not hold its partition back, and comes again from its own table. */
	for (int number = 0; number < partition_count; number++)
	{
		for (int i = 0; i < partitions[number].next; i++)
		{
			ModelRecord *model = &partitions[number].records[i];

			if (!model->done)
				submit_model(number, model);
		}
	}
}

static void
simulate(uint64_t seed)
{
	static const int key_counts[] = {1, 3, 20, MAX_KEYS};
	int keys;
	int unordered_percent;
	int timer_percent;

	random_seed(seed);
	keys = key_counts[random_below(4)];
	unordered_percent = random_below(3) ? 0 : random_below(101);
	timer_percent = random_below(2) ? 0 : random_below(50);
	partition_count = 1 + random_below(MAX_PARTITIONS);
	worker_count = 1 + random_below(MAX_WORKERS);
	unfinished = partition_count * RECORDS;
	memset(partitions, 0, sizeof(partitions));
	for (int i = 0, offset = 0; i < unfinished; i++)
	{
		ModelRecord *model = &partitions[i / RECORDS].records[i % RECORDS];

		offset += random_below(5) ? 1 : 1 + random_below(9);
		model->offset = offset;
		model->is_timer = random_below(100) < timer_percent;
		model->key = random_below(100) < unordered_percent ? 0 : 1 + random_below(keys);
	}
	keeps_apart = random_below(3) == 0;
	scheduler = scheduler_create(keeps_apart, detach, NULL);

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
			settle(batch);
		else
			start(batch);
	}

	CHECK(scheduler_load(scheduler)->ready == 0 && scheduler_load(scheduler)->parked == 0);
	CHECK(scheduler_work_bytes(scheduler) == 0);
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
	uint8_t all_done[10];
	Batch batch;
	int taken = 0;

	memset(all_done, ITEM_DONE, sizeof(all_done));
	scheduler = scheduler_create(false, detach, NULL);
	for (int offset = 0; offset < 10000; offset++)
		submit(0, offset, 1, false);
	CHECK(scheduler_take(scheduler, 1, 10, SIZE_MAX, &batch));
	CHECK(!scheduler_has_work(scheduler, 1));
	submit(1, 0, 2, false);
	do
	{
		CHECK(batch.count == 10);
		scheduler_settle(scheduler, &batch, all_done);
		CHECK(++taken < 10 && scheduler_take(scheduler, 1, 10, SIZE_MAX, &batch));
	} while (batch.first->partition == 0);
	scheduler_destroy(scheduler);
}

static void
a_deep_partition_takes_turns_with_a_shallow_one(void)
{
	Batch first;
	Batch second;

	scheduler = scheduler_create(false, detach, NULL);
	for (int offset = 0; offset < 10000; offset++)
		submit(0, offset, ITEM_UNORDERED, false);
	submit(1, 0, ITEM_UNORDERED, false);
	CHECK(scheduler_take(scheduler, 1, 10, SIZE_MAX, &first) && first.last->partition == 0);
	CHECK(scheduler_take(scheduler, 1, 10, SIZE_MAX, &second) && second.first->partition == 1);
	scheduler_destroy(scheduler);
}

/* Partition 1 starts 3,000 later than partition 0, and partition 2 far later. */
static int64_t
staggered_time(const WorkItem *record)
{
	static const int64_t starts[] = {0, 3000, 1000000};

	return starts[record->partition] + record->offset;
}

static void
merged_batches_cover_a_short_time_and_keep_each_partition_in_order(void)
{
	static uint8_t all_done[2000];
	int64_t next[3] = {0};
	Batch batch;

	memset(all_done, ITEM_DONE, sizeof(all_done));
	scheduler = scheduler_create(false, detach, NULL);
	scheduler_merge_by(scheduler, staggered_time);
	for (int i = 0; i < 30000; i++)
		submit(2 - i / 10000, i % 10000, ITEM_UNORDERED, false);

	while (scheduler_take(scheduler, 1, 2000, SIZE_MAX, &batch))
	{
		for (const WorkItem *item = batch.first; item; item = item->next)
			CHECK(item->offset == next[item->partition]++);
		scheduler_settle(scheduler, &batch, all_done);

		/* While both have records for the same time, neither gets far ahead of the other. */
		if (next[0] > 4000 && next[0] < 10000)
			CHECK(llabs(next[0] - (3000 + next[1])) <= 512 && next[2] < 1000);
	}
	CHECK(next[0] == 10000 && next[1] == 10000 && next[2] == 10000);
	scheduler_destroy(scheduler);
}

static int64_t
no_time_yet(const WorkItem *record)
{
	(void) record;
	return INT64_MIN;
}

static void
work_of_no_partition_goes_before_records_of_the_lowest_rank(void)
{
	static uint8_t all_done[2000];
	const WorkItem *call;
	Batch batch;

	memset(all_done, ITEM_DONE, sizeof(all_done));
	scheduler = scheduler_create(false, detach, NULL);
	scheduler_merge_by(scheduler, no_time_yet);
	for (int i = 0; i < 40000; i++)
		submit(i / 10000, i % 10000, ITEM_UNORDERED, false);
	call = submit(ITEM_NO_PARTITION, ITEM_NO_OFFSET, ITEM_UNORDERED, true);

	CHECK(scheduler_take(scheduler, 1, 2000, SIZE_MAX, &batch));
	scheduler_settle(scheduler, &batch, all_done);
	CHECK(scheduler_take(scheduler, 1, 2000, SIZE_MAX, &batch) && batch.first == call);
	scheduler_destroy(scheduler);
}

static void
a_timer_waits_for_its_key_and_holds_no_position(void)
{
	Batch calls[2];
	Batch next;

	scheduler = scheduler_create(false, detach, NULL);
	submit(0, 0, 1, false);
	submit(0, 1, 2, false);
	CHECK(scheduler_take(scheduler, 1, 1, SIZE_MAX, &calls[0]));
	CHECK(scheduler_take(scheduler, 1, 1, SIZE_MAX, &calls[1]));
	submit(0, ITEM_NO_OFFSET, 1, false);
	submit(0, ITEM_NO_OFFSET, 2, false);

	scheduler_settle(scheduler, &calls[1], (const uint8_t[]){ITEM_DONE});
	CHECK(scheduler_position(scheduler, 0, 2, NULL) == 0);
	CHECK(scheduler_take(scheduler, 1, 10, SIZE_MAX, &next));
	CHECK(next.count == 1 && next.first->key == 2 && !scheduler_has_work(scheduler, 1));

	scheduler_settle(scheduler, &calls[0], (const uint8_t[]){ITEM_DONE});
	CHECK(scheduler_position(scheduler, 0, 2, NULL) == 2 && scheduler_has_work(scheduler, 1));
	scheduler_destroy(scheduler);
}

/* Each key goes into its batch without a queue, and gets one there for another reason. */
static void
a_lone_key_stays_busy_when_it_gets_a_queue(void)
{
	Batch first;
	Batch next;

	scheduler = scheduler_create(false, detach, NULL);
	for (int offset = 0; offset < 4; offset++)
		submit(0, offset, 1 + offset, false);
	submit(0, 4, 1, false);
	CHECK(scheduler_take(scheduler, 1, 10, SIZE_MAX, &first) && first.count == 5);
	submit(0, 5, 2, false);
	scheduler_hold_key(scheduler, 3, 0);
	submit(0, 6, 3, false);
	CHECK(!scheduler_has_work(scheduler, 1));

	scheduler_settle(scheduler, &first,
					 (const uint8_t[]){ITEM_DONE, ITEM_DONE, ITEM_DONE, ITEM_RETURNED, ITEM_DONE});
	CHECK(scheduler_take(scheduler, 1, 10, SIZE_MAX, &next) && next.count == 3);
	for (const WorkItem *item = next.first; item; item = item->next)
		CHECK(item->offset >= 3 && item->offset != 4 && item->held == (item->offset == 6));
	scheduler_destroy(scheduler);
}

static void
work_of_no_partition_takes_turns_and_runs_after_the_records(void)
{
	Batch batch;
	WorkItem *timer;
	int records;

	scheduler = scheduler_create(false, detach, NULL);
	timer = submit(ITEM_NO_PARTITION, ITEM_NO_OFFSET, 1, false);
	for (int offset = 0; offset < 10000; offset++)
		submit(7, offset, offset + 1, false);
	CHECK(scheduler_take(scheduler, 1, 3, SIZE_MAX, &batch) && batch.first == timer);
	CHECK(scheduler_put_records_first(&batch, &records) == timer);
	CHECK(records == 2 && batch.first->offset == 0 && batch.last == timer && !timer->next);
	scheduler_settle(scheduler, &batch, (const uint8_t[]){ITEM_DONE, ITEM_DONE, ITEM_DONE});

	timer = submit(ITEM_NO_PARTITION, ITEM_NO_OFFSET, ITEM_UNORDERED, false);
	CHECK(scheduler_take(scheduler, 1, 1, SIZE_MAX, &batch));
	CHECK(!scheduler_put_records_first(&batch, &records) && records == 1);
	scheduler_settle(scheduler, &batch, (const uint8_t[]){ITEM_DONE});
	CHECK(scheduler_take(scheduler, 1, 1, SIZE_MAX, &batch) && batch.first == timer);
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
	RUN(a_timer_waits_for_its_key_and_holds_no_position);
	RUN(a_lone_key_stays_busy_when_it_gets_a_queue);
	RUN(work_of_no_partition_takes_turns_and_runs_after_the_records);
	RUN(a_busy_key_does_not_starve_another_partition);
	RUN(a_deep_partition_takes_turns_with_a_shallow_one);
	RUN(merged_batches_cover_a_short_time_and_keep_each_partition_in_order);
	RUN(work_of_no_partition_goes_before_records_of_the_lowest_rank);
	return 0;
}
