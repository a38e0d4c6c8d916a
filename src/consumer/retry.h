/*
 * retry.h
 *		Decides what becomes of a record that failed, and when the stream must stop.
 */
#ifndef KAFKASTREAM_CONSUMER_RETRY_H
#define KAFKASTREAM_CONSUMER_RETRY_H

#include "consumer/partitions.h"
#include "worker/batch_buffer.h"

/* Under the fence, after partitions_load(): held keys, skips, and a crash of the last run. */
extern void retry_load(void);

/* In a transaction, for a partition that has come to this server. */
extern void retry_take_up(const Partition *partition);

/* For a record that is dropped with its partition. */
extern void retry_forget(const WorkItem *record);

/* Marks the record to be set aside, if skip_record() asked for that. */
extern void retry_apply_skip(WorkItem *record);

/* Why the record is to be set aside instead of run, or NULL. */
extern const SetAside *retry_set_aside_for(const WorkItem *record);

/* Is 0 until a key is put on hold, and changes whenever another is. */
extern uint64 retry_holds_version(void);

/* Shows in the status and the log that the record which `failure` names is set aside. */
extern void retry_report_set_aside(const Failure *failure);

/*
 * For a record whose order_by will never succeed.  Returns false if it cannot be set aside, in
 * which case the stream stops.  Each such record takes extra memory until its dead letter is
 * written, so evaluate order_by only while there is room.
 */
extern bool retry_of_undecodable(WorkItem *record, Failure *failure);
extern bool retry_has_room_for_undecodable(void);

/* Returns when to try it again, or 0 for at once.  `has_key` is false if its order_by failed. */
extern Instant retry_of_failure(WorkItem *record, Failure *failure, bool has_key);

/* For a batch that committed anything, with its first record and how many it committed. */
extern void retry_of_commit(const WorkItem *first, int count);

/* The most records that a batch may have now; 0 if none may start. */
extern int retry_batch_limit(void);
extern void retry_batch_started(void);

/* Whether anything waits to be tried again. */
extern bool retry_has_trouble(void);

/* Starts no more batches, gives the running ones a moment, and then fails the stream. */
extern void retry_stop(const Failure *failure);
extern bool retry_is_stopping(void);
extern void retry_stop_if_due(void);

#endif
