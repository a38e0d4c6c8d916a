/*
 * stall.h
 *		How a publisher, a member or a restorer says what it is waiting for.
 */
#ifndef KAFKASTREAM_RUNTIME_STALL_H
#define KAFKASTREAM_RUNTIME_STALL_H

#include "runtime/task.h"

/*
 * To be called when the process starts.  From then on, a long wait for a lock is an error that ends
 * the process.
 */
extern void stall_watch(Task *task);

/* For the log: the stream's name, or that of a publisher's server. */
extern void stall_set_name(const char *name);

/* Puts the task in state "retrying" with this error, and logs the first error of each stall. */
extern void stall_report(const Failure *failure);

/* Puts the task in state "running", and ends the stall if there is one. */
extern void stall_end(void);

#endif
