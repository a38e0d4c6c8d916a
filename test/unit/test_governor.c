/*
 * test_governor.c
 *		The governor, on a simulated clock.
 */
#include "schedule/governor.h"
#include "support.h"

#define SECOND INT64_C(1000000)
#define BACKLOG 1000000

typedef enum Sharing
{
	SHARES_NOTHING,
	DEADLOCKS_IN_PARALLEL,
	QUEUES_IN_BATCHES
} Sharing;

static Governor governor;
static int64_t now;

static void
begin(int workers, double rate_limit)
{
	now = 1;
	governor_init(&governor, workers, 1000, rate_limit, now);
}

/* Runs a backlog for a time, and returns the percentage of it that had no contention. */
static int
run(int64_t duration, int64_t record_time, Sharing sharing)
{
	int64_t steps = duration / GOVERNOR_SAMPLE_INTERVAL;
	int64_t calm = 0;

	for (int64_t step = 0; step < steps; step++, now += GOVERNOR_SAMPLE_INTERVAL)
	{
		int size = governor_batch_size(&governor, BACKLOG, now);
		int busy = governor_width(&governor);
		bool deadlock = sharing == DEADLOCKS_IN_PARALLEL && busy > 1;
		bool queue = sharing == QUEUES_IN_BATCHES && size > 1;
		BatchReport report = {.records = deadlock ? 0 : size,
							  .time = size * record_time,
							  .fastest_call = record_time,
							  .collided = deadlock};

		governor_sample(&governor, busy, deadlock || queue ? busy - 1 : 0, now);
		governor_batch_ended(&governor, &report, busy - 1, now);
		calm += !deadlock && !queue;
	}
	return (int) (100 * calm / steps);
}

static void
a_batch_starts_at_one_record_and_is_sized_by_time(void)
{
	begin(4, 0);
	CHECK(governor_batch_size(&governor, BACKLOG, now) == 1);
	run(SECOND, 4000, SHARES_NOTHING);
	CHECK(governor_batch_size(&governor, BACKLOG, now) == 25);
	run(SECOND, 10, SHARES_NOTHING);
	CHECK(governor_batch_size(&governor, BACKLOG, now) == 1000);
	CHECK(!governor_is_throttling(&governor));
}

/* Runs that many batches of a backlog, each up to `jitter` longer.  Returns their mean size. */
static double
run_with_costs(int batches, int64_t fixed, int64_t each, int64_t jitter)
{
	int64_t records = 0;

	for (int i = 0; i < batches; i++)
	{
		int size = governor_batch_size(&governor, BACKLOG, now);
		int64_t time = fixed + size * each + jitter * (i * 7 % 11) / 10;
		BatchReport report = {.records = size, .time = time, .fastest_call = time / size};

		governor_batch_started(&governor, size);
		now += time;
		governor_batch_ended(&governor, &report, 0, now);
		records += size;
	}
	return (double) records / batches;
}

static void
a_fixed_cost_does_not_keep_batches_small(void)
{
	for (int64_t fixed = 25000; fixed < 10 * SECOND; fixed *= 2)
	{
		begin(1, 0);
		(void) run_with_costs(20, fixed, 1, fixed / 10);
		CHECK(run_with_costs(100, fixed, 1, fixed / 10) == 1000);
	}
}

static void
records_may_add_as_much_as_the_fixed_cost_up_to_a_second(void)
{
	begin(1, 0);
	(void) run_with_costs(20, 200000, 1000, 0);
	CHECK(run_with_costs(10, 200000, 1000, 0) == 200);

	begin(1, 0);
	(void) run_with_costs(20, 20 * SECOND, 100000, 0);
	CHECK(run_with_costs(10, 20 * SECOND, 100000, 0) == 10);
}

static void
a_cost_for_each_record_keeps_batches_small(void)
{
	begin(1, 0);
	CHECK(run_with_costs(1000, 0, 200000, 20000) < 1.05);

	/* The first call is slow, as when it has to connect. */
	begin(1, 0);
	(void) run_with_costs(1, 5 * SECOND, 0, 0);
	(void) run_with_costs(10, 0, 10000, 0);
	CHECK(run_with_costs(100, 0, 10000, 0) <= 12);
}

static void
batches_follow_costs_that_change(void)
{
	begin(1, 0);
	(void) run_with_costs(20, 0, 10, 0);
	(void) run_with_costs(80, 200000, 0, 0);
	CHECK(run_with_costs(10, 200000, 0, 0) == 1000);
	(void) run_with_costs(10, 0, 200000, 0);
	CHECK(run_with_costs(100, 0, 200000, 0) < 1.05);
	(void) run_with_costs(50, 600000, 0, 0);
	CHECK(run_with_costs(10, 600000, 0, 0) == 1000);
}

static void
a_backlog_after_a_trickle_gets_large_batches_at_once(void)
{
	BatchReport report = {.records = 1, .time = 200000, .fastest_call = 200000};

	begin(1, 0);
	for (int i = 0; i < 1000; i++)
	{
		governor_batch_started(&governor, 1);
		governor_batch_ended(&governor, &report, 0, now);
	}
	(void) run_with_costs(6, 200000, 0, 0);
	CHECK(governor_batch_size(&governor, BACKLOG, now) == 1000);
}

