/*
 * timer_scope.h
 *		Lets a user's function set and cancel the timers of the keys that it is called for.
 */
#ifndef KAFKASTREAM_TIME_TIMER_SCOPE_H
#define KAFKASTREAM_TIME_TIMER_SCOPE_H

#include "stream/stream.h"
#include "time/timer_table.h"

/* A key for which a user's function is called, on account of one record or one timer. */
typedef struct TimerKey
{
	const bytea *bytes; /* NULL for a record without a key */
	uint64 hash;
	TimestampTz now; /* event timers before this time can be neither cancelled nor replaced */
	DueKey *due;	 /* if not NULL, its `from` is lowered when a timer is set that is due too */
} TimerKey;

typedef struct TimerScope TimerScope;

/* There is one scope at a time.  An error that aborts the (sub)transaction ends it too. */
extern TimerScope *timer_scope_begin(const Stream *stream);
extern void timer_scope_end(TimerScope *scope);

extern TimerTable *timer_scope_table(const TimerScope *scope);

/*
 * Says which keys the next call is for.  No two may have the same hash.  A function that
 * `takes_many` must name the key of each timer, even if it has got only one.
 */
extern void timer_scope_use(TimerScope *scope, const TimerKey *keys, int count, bool takes_many);

/* Writes the changes so far to the table.  timer_scope_end() does that too. */
extern void timer_scope_flush(TimerScope *scope);

#endif
