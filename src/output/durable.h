/*
 * durable.h
 *		A commit that Kafka may be told about.
 */
#ifndef KAFKASTREAM_OUTPUT_DURABLE_H
#define KAFKASTREAM_OUTPUT_DURABLE_H

#include "kafka/deadline.h"

/*
 * Ends the current transaction, which must have written something, with commit().  Returns once it
 * is flushed, and replicated where synchronous standbys are configured; and so is every earlier
 * one. While it waits it calls attend(), and complain() if that takes long.
 */
extern void durable_commit(void (*commit)(void), void (*check_interrupts)(void),
						   WaitReporter report_wait);

#endif
