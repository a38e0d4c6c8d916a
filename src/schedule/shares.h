/*
 * shares.h
 *		Divides worker slots fairly among streams.
 */
#ifndef KAFKASTREAM_SCHEDULE_SHARES_H
#define KAFKASTREAM_SCHEDULE_SHARES_H

/*
 * Divides `slots` among `count` streams, each of which wants wanted[i], and sets given[i].  No
 * stream gets another slot while one that wants more has fewer, and the remainder goes to the first
 * streams.  So 7 slots for streams that want 1, 9, 9 and 9 give 1, 2, 2 and 2; and 2 slots give 1,
 * 1, 0 and 0.
 */
extern void shares_divide(const int *wanted, int count, int slots, int *given);

#endif
