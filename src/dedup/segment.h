/*
 * segment.h
 *		Closes a part's open shelf once it is full.
 */
#ifndef KAFKASTREAM_DEDUP_SEGMENT_H
#define KAFKASTREAM_DEDUP_SEGMENT_H

#include "dedup/summary.h"

/* Now and then looks whether the part is due, having been given `count` entries.  True if it is. */
extern bool dedup_segment_check_full(const DedupSummary *summary, int count);

/* Returns a part that this process has found due, once for each finding, or -1. */
extern int dedup_segment_take_due_shard(void);

/*
 * Does a few milliseconds of the work, and returns false if there was none.  The part's claims wait
 * until the transaction ends, so it should do nothing else, and commit asynchronously.
 */
extern bool dedup_segment_close_step(int number);

#endif
