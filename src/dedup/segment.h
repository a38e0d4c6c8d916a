/*
 * segment.h
 *		Closes a shard's open segments, once there are enough of them.
 */
#ifndef KAFKASTREAM_DEDUP_SEGMENT_H
#define KAFKASTREAM_DEDUP_SEGMENT_H

#include "dedup/summary.h"

typedef enum SegmentStep
{
	SEGMENT_NONE_DUE,
	SEGMENT_WORKED,
	SEGMENT_LOCKED_OUT /* another transaction has locked the summary, so work may be left */
} SegmentStep;

/*
 * Call this after a claim that has left `open` segments open, and added that many single entries.
 * Returns true, and remembers the shard as due, if it is time to close the segments.
 */
extern bool dedup_segment_check_due(DedupSummary *summary, int open, int singles);

/*
 * Returns a shard that this process remembers as due, and forgets it.  Returns -1 if there is none.
 */
extern int dedup_segment_take_due_shard(void);

/*
 * Does a few milliseconds of the work for shard `number`, or all of it after the restore of a dump.
 * Claims in the shard wait until the transaction ends, so it should do nothing else, and commit
 * asynchronously.
 */
extern SegmentStep dedup_segment_close_step(int number);

#endif
