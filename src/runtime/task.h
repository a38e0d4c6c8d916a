/*
 * task.h
 *		The shared registry of what the launcher keeps a process running for.
 */
#ifndef KAFKASTREAM_RUNTIME_TASK_H
#define KAFKASTREAM_RUNTIME_TASK_H

#include "nodes/pg_list.h"
#include "port/atomics.h"
#include "storage/lwlock.h"
#include "storage/proc.h"
#include "utils/dsa.h"

#include "common/clock.h"
#include "common/failure.h"

typedef enum TaskKind
{
	TASK_DISCOVERY, /* one a database, with id 0: finds its other tasks after a restart */
	TASK_STREAM,
	TASK_PUBLISHER,
	TASK_PURGER, /* one a database, with id 0 */
	TASK_MEMBER, /* this and the next are for a stream in a group, and have its id */
	TASK_RESTORER,
	TASK_KINDS
} TaskKind;

typedef struct TaskKey
{
	TaskKind kind;
	Oid database;
	int32 id;
} TaskKey;

/* When the launcher starts the task's process.  The last process set it; see launcher.c. */
typedef enum LaunchPolicy
{
	LAUNCH_NOW,			  /* at once, to read from the database what is wanted */
	LAUNCH_ALWAYS,		  /* always: the task is admitted, and has worker slots set aside */
	LAUNCH_WHEN_ADMITTED, /* when there are enough worker slots */
	LAUNCH_PERIODICALLY,  /* now and then, to refresh the lag of a paused or failed stream */
	LAUNCH_ON_DEMAND,	  /* when task_ask_by() says that there is work */
	LAUNCH_NEVER		  /* the task is to be removed */
} LaunchPolicy;

typedef enum TaskState
{
	TASK_STARTING,
	TASK_RUNNING,
	TASK_RETRYING
} TaskState;

/* What limits a stream's rate, as the status view shows it. */
typedef enum Bottleneck
{
	BOTTLENECK_NONE,
	BOTTLENECK_INPUT,
	BOTTLENECK_WORKERS,
	BOTTLENECK_CPU,
	BOTTLENECK_SLOTS,
	BOTTLENECK_HOT_KEY,
	BOTTLENECK_PARTITION_ORDER,
	BOTTLENECK_CONTENTION,
	BOTTLENECK_RATE_LIMIT,
	BOTTLENECK_RETRIES,
	BOTTLENECK_OUTBOX,
	BOTTLENECK_IN_FLIGHT,
	BOTTLENECK_REMOTE,
	BOTTLENECKS
} Bottleneck;

typedef struct TaskActivity
{
	int workers;
	int busy_workers;
	int64 queued;
	int in_flight;
	double records_per_second;
	double record_milliseconds; /* 0 until measured */
	Bottleneck bottleneck;
} TaskActivity;

/* A stream that has had work and made no progress for this long says what it waits for. */
#define TASK_STALL_TIME SECONDS(30)
#define TASK_STALL_SIZE 640

typedef struct TaskStatus
{
	TaskState state;
	TimestampTz state_since;
	TaskActivity activity;
	Failure failure;			 /* the last; its kind is FAILURE_NONE if there was none */
	char stall[TASK_STALL_SIZE]; /* for a stream: what it waits for, or empty */
} TaskStatus;

