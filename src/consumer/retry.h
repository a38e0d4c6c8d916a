/*
 * retry.h
 *		Decides what becomes of a record that failed, and when the stream must stop.
 */
#ifndef KAFKASTREAM_CONSUMER_RETRY_H
#define KAFKASTREAM_CONSUMER_RETRY_H

#include "consumer/partition.h"
#include "worker/batch_buffer.h"

extern struct Retry *retry_create(void);

/* Under the fence, once the partitions are loaded: reads held keys, skips and the last crash. */
extern void retry_load(Consumer *consumer);

/* In a transaction, for a partition that has come to this server. */
extern void retry_take_up(Consumer *consumer, const Partition *partition);

/* The scheduler's DetachCallback.  `consumer` is the Consumer. */
extern void retry_detach(WorkItem *record, void *consumer);

/* For each new record: marks it to be set aside, if skip_record() asked for that. */
extern void retry_apply_skip(Consumer *consumer, WorkItem *record);

/* Why the record is to be set aside instead of run, or NULL. */
extern const SetAside *retry_set_aside_for(const WorkItem *record);

/* Is 0 until a key is put on hold, and changes whenever another is. */
extern uint64 retry_holds_version(const Consumer *consumer);

/* Shows in the status and the log that the record which `failure` names is set aside. */
extern void retry_report_set_aside(Consumer *consumer, const Failure *failure);

/*
 * For a record whose order_by will never succeed.  Returns false if it cannot be set aside, in
 * which case the stream stops.  Each such record takes extra memory until its dead letter is
 * written, so evaluate order_by only while there is room.
 */
extern bool retry_undecodable(Consumer *consumer, WorkItem *record, Failure *failure);
extern bool retry_has_room_for_undecodable(const Consumer *consumer);

/*
 * For any other failure of a record.  Returns when to try it again: 0 for at once, or NEVER if the
 * stream stops.  `has_key` is false if it was order_by that failed.
 */
extern Instant retry_failed(Consumer *consumer, WorkItem *record, Failure *failure, bool has_key);

/* The same for a call that a service has refused.  That does not slow the batches down. */
extern Instant retry_refused(Consumer *consumer, WorkItem *record, Failure *failure);

/* A batch has started, or has committed some records. */
extern void retry_batch_started(Consumer *consumer);
extern void retry_committed(Consumer *consumer);

/* The most records that a batch may have now; 0 if none may start. */
extern int retry_batch_limit(Consumer *consumer);

/* Whether anything waits to be tried again. */
extern bool retry_has_trouble(const Consumer *consumer);

/*
 * Starts no more batches.  Once the running ones have ended, or two seconds have passed,
 * retry_stop_if_due() fails the stream and exits.
 */
extern void retry_stop(Consumer *consumer, const Failure *failure);
extern bool retry_is_stopping(const Consumer *consumer);
extern void retry_stop_if_due(Consumer *consumer);

#endif
