/*
 * cores.c
 *		Looks at how many of a stream's workers have a core or wait for one.
 *
 * Neither a batch's processor time nor its duration tells whether more workers would help: one that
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

/* These stand for the rest. */
#define MOST_WATCHED 16

typedef struct Watched
{
	int pid;
	int64 runnable_time;
} Watched;

static Watched watched[MOST_WATCHED];
static int watched_count;
static int busy_count;
static Instant watched_since;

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
cores_watch(Slot *const *slots, int count)
{
	busy_count = count;
	watched_count = Min(count, MOST_WATCHED);
	watched_since = clock_now();
	for (int i = 0; i < watched_count; i++)
	{
		const PGPROC *process = *(PGPROC *volatile *) &slots[i]->process;

		watched[i].pid = process ? process->pid : 0;
		watched[i].runnable_time = runnable_time(watched[i].pid);
	}
}

double
cores_runnable(void)
{
	int64 total = 0;

	for (const Watched *each = watched; each < watched + watched_count; each++)
	{
		if (each->runnable_time >= 0)
			total += Max(runnable_time(each->pid) - each->runnable_time, 0);
	}
	return (double) total / (double) Max(clock_now() - watched_since, 1) * busy_count /
		   watched_count;
}