/* Protected by task_lock(), except for the key and where a comment says otherwise. */
typedef struct Task
{
	TaskKey key;
	pg_atomic_uint64 generation; /* changes under the lock; see fence.c */
	dsa_pointer next;
	Instant created_at;

	Oid owner; /* the role to connect as; InvalidOid for the bootstrap superuser */
	int pins;  /* pointers kept outside the lock; the task is not removed while it has any */
	int holds; /* transactions that keep its process from starting */
	LaunchPolicy policy;

	/* For a stream; see capacity.c.  Its consumer reads allowed_workers without the lock. */
	bool admitted;
	int wanted_workers;
	volatile int allowed_workers;
	Instant starved_since; /* or 0 */
	uint64 queue_number;

	PGPROC *process;	   /* that has claimed the task, or NULL */
	Instant start_at;	   /* the launcher starts no process before this */
	Instant ended_at;	   /* when the last process exited */
	Instant due_at;		   /* when the process must look for work, or NEVER; see wakeup.c */
	Instant refused_since; /* when the launcher first found no slot for it, or 0 */
	int failures;		   /* in a row */

	/* catch_up() takes a number, and waits for the consumer to get there. */
	uint64 catch_up_asked;
	uint64 catch_up_done;
	int64 catch_up_left; /* offsets; 0 if only timers and watermark calls are left; or -1 */

	/* For a stream: its name once a consumer has read it, and when a consumer last reported. */
	char name[NAMEDATALEN];
	Instant heard_at;

	/* For a stream: the publisher that has too many of its records undelivered, or 0. */
	int32 refused_by;

	/* For a publisher or a member; these need no lock. */
	volatile bool must_recount;
	pg_atomic_uint64 backlog; /* bytes, roughly; it can dip below zero */
	int fencings; /* times that Kafka has fenced its producer since it last sent a batch */

	/* For a stream in a group, its member and its restorer; see group.h. */
	bool has_member;
	uint64 assignment_changes;
	bool assignment_is_valid;
	volatile int64 published; /* these need no lock */
	volatile int64 restore_done;
	volatile int64 restore_total;

	TaskStatus status;
} Task;

typedef struct TaskRegistry
{
	LWLock *lock;
	int area_tranche;
	dsa_handle area;
	dsa_pointer first;
	uint64 last_generation;
	PGPROC *launcher;
	bool databases_changed; /* perhaps: the launcher must list them before it starts anything */
	int capacity;			/* the worker slots that we may use, besides the launcher's */
	volatile bool streams_are_waiting; /* for a worker slot; see capacity.c */
} TaskRegistry;

/* NULL unless the library was preloaded. */
extern TaskRegistry *task_registry;

extern void task_request_memory(void);
extern void task_attach_memory(void);

#define TASK_PRELOAD_MESSAGE "streams cannot run, because kafkastream was not preloaded"
#define TASK_PRELOAD_HINT "Add kafkastream to shared_preload_libraries and restart the server."

/* Reports the missing preload at that level, and returns whether it is there. */
extern bool task_check_preload(int level);

extern void task_lock(LWLockMode mode);
extern void task_unlock(void);
extern void task_wake_launcher(void);

/* Takes the lock, and sets the state and, unless `failure` is NULL, the last error. */
extern void task_report(Task *task, TaskState state, const Failure *failure);

/* The key of a task in this database. */
extern TaskKey task_key(TaskKind kind, int32 id);

static inline bool
task_keys_equal(TaskKey a, TaskKey b)
{
	return a.kind == b.kind && a.database == b.database && a.id == b.id;
}

/* The rest need task_lock(), and exclusively if they change anything. */
extern Task *task_next(const Task *task); /* the first, for NULL */
extern Task *task_find(TaskKey key);
extern Task *task_find_or_add(TaskKey key, Oid owner);
extern void task_remove(Task *task);
extern void task_set_state(Task *task, TaskState state);
extern void task_set_policy(Task *task, LaunchPolicy policy);

/* Gives the task a generation that no task has had, and returns it. */
extern uint64 task_new_generation(Task *task);

/* Sets what the stream waits for, or clears it with "".  Logs it if the stream was not stalled. */
extern void task_set_stall(Task *task, const char *stall);

/* Sets LAUNCH_NOW and drops any back-off, so that the next process starts at once. */
extern void task_recheck(Task *task);

/* Has the task's process look for work by `due_at`.  With LAUNCH_ON_DEMAND, that starts one. */
extern void task_ask_by(Task *task, Instant due_at);

#endif
