/*
 * purger.h
 *		Calls the purger from inside a long transaction.
 */
#ifndef KAFKASTREAM_DEDUP_PURGER_H
#define KAFKASTREAM_DEDUP_PURGER_H

/* Has it close any shelf that this process has found full, without waiting for our commit. */
extern void purger_ask_to_close_segments(void);

#endif
