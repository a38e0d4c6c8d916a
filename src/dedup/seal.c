/*
 * seal.c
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

#include "dedup/seal.h"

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
#define LOOKS_A_SHELF 32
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

static uint32 due_parts = 0;

static bool
add_to_sample(int64 hash, void *argument)
{
	Sample *sample = argument;

	sample->last_place = DEDUP_PLACE_OF(hash);
	return ++sample->count < SAMPLE_ENTRIES;
}

/* Places are evenly spread, so how close a few are tells how many there are. */
static double
estimate_entries(const DedupPart *part, int shelf)
{
	int64 from = (int64) pg_prng_uint64_range(&pg_global_prng_state, 0, DEDUP_PLACES / 2);
	Sample sample = {0};
	int64 until;

	dedup_part_scan_shelf(part, shelf, from, DEDUP_PLACES, add_to_sample, &sample);
	until = sample.count < SAMPLE_ENTRIES ? DEDUP_PLACES : sample.last_place + 1;
	return (double) sample.count * DEDUP_PLACES / (double) (until - from);
}

static double
shelf_capacity(const DedupSummary *summary)
{
	double cached = (double) NBuffers * ENTRIES_A_BUFFER;

	/* The parts fill at the same rate, and this makes them take turns from then on. */
	if (summary->newest.number == 0)
		return cached + cached * summary->part->number / DEDUP_PARTS;
	return Max(cached, (double) ((int64) ENTRIES_A_BUCKET << summary->newest.bucket_bits));
}

static bool
is_unfinished(const DedupSummary *summary)
{
	return summary->reached < DEDUP_PLACES || summary->used > DEDUP_SHELF(0);
}

static bool
is_full(const DedupSummary *summary)
{
	return estimate_entries(summary->part, summary->newest.open_shelf) >= shelf_capacity(summary);
}

bool
dedup_seal_consider(const DedupSummary *summary, int count)
{
	/* By chance and not by counting, since a session may store only one id in its life. */
	bool looks =
		pg_prng_double(&pg_global_prng_state) * shelf_capacity(summary) / LOOKS_A_SHELF < count;

	if (count == 0 || !(is_unfinished(summary) || (looks && is_full(summary))))
		return false;
	due_parts |= 1U << summary->part->number;
	return true;
}

int
dedup_seal_take_due_part(void)
{
	int number = due_parts != 0 ? pg_rightmost_one_pos32(due_parts) : -1;

	due_parts &= due_parts - 1;
	return number;
}

static DedupEdition
plan_edition(const DedupSummary *summary)
{
	DedupEdition edition = {summary->newest.number + 1, summary->newest.bucket_bits};
	double pages = RelationGetNumberOfBlocks(dedup_part_index(summary->part, COLUMN_HASH));
	double nearly_empty = shelf_capacity(summary) / 8;
	double fewest = 0;
	double entries = 0;
	double marks_a_row;

	/* Taking the first that is nearly empty fills the index pages that a purge has thinned out. */
	for (int shelf = 0; shelf < DEDUP_SHELVES; shelf++)
	{
		double on_shelf = estimate_entries(summary->part, shelf);

		entries += on_shelf;
		if (shelf == 0 || (fewest > nearly_empty && on_shelf < fewest))
		{
			edition.open_shelf = shelf;
			fewest = on_shelf;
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

static DedupShelves
shelves_to_read(const DedupEdition *old, const DedupEdition *new)
{
	DedupShelves shelves = DEDUP_SHELF(old->open_shelf);

	if (!can_copy_marks(old, new))
		return ~(DedupShelves) 0;
	for (int64 shelf = new->number % REFRESH_EDITIONS; shelf < DEDUP_SHELVES;
		 shelf += REFRESH_EDITIONS)
		shelves |= DEDUP_SHELF(shelf);
	return shelves;
}

static bool
add_to_harvest(int64 hash, void *argument)
{
	Harvest *harvest = argument;
	uint32 mark = (uint32) ((DEDUP_PLACE_OF(hash) - harvest->from) >> harvest->shift)
					  << DEDUP_MARK_SHELF_BITS |
				  DEDUP_SHELF_OF(hash);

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
read_shelves(const DedupPart *part, DedupShelves shelves, const DedupEdition *edition, int64 from,
			 int64 until)
{
	Harvest harvest = {.from = from,
					   .shift = dedup_summary_bucket_shift(edition) - DEDUP_MARK_PLACE_BITS,
					   .room = 1024};

	harvest.marks = palloc(harvest.room * sizeof(uint32));
	for (; shelves != 0; shelves &= shelves - 1)
		dedup_part_scan_shelf(part, pg_rightmost_one_pos64(shelves), from, until, add_to_harvest,
							  &harvest);
	sort_marks(harvest.marks, harvest.count);
	return harvest;
}

/* Leaves out the old marks of the shelves that were `read`.  Returns how many it has put. */
static int
merge_marks(const uint32 *old, int old_count, DedupShelves read, const uint32 *fresh,
			int fresh_count, uint32 *merged)
{
	const uint32 mask = (1U << DEDUP_MARK_BITS) - 1;
	int count = 0;
	int next = 0;

	for (int i = 0; i < old_count; i++)
	{
		while (next < fresh_count && (fresh[next] & mask) < old[i])
			merged[count++] = fresh[next++] & mask;
		if (!(read & DEDUP_SHELF(old[i] % DEDUP_SHELVES)))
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
	DedupShelves read = shelves_to_read(old, new);
	Harvest harvest = read_shelves(summary->part, read, new, from, until);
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
dedup_seal_step(int number)
{
	DedupPart part;
	DedupSummary summary;
	bool due;

	/* It is locked while entries are being loaded by SQL, as in a restore. */
	if (!ConditionalLockRelationOid(dedup_summary_table(), RowExclusiveLock))
		return false;

	/* A toasted row needs some snapshot.  This kind is the same at every isolation level. */
	PushActiveSnapshot(GetCatalogSnapshot(dedup_summary_table()));
	part = dedup_part_open(number, AccessShareLock);
	summary = dedup_summary_open(&part, RowExclusiveLock);
	(void) dedup_summary_read(&summary, false);
	due = is_unfinished(&summary) || is_full(&summary);
	if (due)
	{
		bool overtaken;

		dedup_part_lock(&part, ExclusiveLock);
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
	dedup_part_close(&part);
	PopActiveSnapshot();
	return due;
}
