/*
 * partitions.h
 *		The consumer's view of each partition, and the folding of finished work into its position.
 */
#ifndef KAFKASTREAM_CONSUMER_PARTITIONS_H
#define KAFKASTREAM_CONSUMER_PARTITIONS_H

#include "consumer/consumer.h"
#include "stream/ledger.h"

/* The next_offset of a partition that is to start at its beginning whenever it appears. */
#define UNPLACED (-1)

/* What the fetcher has made of the position's fingerprint. */
typedef enum LogCheck
{
	LOG_UNDOUBTED,
	LOG_RECORD_GONE, /* a survey must say whether retention or compaction can have removed it */
	LOG_CHECK_AGAIN, /* it can, so a new fetcher is to go on */
	LOG_CHANGED
} LogCheck;

typedef struct Partition
{
	Position position; /* as of the last fold, unless `changed` */
	bool changed;
	int64 finished;				   /* the scheduler's count at that fold */
	int64 fetched;				   /* everything below it is in the scheduler or needs no work */
	int64 journaled;			   /* the position that the journal was last told of */
	Fingerprint saved_fingerprint; /* the fetcher changes the position's in place */
	TimestampTz
		last_timestamp; /* of the last record taken since it was caught up, or NO_TIMESTAMP */

	/* For loss.c */
	LogCheck log_check;
	bool may_be_compacted;
	Instant lost_since;
	bool is_unproven;	/* it was seen shorter, with no fingerprint to check it by */
	int32 short_leader; /* the broker that showed it so */

	/* For reconcile.c */
	bool assigned;
	int64 first;		   /* the log's start, at the last survey */
	int64 read_at_refresh; /* the end of what had been read when the survey began */
	int64 target;		   /* for catch_up() */
	int64 stalled_offset;
	Instant stalled_at;
	int stalls;

	/* For watchdog.c */
	int64 silent_offset;
	Instant silent_since;

	/* For intake.c */
	bool paused;
	bool was_dropped;  /* from this fetcher */
	Instant broken_at; /* 0, or since when nothing more is taken from it */

	/* For turns.c */
	size_t turn_bytes; /* taken in this turn */
	bool was_behind;   /* when it began */
	bool resting;
} Partition;

/* Under the exclusive fence.  Folds whatever its predecessors left in the ledger. */
extern void partitions_load(void);

extern int partitions_count(void);
extern Partition *partitions_at(int ordinal);
extern Partition *partitions_find(const char *topic, int32 number);
extern Partition *partitions_add(const char *topic, int32 number);

/* Indexed by ordinal, as batch_buffer_pack() wants them. */
extern const text *const *partitions_topics(void);

extern int64 partitions_next_offset(const Partition *partition);
extern bool partitions_is_done(const Partition *partition, int64 offset);

/* Whether start_from has been resolved. */
extern bool partitions_started(void);
extern void partitions_set_started(void);

/* These go into the next fold. */
extern void partitions_note_batch(int64 batch);
extern void partitions_note_counts(int64 retries, int64 skipped);

/* Folds in a transaction of its own if anything has changed, and it is time or `now` is set. */
extern void partitions_fold(bool now);

/* Folds in the current transaction, which will be flushed when it commits. */
extern void partitions_save_durably(void);

/* Flushes the last fold, and returns a number that changes with every fold. */
extern uint64 partitions_flush(void);

#endif
