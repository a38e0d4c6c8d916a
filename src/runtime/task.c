/*
 * task.c
 *		The shared registry of what the launcher keeps a process running for.
 *
 * A task is something that needs at most one process at a time: a stream, for example, needs a
 * consumer.  The task outlives its processes, so it holds what they must pass on or show to others,
 * such as the launch policy and the last error.
 *
 * The registry is a list in a dynamic shared area, so that it sets no limit on databases and
 * streams.  One LWLock protects it.  It holds nothing that matters after a restart: discovery.c
 * fills it again from the databases.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/shmem.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "runtime/task.h"

TaskRegistry *task_registry;
static dsa_area *area;

void
task_request_memory(void)
{
	RequestAddinShmemSpace(sizeof(TaskRegistry));
	RequestNamedLWLockTranche("kafkastream", 1);
}

void
task_attach_memory(void)
{
	bool found;

	task_registry = ShmemInitStruct("kafkastream tasks", sizeof(TaskRegistry), &found);
	if (!found)
	{
		LWLock *lock = &GetNamedLWLockTranche("kafkastream")->lock;

		*task_registry = (TaskRegistry){.lock = lock, .area_tranche = lock->tranche};
	}
}

bool
task_check_preload(int level)
{
	if (!task_registry)
		ereport(level, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg(TASK_PRELOAD_MESSAGE), errhint(TASK_PRELOAD_HINT));
	return task_registry != NULL;
}

/* Maps the area for the life of this process.  The first process to need the area creates it. */
static void
attach_area(void)
{
	MemoryContext before = MemoryContextSwitchTo(TopMemoryContext);
	dsa_area *attached;

	LWLockAcquire(task_registry->lock, LW_EXCLUSIVE);
	if (task_registry->area == DSM_HANDLE_INVALID)
	{
		attached = dsa_create(task_registry->area_tranche);
		dsa_pin(attached);
		task_registry->area = dsa_get_handle(attached);
	}
	else
		attached = dsa_attach(task_registry->area);
	dsa_pin_mapping(attached);
	area = attached;
	LWLockRelease(task_registry->lock);
	MemoryContextSwitchTo(before);
}

void
task_lock(LWLockMode mode)
{
	if (!area)
		attach_area();
	LWLockAcquire(task_registry->lock, mode);
}

void
task_unlock(void)
{
	LWLockRelease(task_registry->lock);
}

void
task_wake_launcher(void)
{
	PGPROC *launcher = *(PGPROC *volatile *) &task_registry->launcher;

	if (launcher)
		SetLatch(&launcher->procLatch);
}

TaskKey
task_key(TaskKind kind, int32 id)
{
	return (TaskKey){kind, MyDatabaseId, id};
}

Task *
task_next(const Task *task)
{
	Assert(LWLockHeldByMe(task_registry->lock));
	return dsa_get_address(area, task ? task->next : task_registry->first);
}

Task *
task_find(TaskKey key)
{
	Task *task = task_next(NULL);

	while (task && !task_keys_equal(task->key, key))
		task = task_next(task);
	return task;
}

/* The link that points at the task or, for NULL, the link at the end of the list. */
static dsa_pointer *
link_to(const Task *task)
{
	dsa_pointer *link = &task_registry->first;

	for (Task *each = task_next(NULL); each != task; each = task_next(each))
		link = &each->next;
	return link;
}

Task *
task_find_or_add(TaskKey key, Oid owner)
{
	Task *task = task_find(key);
	dsa_pointer pointer;

	Assert(LWLockHeldByMeInMode(task_registry->lock, LW_EXCLUSIVE));
	if (task)
		return task;

	pointer = dsa_allocate0(area, sizeof(Task));
	task = dsa_get_address(area, pointer);
	task->key = key;
	task->owner = owner;
	task->created_at = task->heard_at = clock_now();
	task->due_at = NEVER;
	pg_atomic_init_u64(&task->backlog, 0);
	task->status.state_since = GetCurrentTimestamp();
	pg_atomic_init_u64(&task->generation, ++task_registry->last_generation);

	/* At the end, so that the oldest streams get worker slots first. */
	*link_to(NULL) = pointer;
	task_wake_launcher();
	return task;
}

void
task_remove(Task *task)
{
	dsa_pointer *link = link_to(task);
	dsa_pointer pointer = *link;

	Assert(LWLockHeldByMeInMode(task_registry->lock, LW_EXCLUSIVE));
	*link = task->next;
	dsa_free(area, pointer);
}

uint64
task_new_generation(Task *task)
{
	Assert(LWLockHeldByMeInMode(task_registry->lock, LW_EXCLUSIVE));
	pg_atomic_write_u64(&task->generation, ++task_registry->last_generation);
	return task_registry->last_generation;
}

void
task_set_state(Task *task, TaskState state)
{
	Assert(LWLockHeldByMeInMode(task_registry->lock, LW_EXCLUSIVE));
	if (task->status.state != state)
		task->status.state_since = GetCurrentTimestamp();
	task->status.state = state;
}

void
task_report(Task *task, TaskState state, const Failure *failure)
{
	task_lock(LW_EXCLUSIVE);
	task_set_state(task, state);
	if (failure)
		task->status.failure = *failure;
	task_unlock();
}

void
task_set_policy(Task *task, LaunchPolicy policy)
{
	Assert(LWLockHeldByMeInMode(task_registry->lock, LW_EXCLUSIVE));
	task->policy = policy;

	/* A stream stays admitted during a recheck, or any change to it could cost it its slots. */
	if (policy != LAUNCH_NOW)
		task->admitted = policy == LAUNCH_ALWAYS;
}

void
task_set_stall(Task *task, const char *stall)
{
	Assert(LWLockHeldByMeInMode(task_registry->lock, LW_EXCLUSIVE));
	if (stall[0] && !task->status.stall[0])
	{
		Failure failure;

		failure_set(&failure, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE, NULL, "%s", stall);
		failure_log(&failure,
					task->name[0]
						? task->name
						: psprintf("number %d of database %u", task->key.id, task->key.database),
					"makes no progress");
	}
	strlcpy(task->status.stall, stall, sizeof(task->status.stall));
}

void
task_recheck(Task *task)
{
	Assert(LWLockHeldByMeInMode(task_registry->lock, LW_EXCLUSIVE));
	task_set_policy(task, LAUNCH_NOW);
	task->start_at = 0;
	task->failures = 0;
	task_wake_launcher();
}

void
task_ask_by(Task *task, Instant due_at)
{
	Assert(LWLockHeldByMeInMode(task_registry->lock, LW_EXCLUSIVE));
	task->due_at = Min(task->due_at, due_at);
	if (task->process)
		SetLatch(&task->process->procLatch);
	else if (task->policy == LAUNCH_ON_DEMAND)
		task_wake_launcher();
}
