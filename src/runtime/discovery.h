/*
 * discovery.h
 *		Finds a database's tasks after a restart.
 */
#ifndef KAFKASTREAM_RUNTIME_DISCOVERY_H
#define KAFKASTREAM_RUNTIME_DISCOVERY_H

#include "runtime/task.h"

/* Returns the ids of the tasks that this database needs, as a list of integers. */
typedef List *(*TaskLister)(void);

/* For a feature with tasks of its own, when the library is loaded. */
extern void discovery_register(TaskKind kind, TaskLister list);

#endif
