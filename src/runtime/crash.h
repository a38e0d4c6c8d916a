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

/* The crashes of a task's processes, since one of them last ran well. */
typedef struct CrashCount
{
	int weight;
	int crashes;
	bool has_stopped_stream; /* if the stream is set to run even so, a user has resumed it */
} CrashCount;

/* Has the postmaster save crashes to files.  Call it each time that shared memory is set up. */
extern void crash_watch(void);

/*
 * Starts counting a crash of this process against its slot's task.  An exit on SIGQUIT, which
 * follows the crash of some other process, does not count.
 */
extern void crash_disown_quit(Slot *slot);

/* Whether one of the task's processes crashed on a record, and on which. */
extern bool crash_read(TaskKey task, RecordAddress *record);

/* Removes what crash_read() found.  Call it before the crash is counted, so none counts twice. */
extern void crash_forget(TaskKey task);

/* The path of the file that holds the task's CrashCount, relative to the data directory. */
extern char *crash_count_file(TaskKey task);

/* A missing file reads as a count of zero, and writing a count of zero removes the file. */
extern CrashCount crash_count_read(TaskKey task);
extern void crash_count_write(TaskKey task, CrashCount count);

#endif
