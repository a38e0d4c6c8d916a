/*
 * segment.c
 *		Closes a shard's open segments, once there are enough of them.
 *
 * No entry moves.  We give the summary a mark for each entry, and move the summary's end past those
 * entries.  Claims add nothing to a segment that starts before the end.  One step marks a bounded
 * number of entries, so it can stop within a segment, which is then still searched as an open one.
 *
 * A claim holds the shard's lock from reading the summary until its entries are in the index.  A
 * step holds the lock until it commits, and marks what it finds, committed or not.  So every entry
 * is either marked or after the end, and a step need not wait for a claim's transaction.
 *
 * A restored dump has no summary, so all of its segments are open.  A claim then holds the lock for
 * about as long as it takes to close them all.  Small steps that took turns with such claims would
 * never catch up, so in that case one step closes every segment.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/pg_prng.h"
#include "port/pg_bitutils.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"

#include "dedup/pack.h"
#include "dedup/segment.h"

/* Each open segment adds to the cost of a search.  Closing fewer at a time adds to the writing. */
#define DUE_SEGMENTS 8

/* Single entries are inserted at random places, so their segment must stay in the cache. */
#define DUE_ROWS 2048
#define SINGLES_PER_CHECK 256

#define STEP_MARKS 16384

/* Claims alone never leave this many segments open. */
#define BACKLOG_SEGMENTS 256

/* How many marks of such a backlog we hold in memory at a time. */
#define BACKLOG_MARKS (16 * STEP_MARKS)

/* A bit for each shard in which this process has found segments to close. */
static uint32 due_shards = 0;

static bool
is_due(DedupSummary *summary)
{
	int segments = 0;
	int rows = 0;
	int64 place;

	if (summary->end.place > 0)
		return true;
	for (int64 segment = dedup_shard_next_segment(summary->shard, summary->end.segment);
		 segment != DEDUP_NO_SEGMENT;
		 segment = dedup_shard_next_segment(summary->shard, segment + 1))
	{
		dedup_shard_seek(summary->shard, segment, 0, DEDUP_LAST_PLACE);
		while (rows < DUE_ROWS && dedup_shard_next(summary->shard, &place))
			rows++;
		if (++segments == DUE_SEGMENTS || rows == DUE_ROWS)
			return true;
	}
	return false;
}

static bool
has_backlog(DedupSummary *summary)
{
	int64 segment = summary->end.segment - 1;

	for (int i = 0; i < BACKLOG_SEGMENTS && segment != DEDUP_NO_SEGMENT; i++)
		segment = dedup_shard_next_segment(summary->shard, segment + 1);
	return segment != DEDUP_NO_SEGMENT;
}

bool
dedup_segment_check_due(DedupSummary *summary, int open, int singles)
{
	/* Check at random, not by counting, since a session may store only one id in its life. */
	bool should_check = pg_prng_double(&pg_global_prng_state) * SINGLES_PER_CHECK < singles;

	if (open < DUE_SEGMENTS && !(should_check && is_due(summary)))
		return false;
	due_shards |= 1U << summary->shard->number;
	return true;
}

int
dedup_segment_take_due_shard(void)
{
	int number = due_shards != 0 ? pg_rightmost_one_pos32(due_shards) : -1;

	due_shards &= due_shards - 1;
	return number;
}

/* The marks of one step. */
typedef struct Step
{
	DedupMark *marks;
	int count;
	int room;
	int rows; /* the index entries that we have read, some of which give no mark */
	int limit;
} Step;

static bool
is_full(const Step *step)
{
	return Max(step->count, step->rows) >= step->limit;
}

static void
add_mark(Step *step, int64 place, int64 segment)
{
	if (step->count == step->room)
	{
		step->room *= 2;
		step->marks = repalloc(step->marks, step->room * sizeof(DedupMark));
	}
	step->marks[step->count++] = (DedupMark){place, segment};
}

/* Marks the entries of a segment from `from` on.  Returns where the unmarked entries now start. */
static DedupMark
mark_segment(DedupShard *shard, DedupMark from, Step *step)
{
	int64 last_place = -1;
	int64 place;
	DedupRow row;

	dedup_shard_seek(shard, from.segment, from.place, DEDUP_LAST_PLACE);
	for (; dedup_shard_next(shard, &place); last_place = place, step->rows++)
	{
		if (last_place >= 0 && place != last_place && is_full(step))
			return (DedupMark){place, from.segment};

		/* The index has all that the mark of a single entry needs. */
		if (!DEDUP_HOLDS_PACKS(from.segment) && place != last_place)
			add_mark(step, place, from.segment);
		while (DEDUP_HOLDS_PACKS(from.segment) && dedup_shard_fetch(shard, &row))
		{
			DedupPack pack = row.kind == DEDUP_PACK ? dedup_pack_open(row.id) : (DedupPack){0};

			for (int i = 0; i < pack.count; i++)
				add_mark(step, dedup_pack_place(&pack, i), from.segment);
		}
	}
	return (DedupMark){0, from.segment + 1};
}

/* Marks about `limit` entries.  Returns false if there were fewer. */
static bool
mark_entries(DedupSummary *summary, int limit)
{
	Step step = {.marks = palloc(1024 * sizeof(DedupMark)), .room = 1024, .limit = limit};
	DedupMark end = summary->end;

	if (end.place > 0)
		end = mark_segment(summary->shard, end, &step);
	while (!is_full(&step))
	{
		int64 segment = dedup_shard_next_segment(summary->shard, end.segment);

		if (segment == DEDUP_NO_SEGMENT)
		{
			/* A search is quickest if the first open segment is the one for single entries. */
			end.segment = Max(end.segment + DEDUP_HOLDS_PACKS(end.segment), DEDUP_FIRST_SEGMENT);
			break;
		}
		end = mark_segment(summary->shard, (DedupMark){0, segment}, &step);
	}
	dedup_summary_add(summary, step.marks, step.count, end);
	pfree(step.marks);
	return is_full(&step);
}

static void
close_backlog(DedupSummary *summary)
{
	while (mark_entries(summary, BACKLOG_MARKS))
	{
		/* The next round deletes rows that this one has inserted. */
		CommandCounterIncrement();
		dedup_summary_read(summary, SnapshotSelf);
	}
}

SegmentStep
dedup_segment_close_step(int number)
{
	DedupShard *shard;
	DedupSummary summary;
	bool due;

	Assert(IsTransactionState());
	/* The summary is locked while entries are being loaded by SQL, as in the restore of a dump. */
	if (!ConditionalLockRelationOid(dedup_summary_table(), RowExclusiveLock))
		return SEGMENT_LOCKED_OUT;

	shard = dedup_shard_open(number, AccessShareLock, NULL);
	if (dedup_summary_is_suspect(shard))
	{
		dedup_shard_close(shard);
		return SEGMENT_NONE_DUE;
	}

	/* A toasted row needs some snapshot.  This kind is the same at every isolation level. */
	PushActiveSnapshot(GetCatalogSnapshot(dedup_summary_table()));
	summary = dedup_summary_open(shard, RowExclusiveLock);
	dedup_shard_lock(shard);
	dedup_summary_read(&summary, SnapshotSelf);
	due = is_due(&summary);
	if (due && has_backlog(&summary))
		close_backlog(&summary);
	else if (due)
		(void) mark_entries(&summary, STEP_MARKS);
	dedup_summary_close(&summary);
	dedup_shard_close(shard);
	PopActiveSnapshot();
	return due ? SEGMENT_WORKED : SEGMENT_NONE_DUE;
}
