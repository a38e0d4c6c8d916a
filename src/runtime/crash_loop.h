/*
 * crash_loop.h
 *		Stops a task whose processes keep crashing the server.
 */
#ifndef KAFKASTREAM_RUNTIME_CRASH_LOOP_H
#define KAFKASTREAM_RUNTIME_CRASH_LOOP_H

#include "runtime/task.h"

/*
 * For a process that has claimed the task and connected.  Exits if the task has crashed too often,
 * and otherwise returns whether any crashes are counted against it.
 */
extern bool crash_loop_check(Task *task);

#endif
