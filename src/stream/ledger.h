/*
 * ledger.h
 *		Which offsets of a stream are done.
 *
 * Workers commit out of offset order.  Each transaction appends a row with the offsets that it
 * finished, so that workers share no row and never read the table.  The consumer folds those rows
 * into one position for each partition.  Everything here runs under the stream's fence.
 */
#ifndef KAFKASTREAM_STREAM_LEDGER_H
#define KAFKASTREAM_STREAM_LEDGER_H

#include "nodes/pg_list.h"

#include "common/fingerprint.h"
#include "schedule/offsets.h"

#define POSITION_ID_SIZE 64
#define NO_TIMESTAMP DT_NOEND

typedef struct LedgerEntry
{
	int64 batch;
	int32 sequence; /* a batch can commit in several transactions; stored as "part" */
	int32 processed;
	int32 duplicates;
	const bytea *offsets; /* as offsets.h writes them, with ordinals for partitions */
	List *last_records;	  /* by ordinal, or NULL; see ledger_add_record() */
} LedgerEntry;

typedef struct Position
{
	int32 ordinal;
	char *topic;
	int32 partition;
	int64 next_offset; /* all below it is done */
	OffsetSet done;	   /* and so are these */
	int64 end_offset;
	char cluster_id[POSITION_ID_SIZE]; /* empty if unknown */
	char topic_id[POSITION_ID_SIZE];
	bool subscribed;
	int32 crashes;
	int64 crash_offset;
	Fingerprint fingerprint;
	bool log_changed;			  /* the stream has stopped because the log is another */
	TimestampTz unfinished_since; /* the time of the first unfinished record, or NO_TIMESTAMP */
} Position;

typedef struct Fold
{
	const int64 *batches; /* those that the saved positions now cover; NULL for all */
	int batch_count;
	bool started;
	int64 retries; /* to add to the counters */
	int64 skipped;
} Fold;

/*
 * Call it for each record of the entry.  The row keeps a fingerprint of each partition's last, in
 * case the server crashes before the consumer has stored its own.
 */
extern void ledger_add_record(LedgerEntry *entry, const Record *record);

/* `table` is internal_table("ledger") as it was when the stream started. */
extern void ledger_append(Oid table, int32 stream, const LedgerEntry *entry);

/* The positions by ordinal, with every unfolded row counted in. */
extern List *ledger_load(int32 stream, bool *started, bool *has_unfolded);

/* A fold saves the positions that changed and then calls ledger_fold(), in one transaction. */
extern void ledger_save_position(int32 stream, const Position *position);
extern void ledger_fold(int32 stream, const Fold *fold);

/* Notes that the partition's offsets so far were those of a topic that is gone. */
extern void ledger_mark_replaced(int32 stream, int32 ordinal);

/* -1 if the partition has no position.  `knows_topic` may be NULL. */
extern int32 ledger_find_ordinal(int32 stream, const char *topic, int32 partition,
								 bool *knows_topic);

#endif
