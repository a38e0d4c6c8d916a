/*
 * throttle.c
 *		Decides how many calls may be open, and when the next may start.
 *
 * A service that refuses some calls is overloaded.  We halve the calls that may be open, at most
 * once in the time that a call takes, and allow one more for every eight that get through.
 *
 * A service that refuses OUTAGE_FAILURES in a row is down.  We then send one call at a time, at
 * growing intervals, without waiting for the last.  The first that gets through ends the outage.
 * After that, each call that gets through allows one more.
 *
 * In either case, no call starts before a Retry-After has passed.
 */
#include "postgres.h"

#include "http/throttle.h"

#define OUTAGE_FAILURES 8
#define FIRST_PROBE_DELAY MILLISECONDS(100)
#define LONGEST_PROBE_DELAY SECONDS(3)

#define CAREFUL_GROWTH 0.125

/* After an outage, this share of in_flight starts at once. */
#define RESTART_SHARE 8

/* rate_limit allows a burst of this many seconds' records. */
#define BURST_SECONDS 0.1

static bool
is_outage(const Throttle *throttle)
{
	return throttle->failures >= OUTAGE_FAILURES;
}

void
throttle_init(Throttle *throttle, int in_flight, double rate_limit, Instant now)
{
	*throttle = (Throttle){.in_flight = in_flight,
						   .allowed = in_flight,
						   .rate_limit = rate_limit,
						   .tokens = 1,
						   .tokens_at = now};
}

Instant
throttle_next_call_at(const Throttle *throttle, int open)
{
	Instant at = Max(throttle->paused_until, is_outage(throttle) ? throttle->probe_at : 0);

	if (open >= (is_outage(throttle) ? throttle->in_flight : (int) throttle->allowed))
		return NEVER;
	if (throttle->rate_limit > 0 && throttle->tokens < 1)
		at = Max(at, throttle->tokens_at + 1 +
						 (int64) Min((1 - throttle->tokens) / throttle->rate_limit * 1e6, 1e15));
	return at;
}

int
throttle_records(Throttle *throttle, Instant now)
{
	if (throttle->rate_limit <= 0)
		return PG_INT32_MAX;
	throttle->tokens =
		Min(throttle->tokens + throttle->rate_limit * (double) (now - throttle->tokens_at) / 1e6,
			Max(throttle->rate_limit * BURST_SECONDS, 1));
	throttle->tokens_at = now;
	return (int) Min(Max(throttle->tokens, 1), PG_INT32_MAX);
}

void
throttle_started(Throttle *throttle, int records, Instant now)
{
	throttle->tokens -= records;
	if (is_outage(throttle))
		throttle->probe_at =
			now + clock_backoff(FIRST_PROBE_DELAY, ++throttle->probes, LONGEST_PROBE_DELAY);
}

void
throttle_succeeded(Throttle *throttle)
{
	/* An overloaded service also refuses many in a row, but then answers the calls that it has. */
	if (throttle->probes > 1)
	{
		throttle->allowed = Max(throttle->allowed, (double) throttle->in_flight / RESTART_SHARE);
		throttle->growth = 1;
	}
	throttle->probes = 0;
	throttle->failures = 0;
	throttle->allowed = Min(throttle->allowed + throttle->growth, throttle->in_flight);
}

void
throttle_failed(Throttle *throttle, int open, Instant began, int64 retry_after, Instant now)
{
	throttle->paused_until = Max(throttle->paused_until, now + retry_after);
	throttle->growth = CAREFUL_GROWTH;
	if (began >= throttle->lowered_at)
	{
		throttle->allowed = Max(Min(throttle->allowed, Max(open, OUTAGE_FAILURES)) / 2, 1);
		throttle->lowered_at = now + 1;
	}
	throttle->failures += !is_outage(throttle);
}

bool
throttle_is_backing_off(const Throttle *throttle, Instant now)
{
	return is_outage(throttle) || throttle->allowed < throttle->in_flight ||
		   now < throttle->paused_until;
}
