/*
 * capacity.h
 *		Shares the server's background worker slots among streams.
 *
 * A running stream needs two: its consumer and one worker.  Every stream gets those before any gets
 * more.  Then publishers get theirs, and one slot is kept free for short jobs.
 */
#ifndef KAFKASTREAM_RUNTIME_CAPACITY_H
#define KAFKASTREAM_RUNTIME_CAPACITY_H

#include "runtime/task.h"

/* The slots that neither the launcher nor anybody else's workers take. */
extern int capacity_measure(void);

/* The rest need task_lock(). */

extern bool capacity_admits(const Task *task);

/* How many workers the task may have now, by its wanted_workers and everybody else's. */
extern int capacity_allowance(const Task *task);

/* The most workers that a stream could have if the others had one each.  `task` may be NULL. */
extern int capacity_most_workers(const Task *task, int capacity);

/* Says in the task's status that it has no slots. */
extern void capacity_report_shortage(Task *task);

#endif
