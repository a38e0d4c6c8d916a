/*
 * wakeup.h
 *		Wakes a task's process when a commit has left it work.
 */
#ifndef KAFKASTREAM_RUNTIME_WAKEUP_H
#define KAFKASTREAM_RUNTIME_WAKEUP_H

#include "runtime/task.h"

extern void wakeup_install(void);

/*
 * If this transaction commits, has the task's process look for work within `delay` microseconds of
 * that.  `bytes` is added to the task's backlog; 0 has the process count its backlog again.  The
 * rollback of a subtransaction does not take the request back.
 */
extern void wakeup_at_commit(TaskKey task, int64 delay, int64 bytes);

/* For the task's own process, just before it looks for work: clears the requests so far. */
extern void wakeup_acknowledge(Task *task);

/* Whether the task's backlog is over kafkastream.outbox_limit. */
extern bool wakeup_backlog_is_full(TaskKey key);

/* Whether a commit of this process has found a backlog full since the last call, and whose. */
extern bool wakeup_take_full_backlog(TaskKey *task);

#endif
