/*
 * report.h
 *		Keeps the stream's status in shared memory true.
 */
#ifndef KAFKASTREAM_CONSUMER_REPORT_H
#define KAFKASTREAM_CONSUMER_REPORT_H

#include "consumer/consumer.h"

extern struct Report *report_create(const Consumer *consumer);

/* At the end of every round.  It publishes the status at most twenty times a second. */
extern void report_run(Consumer *consumer);
extern void report_now(Consumer *consumer);

/*
 * Makes this the stream's last error.  Unless `outcome` is NULL, it may also be logged, as in
 * 'kafkastream stream "s" will retry: ...' for the outcome "will retry".
 */
extern void report_failure(Consumer *consumer, const Failure *failure, const char *outcome);

#endif
