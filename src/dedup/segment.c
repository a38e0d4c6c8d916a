/*
 * segment.c
 *		Closes a part's open shelf once it is full.
 *
 * No entry moves.  We write a new edition of the summary, which has marks for the shelf and names
 * another as open.  Each step does so for a range of places, in a transaction of its own.
 *
 * A claim holds the part's lock shared from reading the summary until its entries are in the index,
 * and a step holds it exclusively until it commits.  The step marks whatever the index has,
 * committed or not.  So every entry is on the open shelf or marked, and a step waits for no
 * transaction to end.
 *
 * A shelf need not be empty to be opened again.  Marks outlive their entries until the shelf is
 * next read, so each edition also reads a sixteenth of the other shelves.
 */
#include "postgres.h"

#include "common/pg_prng.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"

#include "dedup/segment.h"

/* The open shelves of all parts then take at most about a fifth of shared_buffers. */
#define ENTRIES_A_BUFFER 4

/*
 * A large store has larger shelves, which bounds what the editions write for each entry, and leaves
 * some shelves free.
 */
#define ENTRIES_A_BUCKET 12

#define FEWEST_MARKS_A_ROW 140
#define USUAL_MARKS_A_ROW 320
#define MOST_MARKS_A_ROW 480

#define STEP_BUCKETS 128
#define REFRESH_EDITIONS 16
#define CHECKS_PER_SEGMENT 32
#define SAMPLE_ENTRIES 256
#define MOST_ENTRIES_A_PAGE (BLCKSZ / 20)

/* The marks of a step's buckets, each with its bucket's position in the step above it. */
typedef struct Harvest
{
	int64 from;
	int shift;
	uint32 *marks;
	size_t count;
	size_t room;
} Harvest;

StaticAssertDecl(STEP_BUCKETS < 1 << (32 - DEDUP_MARK_BITS), "a harvest's marks must fit");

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

static uint32 due_shards = 0;

static bool
add_to_sample(int64 hash, void *argument)
{
	Sample *sample = argument;

	sample->last_place = DEDUP_PLACE_OF(hash);
	return ++sample->count < SAMPLE_ENTRIES;
}

/* Places are evenly spread, so how close a few are tells how many there are. */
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

static double
segment_capacity(const DedupSummary *summary)
{
	double cached = (double) NBuffers * ENTRIES_A_BUFFER;

	/* The parts fill at the same rate, and this makes them take turns from then on. */
	if (summary->newest.number == 0)
		return cached + cached * summary->shard->number / DEDUP_SHARDS;
	return Max(cached, (double) ((int64) ENTRIES_A_BUCKET << summary->newest.bucket_bits));
}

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
	/* By chance and not by counting, since a session may store only one id in its life. */
	bool looks =
		pg_prng_double(&pg_global_prng_state) * segment_capacity(summary) / CHECKS_PER_SEGMENT <
		count;

	if (count == 0 || !(is_unfinished(summary) || (looks && is_full(summary))))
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

static DedupEdition
plan_edition(const DedupSummary *summary)
{
	DedupEdition edition = {summary->newest.number + 1, summary->newest.bucket_bits};
	double pages = RelationGetNumberOfBlocks(dedup_shard_index(summary->shard, COLUMN_HASH));
	double nearly_empty = segment_capacity(summary) / 8;
	double fewest = 0;
	double entries = 0;
	double marks_a_row;

	/* Taking the first that is nearly empty fills the index pages that a purge has thinned out. */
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

	entries = Min(entries, pages * MOST_ENTRIES_A_PAGE);
	marks_a_row = entries / (double) (INT64CONST(1) << edition.bucket_bits);
	if (marks_a_row < FEWEST_MARKS_A_ROW || marks_a_row > MOST_MARKS_A_ROW)
		edition.bucket_bits = Min((int) pg_ceil_log2_64((uint64) (entries / USUAL_MARKS_A_ROW) + 1),
								  DEDUP_MOST_BUCKET_BITS);
	return edition;
}

/* Whether the old edition's marks mean the same in the new. */
static bool
can_copy_marks(const DedupEdition *old, const DedupEdition *new)
{
	return old->number > 0 && old->bucket_bits == new->bucket_bits;
}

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
add_to_harvest(int64 hash, void *argument)
{
	Harvest *harvest = argument;
	uint32 mark = (uint32) ((DEDUP_PLACE_OF(hash) - harvest->from) >> harvest->shift)
					  << DEDUP_MARK_SEGMENT_BITS |
				  DEDUP_SEGMENT_OF(hash);

	if (harvest->count > 0 && harvest->marks[harvest->count - 1] == mark)
		return true;
	if (harvest->count == harvest->room)
	{
		harvest->room *= 2;
		harvest->marks = repalloc_huge(harvest->marks, harvest->room * sizeof(uint32));
	}
	harvest->marks[harvest->count++] = mark;
	return true;
}

static Harvest
read_segments(const DedupShard *shard, DedupSegments segments, const DedupEdition *edition,
			  int64 from, int64 until)
{
	Harvest harvest = {.from = from,
					   .shift = dedup_summary_bucket_shift(edition) - DEDUP_MARK_PLACE_BITS,
					   .room = 1024};

	harvest.marks = palloc(harvest.room * sizeof(uint32));
	for (; segments != 0; segments &= segments - 1)
		dedup_shard_scan_segment(shard, pg_rightmost_one_pos64(segments), from, until,
								 add_to_harvest, &harvest);
	sort_marks(harvest.marks, harvest.count);
	return harvest;
}

/* Leaves out the old marks of the shelves that were `read`.  Returns how many it has put. */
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

static void
write_buckets(DedupSummary *summary, const DedupEdition *old, const DedupEdition *new, int64 from)
{
	int shift = dedup_summary_bucket_shift(new);
	int old_shift = dedup_summary_bucket_shift(old);
	int64 until = Min(from + ((int64) STEP_BUCKETS << shift), DEDUP_PLACES);
	DedupSegments read = segments_to_read(old, new);
	Harvest harvest = read_segments(summary->shard, read, new, from, until);
	size_t end = 0;
	int count = 0;

	for (uint32 position = 0; position < (until - from) >> shift; position++)
	{
		int64 bucket = (from >> shift) + position;
		size_t start = end;
		uint32 *copied =
			can_copy_marks(old, new) ? dedup_summary_take_row(summary, old, bucket, &count) : NULL;
		uint32 *merged;

		while (end < harvest.count && harvest.marks[end] >> DEDUP_MARK_BITS == position)
			end++;
		merged = palloc((count + end - start) * sizeof(uint32));
		dedup_summary_add_row(
			summary, new, bucket, merged,
			merge_marks(copied, count, read, harvest.marks + start, (int) (end - start), merged));
		pfree(merged);
	}

	/* An old row of another size goes once the new edition has all of its places. */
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

	/* It is locked while entries are being loaded by SQL, as in a restore. */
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
