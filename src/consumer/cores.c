/*
 * cores.c
 *		Looks at how many of a stream's workers have a core or wait for one.
 *
 * Neither a batch's CPU time nor its duration tells whether more workers would help: one that
 * queues for a core looks just like one that waits for a remote system.  Linux counts the queueing
 * of each process.  Elsewhere we cannot tell, and the pool is not held back.
 */
#include "postgres.h"

#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "miscadmin.h"
#include "storage/fd.h"

#include "consumer/cores.h"

/* The microseconds that a process has spent on a core or in line for one; -1 if unknown. */
static int64
runnable_time(int pid)
{
	char text[80];
	char *rest;
	ssize_t size;
	int64 running;
	int file;

	snprintf(text, sizeof(text), "/proc/%d/schedstat", pid);
	file = BasicOpenFile(text, O_RDONLY);
	if (file < 0)
		return -1;
	size = read(file, text, sizeof(text) - 1);
	close(file);
	if (size <= 0)
		return -1;
	text[size] = '\0';
	running = strtoi64(text, &rest, 10);
	return (running + strtoi64(rest, NULL, 10)) / 1000;
}

int
cores_count(void)
{
#ifdef __linux__
	cpu_set_t allowed;

	if (runnable_time(MyProcPid) >= 0 && sched_getaffinity(0, sizeof(allowed), &allowed) == 0)
		return CPU_COUNT(&allowed);
#endif
	return 0;
}

void
cores_watch(CoreWatch *watch, Slot *const *slots, int count)
{
	watch->busy = count;
	watch->since = clock_now();
	for (int i = 0; i < Min(count, CORES_MOST_WATCHED); i++)
	{
		const PGPROC *process = *(PGPROC *volatile *) &slots[i]->process;

		watch->pids[i] = process ? process->pid : 0;
		watch->runnable_times[i] = runnable_time(watch->pids[i]);
	}
}

double
cores_runnable(const CoreWatch *watch)
{
	int watched = Min(watch->busy, CORES_MOST_WATCHED);
	int64 total = 0;

	for (int i = 0; i < watched; i++)
	{
		if (watch->runnable_times[i] >= 0)
			total += Max(runnable_time(watch->pids[i]) - watch->runnable_times[i], 0);
	}
	return (double) total / (double) Max(clock_now() - watch->since, 1) * watch->busy / watched;
}
