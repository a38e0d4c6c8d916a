/*
 * governor.h
 *		Decides how large a batch is and how many run at once.
 *
 * The consumer asks how many batches may run and how large the next may be, and reports how each
 * batch went and what its workers wait for.  governor.c explains the rules.  All times are in
 * microseconds, on any one clock.
 */
#ifndef KAFKASTREAM_GOVERNOR_H
#define KAFKASTREAM_GOVERNOR_H

#include <stdbool.h>
#include <stdint.h>

/* A batch is sized so that its records take about this long, beyond its fixed cost. */
#define GOVERNOR_BATCH_TIME 100000

/* How often, at most, the caller should sample lock waits. */
#define GOVERNOR_SAMPLE_INTERVAL 10000

typedef struct BatchReport
{
	int records;		  /* that were committed */
	int64_t time;		  /* spent on them, commits left out */
	int64_t fastest_call; /* for one record; the cost without lock waits */
	bool failed;		  /* it ended at a record that failed */
	bool collided;		  /* with another transaction: a deadlock or the like */
} BatchReport;

/* Read `record_time`; the rest is private. */
typedef struct Governor
{
	int active;			  /* how many batches contention allows at once */
	int core_limit;		  /* how many batches the cores have room for */
	int least_core_limit; /* core_limit never falls below this */
	bool cores_are_full;
	bool is_cpu_bound; /* even if the processor looks slow */
	int64_t watch_time;

	int max_workers;
	int max_batch;
	double rate_limit;

	double record_time;	  /* running mean; 0 until measured */
	double unloaded_time; /* for a record that waits for no lock */
	double single_time;	  /* of a batch of one record */
	double extra_time;	  /* that each further record adds; 0 while that is not known */
	int singles;		  /* how many batches in a row have had one record */
	int ramp;			  /* the batch size that experience supports so far */
	int batch_cap;		  /* the batch size that contention allows */

	double tokens; /* records that the rate limit allowed at tokens_at */
	int64_t tokens_at;

	/* What has been seen in the current window. */
	int64_t window_start;
	int busy_samples;
	int waiting_samples;
	int batches;
	int collisions;

	int64_t probe_at;
	int64_t probe_interval;
	bool probing;
	int active_before; /* where a failed probe goes back to */
	int batch_cap_before;
	int stale_batches; /* began before the last back-off, and so say nothing about it */
} Governor;

/* `rate_limit` is in records a second; 0 is none. */
extern void governor_init(Governor *governor, int workers, int batch_size, double rate_limit,
						  int64_t now);

/* Says how many cores the workers can use.  Without this, or with 0, the cores set no limit. */
extern void governor_set_cores(Governor *governor, int cores);

/* How many batches may run at once. */
extern int governor_width(const Governor *governor);

/*
 * The most records for the next batch, given that `waiting` records could run.  Returns 0 while the
 * rate limit allows no batch.
 */
extern int governor_batch_size(Governor *governor, int64_t waiting, int64_t now);

/* About how long that many records will take, up to a minute. */
extern int64_t governor_time_for(const Governor *governor, int64_t records);

/* When the rate limit next lets a batch through. */
extern int64_t governor_next_batch_at(const Governor *governor);

extern void governor_batch_started(Governor *governor, int records);

/* `busy` counts the other batches that are running. */
extern void governor_batch_ended(Governor *governor, const BatchReport *report, int busy,
								 int64_t now);

/* Of `busy` workers, `waiting` wait for a lock that another of them holds. */
extern void governor_sample(Governor *governor, int busy, int waiting, int64_t now);

/* For how long the caller should watch its `busy` workers' use of the cores; 0 if not at all. */
extern int64_t governor_watch_time(const Governor *governor, int busy);

/* Reports that `runnable` of `busy` workers were running or waiting for a core, on average. */
extern void governor_watched(Governor *governor, int busy, double runnable, int64_t time);

/* Whether contention is holding the stream back, and whether the cores are. */
extern bool governor_is_throttling(const Governor *governor);
extern bool governor_lacks_cores(const Governor *governor);

#endif
