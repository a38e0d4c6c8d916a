/*
 * wakeup.h
 *		Tells the publisher and the purger when a commit has left them work.
 */
#ifndef KAFKASTREAM_RUNTIME_WAKEUP_H
#define KAFKASTREAM_RUNTIME_WAKEUP_H

#include "runtime/task.h"

extern void wakeup_install(void);

/* Has the purger run after this transaction, whatever it has stored. */
extern void wakeup_ask_for_purge(void);

/* Lets a little output of this process's commits wait that many microseconds for more. */
extern void wakeup_set_patience(int64 patience);

/* For the task's own process, before it looks for work: forgets the rings so far. */
extern void wakeup_answer(Task *task);

/* Whether the publisher's backlog is over kafkastream.outbox_limit. */
extern bool wakeup_outbox_is_full(int32 publisher);

/* A publisher whose backlog a commit of this process has found full since the last call, or 0. */
extern int32 wakeup_take_full_publisher(void);

#endif
