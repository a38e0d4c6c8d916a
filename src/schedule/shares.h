/*
 * shares.h
 *		Divides worker slots fairly among streams.
 */
#ifndef KAFKASTREAM_SHARES_H
#define KAFKASTREAM_SHARES_H

/*
 * How many of `slots` the stream at `index` may use, when each of `count` streams wants
 * wanted[i].  Nobody gets another while one that wants more has fewer.  Every stream that asks with
 * the same arguments gets a consistent answer, and the answers add up to no more than `slots`.
 */
extern int shares_allowance(const int *wanted, int count, int index, int slots);

#endif
