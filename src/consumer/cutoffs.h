/*
 * cutoffs.h
 *		Gives each record its cutoff, from the event times before it in its partition.
 *
 * All of this is only for a stream with event_time.
 */
#ifndef KAFKASTREAM_CONSUMER_CUTOFFS_H
#define KAFKASTREAM_CONSUMER_CUTOFFS_H

#include "consumer/partition.h"

/* For a partition that is being assigned: returns the offset from which to fetch it. */
extern int64 cutoffs_fetch_from(Partition *partition);

/* Nothing below the offset is still to come from the fetcher.  `at_end` if it has nothing more. */
static inline void
cutoffs_read_up_to(Partition *partition, int64 offset, bool at_end)
{
	partition->cutoffs.read = Max(partition->cutoffs.read, offset);
	partition->cutoffs.is_at_end = at_end;
}

/*
 * Stores the event time and the cutoff in a record, and takes the time into its partition's cutoff.
 * `time` is DT_NOBEGIN if the record has none.  Call this in offset order, for done records too.
 */
extern void cutoffs_stamp(const Consumer *consumer, Partition *partition, WorkItem *record,
						  TimestampTz time);

static inline bool
cutoffs_is_stamped(const Partition *partition, const WorkItem *record)
{
	return record->offset < partition->cutoffs.stamped;
}

/* The cutoff that follows from a highest event time. */
extern TimestampTz cutoffs_after(const Consumer *consumer, TimestampTz highest);

/* The offset below which all records are finished, and their times are known. */
extern int64 cutoffs_timed_offset(const Consumer *consumer, const Partition *partition);

/* For a fold: brings the position's timed_offset and highest_time up to date. */
extern void cutoffs_advance(const Consumer *consumer, Partition *partition);

/* For a partition that is not being fetched: goes on from this offset with that highest time. */
extern void cutoffs_restart(Partition *partition, int64 offset, TimestampTz highest);

#endif
