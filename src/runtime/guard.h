/*
 * guard.h
 *		Watches over users' code in a consumer or a worker: which record it is on, for how long, and
 *		what to make of its errors.
 */
#ifndef KAFKASTREAM_RUNTIME_GUARD_H
#define KAFKASTREAM_RUNTIME_GUARD_H

#include "common/record.h"
#include "runtime/slot.h"

extern void guard_init(Slot *slot, int64 timeout);

/* From here until guard_stop(), a crash is put down to this record. */
extern void guard_point_at(const Record *record);

/* The stream's timeout runs from `now`, until this is called again or the timer is stopped. */
extern void guard_start_timer(Instant now);
extern void guard_stop_timer(void);

extern void guard_stop(void);

/*
 * For PG_CATCH(): takes the error, aborts the transaction and stops the guard.  `what` names the
 * code in the message for a timeout.
 */
extern void guard_recover(Failure *failure, const char *what);

#endif
