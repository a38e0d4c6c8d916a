/*
 * capacity.c
 *		Shares the server's background worker slots among streams.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"

#include "common/settings.h"
#include "runtime/capacity.h"
#include "schedule/shares.h"

int
capacity_measure(void)
{
	int capacity = max_worker_processes - 1;

	for (uint32 i = 0; i < ProcGlobal->allProcCount; i++)
	{
		const PGPROC *process = &ProcGlobal->allProcs[i];
		int pid = process->pid;
		const char *type;

		if (pid == 0 || process->procgloballist != &ProcGlobal->bgworkerFreeProcs)
			continue;

		/* Parallel queries come and go, and make do with what they find. */
		type = GetBackgroundWorkerTypeByPid(pid);
		if (type && strncmp(type, "kafkastream ", 12) != 0 && strcmp(type, "parallel worker") != 0)
			capacity--;
	}
	return capacity;
}

static int
other_streams(const Task *task)
{
	int count = 0;

	for (const Task *each = task_next(NULL); each; each = task_next(each))
		count += each != task && each->admitted;
	return count;
}

static int
count_publishers(bool only_awake)
{
	int count = 0;

	for (const Task *each = task_next(NULL); each; each = task_next(each))
		count += each->key.kind == TASK_PUBLISHER && (!only_awake || each->policy == LAUNCH_NOW);
	return count;
}

/* A member stays for as long as its stream runs, and after a pause too. */
static int
count_members(const Task *task)
{
	int count = 0;
	bool has_own = false;

	for (const Task *each = task_next(NULL); each; each = task_next(each))
	{
		if (each->key.kind != TASK_MEMBER || each->policy != LAUNCH_NOW)
			continue;
		count++;
		has_own |= task && each->key.database == task->key.database && each->key.id == task->key.id;
	}
	return count + (task && task->grouped && !has_own);
}

static int
slots_for_workers(const Task *task, int streams, int capacity)
{
	int slots = capacity - streams - count_members(task);
	int others = 1 + count_publishers(true);

	if (slots > streams)
		slots = Max(slots - others, streams);
	return Min(slots, settings_max_workers);
}

bool
capacity_admits(const Task *task)
{
	int streams = other_streams(task) + 1;
	int capacity = task_registry->capacity - (count_publishers(false) + count_members(task) > 0);

	return task->admitted || slots_for_workers(task, streams, capacity) >= streams;
}

int
capacity_allowance(const Task *task)
{
	int *wanted = palloc((other_streams(task) + 1) * sizeof(int));
	int count = 0;
	int index = 0;
	int allowance;

	for (const Task *each = task_next(NULL); each; each = task_next(each))
	{
		if (each == task)
			index = count;
		if (each == task || each->admitted)
			wanted[count++] = Max(each->wanted_workers, 1);
	}
	allowance = shares_allowance(wanted, count, index,
								 Max(slots_for_workers(task, count, task_registry->capacity), 0));
	pfree(wanted);
	return allowance;
}

int
capacity_most_workers(const Task *task, int capacity)
{
	int others = other_streams(task);

	return Max(slots_for_workers(task, others + 1, capacity) - others, 0);
}

void
capacity_report_shortage(Task *task)
{
	task->status.activity.bottleneck = BOTTLENECK_SLOTS;
	failure_set(
		&task->status.failure, ERRCODE_CONFIGURATION_LIMIT_EXCEEDED,
		slots_for_workers(task, other_streams(task) + 1, task_registry->capacity) ==
				settings_max_workers
			? "Raise kafkastream.max_workers: each running stream needs a worker."
			: "Raise max_worker_processes and restart the server, or pause another stream. A "
			  "running stream needs one slot for its consumer and one for each worker; in "
			  "a group, also one for its publisher, and the server one for restoring.",
		"there are too few background worker slots");
}
