/*
 * segment.c
 *		Closes a shard's open segment once it is full.
 *
 * No entry moves.  We write a new edition of the summary, which has marks for the entries of the
 * full segment, and names another segment as open.  The work is done in steps, each for a range of
 * places and in a transaction of its own.
 *
 * Say that edition 4 has segment 2 open, and edition 5 opens segment 3.  When half of the steps are
 * done, an id in the lower half of the places is looked up in edition 5 and stored in segment 3.
 * An id in the upper half still uses edition 4 and segment 2.
 *
 * A claim holds the shard's lock in shared mode from reading the summary until its entries are in
 * the index.  A step holds the lock exclusively until it commits, and marks whatever the index has,
 * committed or not.  So every entry is either in the open segment or marked, and a step need not
 * wait for a claim's transaction to end.
 *
 * A segment need not be empty to be opened again.  The marks of deleted entries stay until their
 * segment is next read, so each edition also reads a sixteenth of the other segments.
 */
#include "postgres.h"

#include "access/xact.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"

#include "dedup/segment.h"

/*
 * A segment's capacity for each shared buffer.  The open segments of all shards then take at most
 * about a fifth of shared_buffers.
 */
#define ENTRIES_PER_BUFFER 4

/*
 * A segment's capacity for each row of the summary, if that gives more.  Every edition rewrites the
 * summary, so this bounds the writing for each entry.  It also leaves some segments free.
 */
#define ENTRIES_PER_BUCKET 12

#define MIN_MARKS_PER_ROW 140
#define TARGET_MARKS_PER_ROW 320
#define MAX_MARKS_PER_ROW 480

#define STEP_BUCKETS 128
#define REFRESH_EDITIONS 16
#define CHECKS_PER_SEGMENT 32
#define SAMPLE_ENTRIES 256
#define MAX_ENTRIES_PER_PAGE (BLCKSZ / 20)

/*
 * The marks that a step has read from the index.  The bits above each mark hold the position of its
 * bucket within the step, so that sorting groups the marks by bucket.
 */
typedef struct FreshMarks
{
	int64 from; /* the step's first place */
	int shift;	/* how many low bits of a place a mark leaves out */
	uint32 *marks;
	size_t count;
	size_t capacity;
} FreshMarks;

StaticAssertDecl(STEP_BUCKETS < 1 << (32 - DEDUP_MARK_BITS), "a fresh mark must fit in 32 bits");

typedef struct Sample
{
	int count;
	int64 last_place;
} Sample;

#define ST_SORT sort_marks
#define ST_ELEMENT_TYPE uint32
#define ST_COMPARE(a, b) ((*(a) > *(b)) - (*(a) < *(b)))
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* A bit for each shard in which this process has found a segment to close. */
static uint32 due_shards = 0;

static bool
add_to_sample(int64 hash, void *argument)
{
	Sample *sample = argument;

	sample->last_place = DEDUP_PLACE_OF(hash);
	return ++sample->count < SAMPLE_ENTRIES;
}

/*
 * Estimates the number of entries in a segment.  Places are evenly spread, so we read a few from a
 * random point, and see how close together they are.
 */
static double
estimate_entries(const DedupShard *shard, int segment)
{
	int64 from = (int64) pg_prng_uint64_range(&pg_global_prng_state, 0, DEDUP_PLACES / 2);
	Sample sample = {0};
	int64 until;

	dedup_shard_scan_segment(shard, segment, from, DEDUP_PLACES, add_to_sample, &sample);
	until = sample.count < SAMPLE_ENTRIES ? DEDUP_PLACES : sample.last_place + 1;
	return (double) sample.count * DEDUP_PLACES / (double) (until - from);
}

/* The number of entries at which the open segment is full. */
static double
segment_capacity(const DedupSummary *summary)
{
	double cached = (double) NBuffers * ENTRIES_PER_BUFFER;

	/* Shards fill at the same rate.  Staggering the first size keeps them from closing together. */
	if (summary->newest.number == 0)
		return cached + cached * summary->shard->number / DEDUP_SHARDS;
	return Max(cached, (double) ((int64) ENTRIES_PER_BUCKET << summary->newest.bucket_bits));
}

