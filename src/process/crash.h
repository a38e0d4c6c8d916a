/*
 * crash.h
 *		Carries across a restart which record a process was on when it crashed.
 */
#ifndef KAFKASTREAM_CRASH_H
#define KAFKASTREAM_CRASH_H

#include "process/slot.h"

/* For the postmaster, whenever it has set up shared memory. */
extern void crash_watch(void);

/* For a process that has a slot: being told to quit is not a crash of its own. */
extern void crash_disown_quit(Slot *slot);

extern bool crash_read(TaskKey task, RecordAddress *record);

/* Call it once the crash has been counted durably. */
extern void crash_forget(TaskKey task);

#endif
