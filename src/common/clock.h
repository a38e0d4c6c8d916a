/*
 * clock.h
 *		Microseconds on a clock that never jumps, and is the same in every process.
 */
#ifndef KAFKASTREAM_COMMON_CLOCK_H
#define KAFKASTREAM_COMMON_CLOCK_H

#include <time.h>

typedef int64 Instant;

#define MILLISECONDS(n) (INT64CONST(1000) * (n))
#define SECONDS(n) (INT64CONST(1000000) * (n))
#define NEVER PG_INT64_MAX

static inline Instant
clock_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return SECONDS(now.tv_sec) + now.tv_nsec / 1000;
}

/* clock_coarse() is several times cheaper than clock_now(), and behind it by up to this much. */
#define CLOCK_TICK MILLISECONDS(10)

static inline Instant
clock_coarse(void)
{
#ifdef CLOCK_MONOTONIC_COARSE
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
	return SECONDS(now.tv_sec) + now.tv_nsec / 1000;
#else
	return clock_now();
#endif
}

/* The milliseconds left until `until`, for WaitLatch(): rounded up, and a minute at most. */
static inline long
clock_timeout(Instant until, Instant now)
{
	return until <= now ? 0 : (long) ((Min(until - now, SECONDS(60)) + 999) / 1000);
}

/*
 * The delay after that many failures in a row: `first`, then twice as long each time, up to `most`.
 * A `first` that is above `most` is returned as it is.
 */
static inline int64
clock_backoff(int64 first, int failures, int64 most)
{
	int64 delay = first;

	while (--failures > 0 && delay > 0 && delay < most)
		delay = Min(2 * delay, most);
	return delay;
}

#endif
