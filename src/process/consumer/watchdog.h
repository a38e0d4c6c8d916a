/*
 * watchdog.h
 *		Names what a stream waits for, when it has had work and made no progress for a while.
 */
#ifndef KAFKASTREAM_WATCHDOG_H
#define KAFKASTREAM_WATCHDOG_H

#include "process/consumer/pool.h"

/* Call it often.  Returns an empty string unless the stream is stalled. */
extern const char *watchdog_describe_stall(const PoolState *pool);

#endif
