/*
 * durable.h
 *		Commits, and waits until the commit is safe to act on in Kafka.
 */
#ifndef KAFKASTREAM_OUTPUT_DURABLE_H
#define KAFKASTREAM_OUTPUT_DURABLE_H

#include "kafka/deadline.h"

/*
 * Ends the current transaction by calling commit().  The transaction must have written something.
 * Returns once this commit and all earlier commits are flushed, and replicated where synchronous
 * standbys are configured.  While it waits, it calls check_interrupts(), and report_wait() if the
 * wait is long.
 */
extern void durable_commit(void (*commit)(void), void (*check_interrupts)(void),
						   WaitReporter report_wait);

#endif