/*
 * Whether an edition is half written, or the summary is missing although several segments are in
 * use, as after a dump has been restored.
 */
static bool
is_unfinished(const DedupSummary *summary)
{
	return summary->reached < DEDUP_PLACES || summary->used > DEDUP_SEGMENT(0);
}

static bool
is_full(const DedupSummary *summary)
{
	return estimate_entries(summary->shard, summary->newest.open_segment) >=
		   segment_capacity(summary);
}

bool
dedup_segment_check_full(const DedupSummary *summary, int count)
{
	/* Check at random, not by counting, since a session may store only one id in its life. */
	bool should_check =
		pg_prng_double(&pg_global_prng_state) * segment_capacity(summary) / CHECKS_PER_SEGMENT <
		count;

	if (count == 0 || !(is_unfinished(summary) || (should_check && is_full(summary))))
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

/* Chooses the next edition's open segment, and its number of rows. */
static DedupEdition
plan_edition(const DedupSummary *summary)
{
	DedupEdition edition = {summary->newest.number + 1, summary->newest.bucket_bits};
	double pages = RelationGetNumberOfBlocks(dedup_shard_index(summary->shard, COLUMN_HASH));
	double nearly_empty = segment_capacity(summary) / 8;
	double fewest = 0;
	double entries = 0;
	double marks_per_row;

	/*
	 * Open the first segment that is nearly empty, or else the emptiest.  Preferring the first
	 * refills the index pages that a purge has thinned out.
	 */
	for (int segment = 0; segment < DEDUP_SEGMENTS; segment++)
	{
		double in_segment = estimate_entries(summary->shard, segment);

		entries += in_segment;
		if (segment == 0 || (fewest > nearly_empty && in_segment < fewest))
		{
			edition.open_segment = segment;
			fewest = in_segment;
		}
	}

	entries = Min(entries, pages * MAX_ENTRIES_PER_PAGE);
	marks_per_row = entries / (double) (INT64CONST(1) << edition.bucket_bits);
	if (marks_per_row < MIN_MARKS_PER_ROW || marks_per_row > MAX_MARKS_PER_ROW)
		edition.bucket_bits =
			Min((int) pg_ceil_log2_64((uint64) (entries / TARGET_MARKS_PER_ROW) + 1),
				DEDUP_MAX_BUCKET_BITS);
	return edition;
}

/* Whether the old edition's marks mean the same in the new. */
static bool
can_copy_marks(const DedupEdition *old, const DedupEdition *new)
{
	return old->number > 0 && old->bucket_bits == new->bucket_bits;
}

/*
 * The segments whose marks must come from the index.  The others' are copied from the old edition.
 */
static DedupSegments
segments_to_read(const DedupEdition *old, const DedupEdition *new)
{
	DedupSegments segments = DEDUP_SEGMENT(old->open_segment);

	if (!can_copy_marks(old, new))
		return ~(DedupSegments) 0;
	for (int64 segment = new->number % REFRESH_EDITIONS; segment < DEDUP_SEGMENTS;
		 segment += REFRESH_EDITIONS)
		segments |= DEDUP_SEGMENT(segment);
	return segments;
}

static bool
add_fresh_mark(int64 hash, void *argument)
{
	FreshMarks *fresh = argument;
	uint32 mark = (uint32) ((DEDUP_PLACE_OF(hash) - fresh->from) >> fresh->shift)
					  << DEDUP_MARK_SEGMENT_BITS |
				  DEDUP_SEGMENT_OF(hash);

	if (fresh->count > 0 && fresh->marks[fresh->count - 1] == mark)
		return true;
	if (fresh->count == fresh->capacity)
	{
		fresh->capacity *= 2;
		fresh->marks = repalloc_huge(fresh->marks, fresh->capacity * sizeof(uint32));
	}
	fresh->marks[fresh->count++] = mark;
	return true;
}

/* Returns the sorted marks of those segments' entries, for the places from `from` until `until`. */
static FreshMarks
read_segments(const DedupShard *shard, DedupSegments segments, const DedupEdition *edition,
			  int64 from, int64 until)
{
	FreshMarks fresh = {.from = from,
						.shift = dedup_summary_bucket_shift(edition) - DEDUP_MARK_PLACE_BITS,
						.capacity = 1024};

	fresh.marks = palloc(fresh.capacity * sizeof(uint32));
	for (; segments != 0; segments &= segments - 1)
		dedup_shard_scan_segment(shard, pg_rightmost_one_pos64(segments), from, until,
								 add_fresh_mark, &fresh);
	sort_marks(fresh.marks, fresh.count);
	return fresh;
}

/*
 * Merges one bucket's old and fresh marks, in order, and leaves out the old marks of the segments
 * that were `read`.  Returns the number of marks in `merged`.
 */
static int
merge_marks(const uint32 *old, int old_count, DedupSegments read, const uint32 *fresh,
			int fresh_count, uint32 *merged)
{
	const uint32 mask = (1U << DEDUP_MARK_BITS) - 1;
	int count = 0;
	int next = 0;

	for (int i = 0; i < old_count; i++)
	{
		while (next < fresh_count && (fresh[next] & mask) < old[i])
			merged[count++] = fresh[next++] & mask;
		if (!(read & DEDUP_SEGMENT(old[i] % DEDUP_SEGMENTS)))
			merged[count++] = old[i];
	}
	while (next < fresh_count)
		merged[count++] = fresh[next++] & mask;
	return count;
}

/* One step: writes the new edition's rows from place `from` on, and deletes the old edition's. */
static void
write_buckets(DedupSummary *summary, const DedupEdition *old, const DedupEdition *new, int64 from)
{
	int shift = dedup_summary_bucket_shift(new);
	int old_shift = dedup_summary_bucket_shift(old);
	int64 until = Min(from + ((int64) STEP_BUCKETS << shift), DEDUP_PLACES);
	DedupSegments read = segments_to_read(old, new);
	FreshMarks fresh = read_segments(summary->shard, read, new, from, until);
	size_t end = 0;
	int count = 0;

	for (uint32 position = 0; position < (until - from) >> shift; position++)
	{
		int64 bucket = (from >> shift) + position;
		size_t start = end;
		uint32 *copied =
			can_copy_marks(old, new) ? dedup_summary_take_row(summary, old, bucket, &count) : NULL;
		uint32 *merged;

		while (end < fresh.count && fresh.marks[end] >> DEDUP_MARK_BITS == position)
			end++;
		merged = palloc((count + end - start) * sizeof(uint32));
		dedup_summary_add_row(
			summary, new, bucket, merged,
			merge_marks(copied, count, read, fresh.marks + start, (int) (end - start), merged));
		pfree(merged);
	}

	/* If the bucket size has changed, delete an old row once new rows cover all of its places. */
	if (old->number > 0 && !can_copy_marks(old, new))
	{
		for (int64 bucket = from >> old_shift; bucket < until >> old_shift; bucket++)
			pfree(dedup_summary_take_row(summary, old, bucket, &count));
	}
}

bool
dedup_segment_close_step(int number)
{
	DedupShard shard;
	DedupSummary summary;
	bool due;

	Assert(IsTransactionState());
	/* The summary is locked while entries are being loaded by SQL, as in the restore of a dump. */
	if (!ConditionalLockRelationOid(dedup_summary_table(), RowExclusiveLock))
		return false;

	/* A toasted row needs some snapshot.  This kind is the same at every isolation level. */
	PushActiveSnapshot(GetCatalogSnapshot(dedup_summary_table()));
	shard = dedup_shard_open(number, AccessShareLock);
	summary = dedup_summary_open(&shard, RowExclusiveLock);
	(void) dedup_summary_read(&summary, false);
	due = is_unfinished(&summary) || is_full(&summary);
	if (due)
	{
		bool overtaken;

		/* Another process may take a step while we wait for the lock. */
		dedup_shard_lock(&shard, ExclusiveLock);
		overtaken = dedup_summary_read(&summary, true);
		if (summary.reached < DEDUP_PLACES)
			write_buckets(&summary, &summary.previous, &summary.newest, summary.reached);
		else if (!overtaken)
		{
			DedupEdition edition = plan_edition(&summary);

			write_buckets(&summary, &summary.newest, &edition, 0);
		}
	}
	dedup_summary_close(&summary);
	dedup_shard_close(&shard);
	PopActiveSnapshot();
	return due;
}
