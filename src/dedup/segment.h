/*
 * segment.h
 *		Closes a shard's open segment once it is full.
 */
#ifndef KAFKASTREAM_DEDUP_SEGMENT_H
#define KAFKASTREAM_DEDUP_SEGMENT_H

#include "dedup/summary.h"

/*
 * Call this after adding `count` entries to a shard.  Now and then it checks whether the open
 * segment is full.  Returns true, and remembers the shard as due, if there is a segment to close.
 */
extern bool dedup_segment_check_full(const DedupSummary *summary, int count);

/*
 * Returns a shard that this process remembers as due, and forgets it.  Returns -1 if there is none.
 */
extern int dedup_segment_take_due_shard(void);

/*
 * Does a few milliseconds of the work for shard `number`, and returns false if there was none.
 * Claims in the shard wait until the transaction ends, so it should do nothing else, and commit
 * asynchronously.
 */
extern bool dedup_segment_close_step(int number);

#endif
