/*
 * governor.h
 *		Decides how large a batch is and how many run at once.
 *
 * Times are microseconds on any one clock.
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
	int active; /* how many batches contention allows at once */
	int room;	/* how many the cores have room for */
	int least_room;
	bool cores_are_full;
	bool computes;
	int64_t watch_time;

	int max_workers;
	int max_batch;
	double rate_limit;

	double record_time; /* running mean; 0 until measured */
	double unloaded_time;
	double single_time; /* of a batch of one record */
	double extra_time;	/* that each further record adds; 0 while that is not known */
	int singles;		/* how many batches in a row have had one record */
	int ramp;			/* the batch size that experience supports so far */
	int batch_cap;		/* the one that contention allows */

	double tokens;
	int64_t tokens_at;

	/* What has been seen since the last verdict. */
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
	int cut_backlog; /* batches that began before the last cut, and say nothing about it */
} Governor;

/* `rate_limit` is in records a second; 0 is none. */
extern void governor_init(Governor *governor, int workers, int batch_size, double rate_limit,
						  int64_t now);

/* Without this, or with 0, the cores set no limit. */
extern void governor_set_cores(Governor *governor, int cores);

/* How many batches may run at once. */
extern int governor_width(const Governor *governor);

/* The most records for the next batch, when `waiting` could run; 0 while the rate limit says no. */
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

/* Of those, `runnable` were running or waiting for a core, on average over that time. */
extern void governor_watched(Governor *governor, int busy, double runnable, int64_t time);

/* Whether contention is holding the stream back, and whether the cores are. */
extern bool governor_is_throttling(const Governor *governor);
extern bool governor_lacks_cores(const Governor *governor);

#endif
