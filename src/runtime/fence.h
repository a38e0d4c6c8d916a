/*
 * fence.h
 *		Keeps a stream's old processes from writing once anybody has changed it or taken it over.
 */
#ifndef KAFKASTREAM_RUNTIME_FENCE_H
#define KAFKASTREAM_RUNTIME_FENCE_H

#include "nodes/pg_list.h"

#include "runtime/task.h"

/*
 * For consumers and workers, first thing in every transaction that writes.  Returns false if the
 * generation is over, and the process must leave.
 */
extern bool fence_enter(Task *task, uint64 generation);

extern bool fence_is_current(Task *task, uint64 generation);

/*
 * For a new consumer: waits out every transaction of its predecessors, and keeps everybody out
 * until this transaction ends.  Returns its generation, or 0 if it should leave.
 */
extern uint64 fence_take_over(Task *task);

/*
 * Ends the generation and cancels its workers' batches, without waiting.  With `terminate`,
 * terminates the workers and the task's own process instead.  Returns the new generation.  The
 * caller holds task_lock() exclusively.
 */
extern uint64 fence_evict(Task *task, bool terminate);

/*
 * For control calls.  fence_at_commit() takes the fence just before the commit, and fence_now()
 * takes it at once.  No batch commits from then until the transaction ends, and then the stream
 * starts afresh.  If the stream no longer exists at commit, its state is deleted.
 */
extern void fence_at_commit(int32 stream);
extern void fence_now(int32 stream, Oid owner);

/* Whether this transaction has made either call for the stream. */
extern bool fence_is_pending(int32 stream);

/* Terminates our processes in a database, and starts none there until the transaction ends. */
extern void fence_clear_database(Oid database);

/* Terminates one task's processes, and starts none until the transaction ends. */
extern void fence_suspend(TaskKey key);

/* Has a transaction that is about to be prepared keep the task's lock, shared. */
extern void fence_mark_prepared(TaskKey task);

/* The ids of this database's tasks of that kind whose lock a prepared transaction holds. */
extern List *fence_list_prepared(TaskKind kind);

#endif
