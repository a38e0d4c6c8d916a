/*
 * summary.h
 *		Says which segments of a shard may have an id, and which segment is open to new entries.
 */
#ifndef KAFKASTREAM_DEDUP_SUMMARY_H
#define KAFKASTREAM_DEDUP_SUMMARY_H

#include "access/genam.h"
#include "executor/tuptable.h"

#include "dedup/shard.h"

/* A mark is the bits of a place that follow those of its bucket, and then a segment's number. */
#define DEDUP_MARK_PLACE_BITS 18
#define DEDUP_MARK_SEGMENT_BITS 6
#define DEDUP_MARK_BITS (DEDUP_MARK_PLACE_BITS + DEDUP_MARK_SEGMENT_BITS)
#define DEDUP_MAX_BUCKET_BITS (DEDUP_PLACE_BITS - DEDUP_MARK_PLACE_BITS)

/* One version of a shard's summary.  Before the first there is edition 0, which has no rows. */
typedef struct DedupEdition
{
	int64 number;
	int bucket_bits; /* how many top bits of a place choose its row */
	int open_segment;
} DedupEdition;

typedef struct DedupSummary
{
	const DedupShard *shard;
	DedupEdition newest;
	int64 reached;		   /* the newest edition has the places below this */
	DedupEdition previous; /* has the remaining places, if there are any */
	DedupSegments used;	   /* segments with entries; set only while edition 0 is in use */
	bool uses_hints; /* the caller sets this to locate many hashes, at the cost of a megabyte */

	/* Private. */
	LOCKMODE mode;
	Relation table;
	Relation index;
	Snapshot snapshot;
	IndexScanDesc scan;
	TupleTableSlot *row;
	BlockNumber pages; /* of the table; 0 until it is needed */
} DedupSummary;

extern Oid dedup_summary_table(void);
extern DedupSummary dedup_summary_open(const DedupShard *shard, LOCKMODE mode);
extern void dedup_summary_close(DedupSummary *summary);

/*
 * Finds the current editions, at any isolation level, and must come before the calls below.
 * `locked` says that the caller holds dedup_shard_lock().  Returns whether the summary has changed
 * since the last call.
 */
extern bool dedup_summary_read(DedupSummary *summary, bool locked);

/* Releases the buffers and the snapshot of the last read. */
extern void dedup_summary_release(DedupSummary *summary);

/* The segments that may have this hash.  The open segment is always among them. */
extern DedupSegments dedup_summary_locate(DedupSummary *summary, int64 hash, int *open_segment);

/* Deletes a bucket's row, and returns its marks, in order, as a palloc'd array. */
extern uint32 *dedup_summary_take_row(DedupSummary *summary, const DedupEdition *edition,
									  int64 bucket, int *count);

/* Inserts a bucket's row.  The marks must be in order. */
extern void dedup_summary_add_row(DedupSummary *summary, const DedupEdition *edition, int64 bucket,
								  const uint32 *marks, int count);

/* A bucket's places differ in this many low bits. */
static inline int
dedup_summary_bucket_shift(const DedupEdition *edition)
{
	return DEDUP_PLACE_BITS - edition->bucket_bits;
}

#endif
