/*
 * watchdog.h
 *		Names what a stream waits for, when it has had work and made no progress for a while.
 */
#ifndef KAFKASTREAM_CONSUMER_WATCHDOG_H
#define KAFKASTREAM_CONSUMER_WATCHDOG_H

#include "consumer/consumer.h"

extern struct Watchdog *watchdog_create(const Consumer *consumer);

/* Returns "" unless the stream has been stuck for TASK_STALL_TIME.  Call it about once a second. */
extern const char *watchdog_describe_stall(Consumer *consumer, Bottleneck bottleneck);

#endif
