/*
 * crash.h
 *		Carries across a restart that a process crashed, and which record it was on.
 */
#ifndef KAFKASTREAM_RUNTIME_CRASH_H
#define KAFKASTREAM_RUNTIME_CRASH_H

#include "runtime/slot.h"

/* A task is stopped when its crashes weigh this much together. */
#define CRASH_WEIGHT_LIMIT 15

/* A process that crashes before it gets anything done is likely to do so every time. */
#define CRASH_WEIGHT_AT_START 5
#define CRASH_WEIGHT_AFTER_PROGRESS 1

/* The crashes of a task's processes, since one last ran well. */
typedef struct CrashCount
{
	int weight;
	int crashes;
	bool has_stopped_stream; /* so a stream that is to run has been resumed since */
} CrashCount;

/* For the postmaster, whenever it has set up shared memory. */
extern void crash_watch(void);

/* For a process that has a slot: being told to quit is not a crash of its own. */
extern void crash_disown_quit(Slot *slot);

extern bool crash_read(TaskKey task, RecordAddress *record);

/* Call it once the crash has been counted durably. */
extern void crash_forget(TaskKey task);

/* These work on the task's file of that name.  A count of zero removes it. */
extern char *crash_count_file(TaskKey task);
extern CrashCount crash_count_read(TaskKey task);
extern void crash_count_write(TaskKey task, CrashCount count);

#endif
