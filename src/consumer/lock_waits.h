/*
 * lock_waits.h
 *		Looks at what a stream's busy workers are waiting for.
 */
#ifndef KAFKASTREAM_CONSUMER_LOCK_WAITS_H
#define KAFKASTREAM_CONSUMER_LOCK_WAITS_H

#include "runtime/slot.h"

typedef struct LockWaits
{
	int waiting;
	bool on_each_other; /* going by one of them, a different one each time */
} LockWaits;

/* If that one is in a deadlock with another session, it is told to give way. */
extern LockWaits lock_waits_sample(Slot *const *slots, int count);

#endif
