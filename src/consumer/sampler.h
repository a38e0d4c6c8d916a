/*
 * sampler.h
 *		Measures the busy workers' lock waits and use of the cores, for the governor.
 */
#ifndef KAFKASTREAM_CONSUMER_SAMPLER_H
#define KAFKASTREAM_CONSUMER_SAMPLER_H

#include "consumer/consumer.h"

extern struct Sampler *sampler_create(void);
extern void sampler_run(Consumer *consumer);

/* Whether at least half of the busy workers were waiting for a lock, at the last sample. */
extern bool sampler_saw_lock_waits(const Consumer *consumer);

#endif
