/*
 * throttle.h
 *		Decides how many calls may be open, and when the next may start.
 */
#ifndef KAFKASTREAM_HTTP_THROTTLE_H
#define KAFKASTREAM_HTTP_THROTTLE_H

#include "common/clock.h"

typedef struct Throttle
{
	int in_flight;		/* the stream's setting */
	double allowed;		/* how many may be open now */
	double growth;		/* of `allowed`, for each call that gets through */
	Instant lowered_at; /* calls that began earlier say nothing about `allowed` */
	int failures;		/* since the last call that got through */
	int probes;			/* made during this outage */
	Instant probe_at;
	Instant paused_until;

	double rate_limit; /* records a second, or 0 */
	double tokens;
	Instant tokens_at;
} Throttle;

extern void throttle_init(Throttle *throttle, int in_flight, double rate_limit, Instant now);

/* When the next call may start, if `open` are open; NEVER if one of those must end first. */
extern Instant throttle_next_call_at(const Throttle *throttle, int open);

/* The most records that rate_limit allows in a call now.  It is at least 1. */
extern int throttle_records(Throttle *throttle, Instant now);

extern void throttle_started(Throttle *throttle, int records, Instant now);

/* A call has got an answer that is about its records, even a 500. */
extern void throttle_succeeded(Throttle *throttle);

/* A call that began at `began` has found the service down or overloaded.  `open` includes it. */
extern void throttle_failed(Throttle *throttle, int open, Instant began, int64 retry_after,
							Instant now);

/* Whether the service, and not a setting, is what keeps calls from starting. */
extern bool throttle_is_backing_off(const Throttle *throttle, Instant now);

#endif
