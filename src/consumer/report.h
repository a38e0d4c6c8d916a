/*
 * report.h
 *		Keeps the stream's status in shared memory true.
 */
#ifndef KAFKASTREAM_CONSUMER_REPORT_H
#define KAFKASTREAM_CONSUMER_REPORT_H

#include "common/failure.h"

/* Makes it the last error.  Unless `outcome` is NULL it is also logged, as by failure_log(). */
extern void report_failure(const Failure *failure, const char *outcome);

extern void report_run(void);
extern void report_now(void);

#endif
