/*
 * seal.h
 *		Closes a part's open shelf once it is full.
 */
#ifndef KAFKASTREAM_DEDUP_SEAL_H
#define KAFKASTREAM_DEDUP_SEAL_H

#include "dedup/summary.h"

/* Now and then looks whether the part is due, having been given `count` entries.  True if it is. */
extern bool dedup_seal_consider(const DedupSummary *summary, int count);

/* Returns a part that this process has found due, once for each finding, or -1. */
extern int dedup_seal_take_due_part(void);

/*
 * Does a few milliseconds of the work, and returns false if there was none.  The part's claims wait
 * until the transaction ends, so it should do nothing else, and commit asynchronously.
 */
extern bool dedup_seal_step(int number);

#endif
