/*
 * watchdog.h
 *		Names what a stream waits for, when it has had work and made no progress for a while.
 */
#ifndef KAFKASTREAM_CONSUMER_WATCHDOG_H
#define KAFKASTREAM_CONSUMER_WATCHDOG_H

#include "consumer/pool.h"

/* Call it often.  Returns an empty string unless the stream is stalled. */
extern const char *watchdog_describe_stall(const PoolState *pool);

#endif
