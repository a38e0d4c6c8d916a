/*
 * outcome.h
 *		Decides what becomes of a record that failed, and when the stream must stop.
 */
#ifndef KAFKASTREAM_CONSUMER_OUTCOME_H
#define KAFKASTREAM_CONSUMER_OUTCOME_H

#include "consumer/partitions.h"
#include "worker/parcel.h"

/* Under the fence, after partitions_load(): held keys, skips, and a crash of the last run. */
extern void outcome_load(void);

/* In a transaction, for a partition that has come to this server. */
extern void outcome_take_up(const Partition *partition);

/* For a record that is dropped with its partition. */
extern void outcome_forget(const QueuedRecord *record);

/* Marks the record to be set aside, if skip_record() asked for that. */
extern void outcome_apply_skip(QueuedRecord *record);

/* Why the record is to be set aside instead of run, or NULL. */
extern const SetAside *outcome_set_aside_for(const QueuedRecord *record);

/* Is 0 until a key is put on hold, and changes whenever another is. */
extern uint64 outcome_holds_version(void);

/* Shows in the status and the log that the record which `failure` names is set aside. */
extern void outcome_report_set_aside(const Failure *failure);

/*
 * For a record whose order_by will never succeed.  Returns false if it cannot be set aside, in
 * which case the stream stops.  Each such record takes extra memory until its dead letter is
 * written, so evaluate order_by only while there is room.
 */
extern bool outcome_of_undecodable(QueuedRecord *record, Failure *failure);
extern bool outcome_has_room_for_undecodable(void);

/* Returns when to try it again, or 0 for at once.  `has_key` is false if its order_by failed. */
extern Instant outcome_of_failure(QueuedRecord *record, Failure *failure, bool has_key);

/* For a batch that committed anything, with its first record and how many it committed. */
extern void outcome_of_commit(const QueuedRecord *first, int count);

/* The most records that a batch may have now; 0 if none may start. */
extern int outcome_batch_limit(void);
extern void outcome_batch_started(void);

/* Whether anything waits to be tried again. */
extern bool outcome_has_trouble(void);

/* Starts no more batches, gives the running ones a moment, and then fails the stream. */
extern void outcome_stop(const Failure *failure);
extern bool outcome_is_stopping(void);
extern void outcome_stop_if_due(void);

#endif