static void
slow_work_is_shared_out_and_fast_work_is_not(void)
{
	begin(4, 0);
	run(SECOND, 4000, SHARES_NOTHING);
	CHECK(governor_batch_size(&governor, 8, now) == 2);
	run(SECOND, 10, SHARES_NOTHING);
	CHECK(governor_batch_size(&governor, 8, now) >= 8);
}

static void
fast_batches_that_deadlock_run_one_at_a_time_until_they_stop(void)
{
	begin(16, 0);
	run(2 * SECOND, 10, DEADLOCKS_IN_PARALLEL);
	CHECK(run(120 * SECOND, 10, DEADLOCKS_IN_PARALLEL) >= 99);
	CHECK(governor_batch_size(&governor, BACKLOG, now) == 1000);
	run(65 * SECOND, 10, SHARES_NOTHING);
	CHECK(governor_width(&governor) == 16);
}

static void
slow_batches_that_queue_shrink_and_keep_their_workers(void)
{
	begin(16, 0);
	run(2 * SECOND, 10000, QUEUES_IN_BATCHES);
	CHECK(run(120 * SECOND, 10000, QUEUES_IN_BATCHES) >= 98);
	CHECK(governor_width(&governor) == 16);
	run(65 * SECOND, 10000, SHARES_NOTHING);
	CHECK(governor_batch_size(&governor, BACKLOG, now) == 10);
}

static void
the_rate_limit_holds_for_small_and_large_rates(void)
{
	static const int64_t rates[] = {2, 50, 20000};

	for (int i = 0; i < 3; i++)
	{
		int64_t records = 0;

		begin(4, (double) rates[i]);
		while (now < 10 * SECOND)
		{
			int size = governor_batch_size(&governor, BACKLOG, now);
			BatchReport report = {.records = size, .time = size, .fastest_call = 1};

			if (size == 0)
			{
				CHECK(governor_next_batch_at(&governor) > now);
				now = governor_next_batch_at(&governor);
				continue;
			}
			governor_batch_started(&governor, size);
			governor_batch_ended(&governor, &report, 0, now);
			records += size;
		}
		CHECK(records <= 10 * rates[i] + 1 && records >= 10 * rates[i] * 99 / 100);
	}
}

/* Each batch is running or ready to for `share` of its time.  Returns the widest that it got. */
static int
run_on_cores(int64_t duration, double share)
{
	int widest = 0;

	for (int64_t until = now + duration; now < until;)
	{
		int busy = governor_width(&governor);
		int64_t time = governor_watch_time(&governor, busy);

		CHECK(time > 0);
		now += time;
		governor_watched(&governor, busy, share * busy, time);
		widest = busy > widest ? busy : widest;
	}
	return widest;
}

static void
fast_batches_that_compute_run_about_two_a_core_and_those_that_wait_all_at_once(void)
{
	begin(500, 0);
	governor_set_cores(&governor, 4);
	run(SECOND, 10, SHARES_NOTHING);
	CHECK(run_on_cores(60 * SECOND, 0.8) == 10);
	CHECK(governor_lacks_cores(&governor));
	CHECK(governor_batch_size(&governor, 5000, now) == 500);

	CHECK(run_on_cores(4 * SECOND, 0.001) == 500);
	CHECK(!governor_lacks_cores(&governor));
	(void) run_on_cores(SECOND, 1);
	CHECK(governor_width(&governor) == 8);
}

static void
the_cores_hardly_delay_a_new_stream_that_waits_and_never_a_slow_one(void)
{
	begin(500, 0);
	governor_set_cores(&governor, 2);
	CHECK(run_on_cores(SECOND / 5, 0) == 500);

	begin(500, 0);
	governor_set_cores(&governor, 2);
	run(SECOND, 4000, SHARES_NOTHING);
	CHECK(governor_width(&governor) == 500);
	(void) run_on_cores(10 * SECOND, 0.3);
	CHECK(governor_width(&governor) == 500);
}

static void
a_processor_that_looks_slow_but_computes_is_held_to_the_cores(void)
{
	begin(500, 0);
	governor_set_cores(&governor, 2);
	run(SECOND, 4000, SHARES_NOTHING);
	(void) run_on_cores(SECOND, 1);
	CHECK(governor_width(&governor) == 4);
	CHECK(run_on_cores(60 * SECOND, 0.5) == 8);
	CHECK(run_on_cores(5 * SECOND, 0) == 500);
}

int
main(void)
{
	RUN(a_batch_starts_at_one_record_and_is_sized_by_time);
	RUN(a_fixed_cost_does_not_keep_batches_small);
	RUN(records_may_add_as_much_as_the_fixed_cost_up_to_a_second);
	RUN(a_cost_for_each_record_keeps_batches_small);
	RUN(batches_follow_costs_that_change);
	RUN(a_backlog_after_a_trickle_gets_large_batches_at_once);
	RUN(slow_work_is_shared_out_and_fast_work_is_not);
	RUN(fast_batches_that_deadlock_run_one_at_a_time_until_they_stop);
	RUN(slow_batches_that_queue_shrink_and_keep_their_workers);
	RUN(the_rate_limit_holds_for_small_and_large_rates);
	RUN(fast_batches_that_compute_run_about_two_a_core_and_those_that_wait_all_at_once);
	RUN(the_cores_hardly_delay_a_new_stream_that_waits_and_never_a_slow_one);
	RUN(a_processor_that_looks_slow_but_computes_is_held_to_the_cores);
	return 0;
}
