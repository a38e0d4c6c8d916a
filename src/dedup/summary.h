/*
 * summary.h
 *		Says which closed segments of a shard may have an id.
 */
#ifndef KAFKASTREAM_DEDUP_SUMMARY_H
#define KAFKASTREAM_DEDUP_SUMMARY_H

#include "dedup/shard.h"

/* A place in a segment. */
typedef struct DedupMark
{
	int64 place;
	int64 segment;
} DedupMark;

/* Leads to a node of the summary.  This struct is stored. */
typedef struct DedupLink
{
	int64 key;			  /* of the node's row; 0 if there is no node */
	ItemPointerData hint; /* where the row is, unless the table has been rewritten */
	uint16 unused;
} DedupLink;

typedef struct DedupSummary
{
	DedupShard *shard;
	DedupMark end; /* the entries from here on, in the order of the index, have no marks yet */

	/* Private. */
	LOCKMODE mode;
	Relation table;
	Relation index;
	Snapshot snapshot;
	TupleTableSlot *row;
	BlockNumber pages;
	DedupLink root;
} DedupSummary;

extern Oid dedup_summary_table(void);

/* Whether the summary may lack entries that came by SQL.  Opening it then raises an error. */
extern bool dedup_summary_is_suspect(const DedupShard *shard);
extern DedupSummary dedup_summary_open(DedupShard *shard, LOCKMODE mode);
extern void dedup_summary_close(DedupSummary *summary);

/*
 * Must come before the calls below.  A caller that holds dedup_shard_lock() passes SnapshotSelf.
 * Any other passes the snapshot with which it reads the shard.
 */
extern void dedup_summary_read(DedupSummary *summary, Snapshot snapshot);

/* Calls `callback` for each mark that has one of the places, which must be in order. */
typedef void (*DedupMarkCallback)(int position, int64 segment, void *argument);
extern void dedup_summary_find(DedupSummary *summary, const int64 *places, int count,
							   DedupMarkCallback callback, void *argument);

/* Adds the marks of the entries from summary->end until `end`.  Sorts `marks`. */
extern void dedup_summary_add(DedupSummary *summary, DedupMark *marks, int count, DedupMark end);

#endif
