/*
 * dedup.c
 *		The ids that each dedup store has seen.
 *
 * Entries are spread by hash over sixteen tables, so that a vacuum has a sixteenth of the indexes
 * to read.  They are found through an index on the hash alone, which is the smallest and the
 * fastest to search that a B-tree can be, and takes ids of any length.  The ids themselves are then
 * compared, so a collision costs a little time and nothing else.  A second index, on store and
 * expiry, lets dedup_purge.c read only what it deletes.
 *
 * An index of hashes that outgrows the cache costs a read, a write and a full page of WAL for each
 * insertion.  So each is divided into shelves, and only one, small enough to stay cached, is open
 * to new entries.  A summary, an eighth of the index's size, says which of the others to search,
 * and that is nearly always none.  See dedup_summary.c and dedup_seal.c.
 *
 * Nearly every id is new, so we insert first, in bulk, and have the B-tree say whether it saw a
 * live entry with the same hash, as a deferred unique constraint does.  It checks and inserts under
 * one page lock, so of two transactions with the same id at least the later is told: by the B-tree
 * or, if the earlier's shelf has been closed, by the summary.  Only that one looks further, and
 * takes its entry back if the id is taken.  When duplicates are common we look before inserting
 * too.  Ids go in hash order, so two batches cannot deadlock over them.  Nor can two latecomers to
 * one id, since each takes its entry back before it looks for whom to wait.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/lmgr.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "dedup/dedup.h"
#include "dedup/purger.h"
#include "dedup/segment.h"

/* The low bits of a hash are the store's, so that stores with the same ids seldom collide. */
#define STORE_BITS ((1 << DEDUP_PLACE_SHIFT) - 1)

/* A part as one store uses it.  We hold the part's lock, except while we wait for somebody. */
typedef struct Visit
{
	int32 store;
	DedupShard shard;
	DedupSummary summary;
	bool outdated; /* the candidates must be located, or located again */
	TupleTableSlot *found;
} Visit;

typedef struct Candidate
{
	int64 hash; /* with no shelf */
	DedupClaim *claim;
	DedupSegments segments;
	int open_segment;
} Candidate;

#define ST_SORT sort_candidates
#define ST_ELEMENT_TYPE Candidate
#define ST_COMPARE(a, b) \
	((a)->hash != (b)->hash ? ((a)->hash > (b)->hash ? 1 : -1) \
							: ((a)->claim > (b)->claim) - ((a)->claim < (b)->claim))
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

static bool duplicates_are_common = false;

int64
dedup_hash_bound(const bytea *id, bool highest)
{
	uint64 hash = hash_bytes_extended((const unsigned char *) VARDATA_ANY(id),
									  (int) VARSIZE_ANY_EXHDR(id), 0);

	return (int64) (hash >> 1 & ~DEDUP_IN_SEGMENT(STORE_BITS, DEDUP_SEGMENTS - 1)) |
		   (highest ? STORE_BITS : 0);
}

static int64
hash_of(int32 store, const bytea *id)
{
	return dedup_hash_bound(id, false) | (store & STORE_BITS);
}

static void
begin_visit(Visit *visit, int32 store, int number)
{
	*visit = (Visit){store, dedup_shard_open(number, RowExclusiveLock), .outdated = true};
	visit->summary = dedup_summary_open(&visit->shard, AccessShareLock);
	visit->found = table_slot_create(visit->shard.table, NULL);
	dedup_shard_lock(&visit->shard, ShareLock);
	(void) dedup_summary_read(&visit->summary, true);
}

static void
end_visit(Visit *visit)
{
	dedup_shard_unlock(&visit->shard, ShareLock);
	ExecDropSingleTupleTableSlot(visit->found);
	dedup_summary_close(&visit->summary);
	dedup_shard_close(&visit->shard);
}

static void
locate(Visit *visit, Candidate *candidates, int count)
{
	visit->summary.uses_hints = count > 1;
	for (Candidate *each = candidates; each < candidates + count; each++)
		each->segments = dedup_summary_locate(&visit->summary, each->hash, &each->open_segment);
}

/* A wait may be long.  With the lock it would hold up a seal, and all who queue behind that. */
static void
begin_wait(Visit *visit)
{
	dedup_summary_let_go(&visit->summary);
	dedup_shard_unlock(&visit->shard, ShareLock);
}

/* A rival may have stored the id on a shelf that was opened meanwhile. */
static void
end_wait(Visit *visit, Candidate *candidate)
{
	dedup_shard_lock(&visit->shard, ShareLock);
	visit->outdated |= dedup_summary_read(&visit->summary, true);
	locate(visit, candidate, 1);
}

static bool
same_id(const bytea *a, const bytea *b)
{
	return VARSIZE_ANY_EXHDR(a) == VARSIZE_ANY_EXHDR(b) &&
		   memcmp(VARDATA_ANY(a), VARDATA_ANY(b), VARSIZE_ANY_EXHDR(a)) == 0;
}

typedef struct Search
{
	Candidate *candidate;
	ItemPointer own; /* the entry that we have inserted for it, or NULL */
	DedupSegments
		leads; /* that entry's shelf, if no live entry with the hash was there before it */
	bool found;
	ItemPointerData entry;
	TimestampTz expires_at;
	TransactionId rival; /* in progress, and may be claiming or removing the id */
	bool must_yield;	 /* it has met a rival, and may not wait while it has its own entry */
} Search;

/* Whether the transaction that is inserting it has deleted it again. */
static bool
is_taken_back(TupleTableSlot *entry)
{
	HeapTupleHeader header = ExecFetchSlotHeapTuple(entry, false, NULL)->t_data;

	return HeapTupleHeaderGetRawXmax(header) == HeapTupleHeaderGetRawXmin(header) &&
		   !HEAP_XMAX_IS_LOCKED_ONLY(header->t_infomask) &&
		   !(header->t_infomask & HEAP_XMAX_IS_MULTI);
}

static void
search_index(Visit *visit, Relation index, int segment, Search *search)
{
	SnapshotData dirty;
	IndexScanDesc scan;
	ScanKeyData key;

	InitDirtySnapshot(dirty);
	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum(DEDUP_IN_SEGMENT(search->candidate->hash, segment)));
	scan = compat_index_beginscan(visit->shard.table, index, &dirty, 1);
	index_rescan(scan, &key, 1, NULL, 0);
	while (!search->found && index_getnext_slot(scan, ForwardScanDirection, visit->found))
	{
		const Datum *values = visit->found->tts_values;

		slot_getallattrs(visit->found);
		if ((search->own && ItemPointerEquals(search->own, &visit->found->tts_tid)) ||
			DatumGetInt32(values[COLUMN_STORE]) != visit->store)
			continue;

		/* A rival's long id may not be readable yet, so it is compared after the wait. */
		if (TransactionIdIsValid(dirty.xmax))
			search->rival = dirty.xmax;
		else if (TransactionIdIsValid(dirty.xmin))
		{
			/* One who came after us waits for us, or is deleting an expired entry that we see. */
			if (!TransactionIdIsValid(search->rival) && search->leads != DEDUP_SEGMENT(segment) &&
				!is_taken_back(visit->found))
				search->rival = dirty.xmin;
		}
		else if (same_id(DatumGetByteaPP(values[COLUMN_ID]), search->candidate->claim->id))
		{
			search->found = true;
			search->entry = visit->found->tts_tid;
			search->expires_at = DatumGetTimestampTz(values[COLUMN_EXPIRES_AT]);
		}
	}
	ExecClearTuple(visit->found);
	index_endscan(scan);
}

static void
search_segments(Visit *visit, Search *search)
{
	search->found = false;
	search->rival = InvalidTransactionId;
	for (DedupSegments left = search->candidate->segments; left && !search->found; left &= left - 1)
	{
		ListCell *cell;

		foreach (cell, visit->shard.indexes)
		{
			if (dedup_shard_index_starts_with(lfirst(cell), COLUMN_HASH))
				search_index(visit, lfirst(cell), pg_rightmost_one_pos64(left), search);
		}
	}
}

/*
 * Finds the id's entry, other than our own, once it is certain.  An entry that is committed and not
 * being deleted settles the matter: any other is then a rival's that it is going to take back.
 */
static bool
find_entry(Visit *visit, Search *search)
{
	/* A scan that races with a replacement can miss both entries.  A second cannot. */
	for (int misses = search->own ? 0 : 1; misses < 2;)
	{
		search_segments(visit, search);
		if (search->found)
			return true;
		if (!TransactionIdIsValid(search->rival))
		{
			misses++;
			continue;
		}
		search->must_yield = search->own != NULL;
		if (search->must_yield)
			break;
		begin_wait(visit);
		XactLockTableWait(search->rival, NULL, NULL, XLTW_None);
		end_wait(visit, search->candidate);
		misses = 0;
	}
	return false;
}

/* Returns false if somebody else has deleted it. */
static bool
delete_found(Visit *visit, Search *search)
{
	bool deleted = dedup_shard_delete(&visit->shard, &search->entry, false);

	if (!deleted)
	{
		begin_wait(visit);
		deleted = dedup_shard_delete(&visit->shard, &search->entry, true);
		end_wait(visit, search->candidate);
	}
	return deleted;
}

/*
 * Of several who find an expired entry, the one who deletes it replaces it.  Only a search with an
 * entry of its own does, and so wins at once: it never waits for a rival while it holds that row.
 */
static bool
is_taken(Visit *visit, Search *search, TimestampTz now)
{
	while (find_entry(visit, search))
	{
		if (search->expires_at > now)
			return true;
		if (!search->own || delete_found(visit, search))
			break;
	}
	return false;
}

/* Returns false if a live entry has the same hash. */
static bool
index_entry(const DedupShard *shard, List *descriptions, TupleTableSlot *slot)
{
	bool alone = true;
	ListCell *cell;
	ListCell *description;

	forboth (cell, shard->indexes, description, descriptions)
	{
		bool checks = dedup_shard_index_starts_with(lfirst(cell), COLUMN_HASH);
		Datum values[INDEX_MAX_KEYS];
		bool nulls[INDEX_MAX_KEYS];

		FormIndexDatum(lfirst(description), slot, NULL, values, nulls);
		if (!index_insert(lfirst(cell), values, nulls, &slot->tts_tid, shard->table,
						  checks ? UNIQUE_CHECK_PARTIAL : UNIQUE_CHECK_NO, false,
						  lfirst(description)) &&
			checks)
			alone = false;
	}
	return alone;
}

static void
fill_slot(TupleTableSlot *slot, int32 store, const Candidate *candidate)
{
	ExecClearTuple(slot);
	memset(slot->tts_isnull, false, COLUMNS * sizeof(bool));
	slot->tts_values[COLUMN_HASH] =
		Int64GetDatum(DEDUP_IN_SEGMENT(candidate->hash, candidate->open_segment));
	slot->tts_values[COLUMN_EXPIRES_AT] = TimestampTzGetDatum(candidate->claim->expires_at);
	slot->tts_values[COLUMN_FIRST_SEEN] = TimestampTzGetDatum(candidate->claim->first_seen);
	slot->tts_values[COLUMN_OFFSET] = Int64GetDatum(candidate->claim->offset);
	slot->tts_values[COLUMN_STORE] = Int32GetDatum(store);
	slot->tts_values[COLUMN_ORDINAL] = Int32GetDatum(candidate->claim->ordinal);
	slot->tts_values[COLUMN_ID] = PointerGetDatum(candidate->claim->id);
	ExecStoreVirtualTuple(slot);
}

/* Returns how many are left. */
static int
leave_out_taken(Visit *visit, Candidate *candidates, int count, TimestampTz now)
{
	int kept = 0;

	locate(visit, candidates, count);
	visit->outdated = false;
	for (int i = 0; i < count; i++)
	{
		if (!is_taken(visit, &(Search){&candidates[i]}, now))
			candidates[kept++] = candidates[i];
	}
	return kept;
}

static void
take_back(Visit *visit, TupleTableSlot **slots, int count)
{
	/* A command cannot delete a row that it has inserted itself. */
	CommandCounterIncrement();
	for (int i = 0; i < count; i++)
		simple_heap_delete(visit->shard.table, &slots[i]->tts_tid);
}

/* Returns how many it has settled, which is all unless it had to wait. */
static int
insert_entries(Visit *visit, Candidate *candidates, int count, TupleTableSlot **slots,
			   TimestampTz now)
{
	List *descriptions = NIL;
	ListCell *cell;
	int done = 0;

	if (visit->outdated)
		locate(visit, candidates, count);
	visit->outdated = false;
	for (int i = 0; i < count; i++)
	{
		if (!slots[i])
			slots[i] = MakeSingleTupleTableSlot(
				CreateTupleDescCopy(RelationGetDescr(visit->shard.table)), &TTSOpsVirtual);
		fill_slot(slots[i], visit->store, &candidates[i]);
	}
	table_multi_insert(visit->shard.table, slots, count, GetCurrentCommandId(true), 0, NULL);

	foreach (cell, visit->shard.indexes)
		descriptions = lappend(descriptions, BuildIndexInfo(lfirst(cell)));
	for (; done < count && !visit->outdated; done++)
	{
		Candidate *candidate = &candidates[done];
		Search search = {candidate, &slots[done]->tts_tid};

		if (index_entry(&visit->shard, descriptions, slots[done]))
			search.leads = DEDUP_SEGMENT(candidate->open_segment);
		CHECK_FOR_INTERRUPTS();
		candidate->claim->is_new = candidate->segments == search.leads ||
								   (!is_taken(visit, &search, now) && !search.must_yield);
		if (!candidate->claim->is_new)
			take_back(visit, &slots[done], 1);
		if (search.must_yield && !is_taken(visit, &(Search){candidate}, now))
		{
			take_back(visit, &slots[done + 1], count - done - 1);
			return done;
		}
	}
	if (done < count)
		take_back(visit, &slots[done], count - done);
	return done;
}

static void
claim_in_shard(int32 store, Candidate *candidates, int count, TupleTableSlot **slots,
			   TimestampTz now, bool look_first)
{
	Visit visit;

	begin_visit(&visit, store, DEDUP_SHARD_OF(candidates->hash));
	if (look_first)
		count = leave_out_taken(&visit, candidates, count, now);
	for (int done = 0; done < count;)
		done += insert_entries(&visit, candidates + done, count - done, slots, now);
	if (dedup_segment_check_full(&visit.summary, count))
		purger_wake_at_commit(0);
	end_visit(&visit);
}

/* Sorts them, and leaves out any id that an earlier one of them has.  Returns how many are left. */
static int
list_candidates(int32 store, DedupClaim *claims, int count, Candidate *candidates)
{
	int kept = 0;

	for (int i = 0; i < count; i++)
	{
		claims[i].is_new = false;
		candidates[i] = (Candidate){hash_of(store, claims[i].id), &claims[i]};
	}
	sort_candidates(candidates, count);

	for (int i = 0; i < count; i++)
	{
		bool repeats = false;

		for (int j = kept - 1; j >= 0 && candidates[j].hash == candidates[i].hash && !repeats; j--)
			repeats = same_id(candidates[j].claim->id, candidates[i].claim->id);
		if (!repeats)
			candidates[kept++] = candidates[i];
	}
	return kept;
}

void
dedup_claim(int32 store, DedupClaim *claims, int count, int64 ttl)
{
	Candidate *candidates = palloc(count * sizeof(Candidate));
	TupleTableSlot **slots = palloc0(count * sizeof(TupleTableSlot *));
	int distinct = list_candidates(store, claims, count, candidates);
	TimestampTz now = GetCurrentTimestamp();
	TimestampTz soonest_expiry = DT_NOEND;
	int taken = distinct;

	for (int i = 0; i < count; i++)
	{
		claims[i].first_seen = claims[i].first_seen ? claims[i].first_seen : now;
		claims[i].expires_at = claims[i].expires_at ? claims[i].expires_at : now + ttl;
		soonest_expiry = Min(soonest_expiry, claims[i].expires_at);
	}
	if (count > 0)
		purger_wake_at_commit(soonest_expiry - now);
	for (int start = 0, end = 0; start < distinct; start = end)
	{
		while (end < distinct &&
			   DEDUP_SHARD_OF(candidates[end].hash) == DEDUP_SHARD_OF(candidates[start].hash))
			end++;
		claim_in_shard(store, candidates + start, end - start, slots, now,
					   duplicates_are_common || count == 1);
	}
	CommandCounterIncrement();

	for (int i = 0; i < count; i++)
		taken -= claims[i].is_new;
	if (count > 1)
		duplicates_are_common = taken > distinct / 8;
}

bool
dedup_forget(int32 store, const bytea *id)
{
	DedupClaim claim = {.id = id};
	Candidate candidate = {hash_of(store, id), &claim};
	Search search = {&candidate};
	bool deleted = false;
	Visit visit;

	begin_visit(&visit, store, DEDUP_SHARD_OF(candidate.hash));
	locate(&visit, &candidate, 1);
	while (!deleted && find_entry(&visit, &search))
		deleted = delete_found(&visit, &search);
	end_visit(&visit);
	CommandCounterIncrement();
	return deleted && search.expires_at > GetCurrentTimestamp();
}

static bool
add_to_list(int64 hash, void *hashes)
{
	(void) accumArrayResult(hashes, Int64GetDatum(hash), false, INT8OID, CurrentMemoryContext);
	return true;
}

Datum
dedup_stored_hashes(int number, int64 low, int64 high)
{
	ArrayBuildState *hashes = initArrayResult(INT8OID, CurrentMemoryContext, false);

	if (low >= 0 && DEDUP_SHARD_OF(low) == number)
	{
		DedupShard shard = dedup_shard_open(number, AccessShareLock);
		DedupSummary summary = dedup_summary_open(&shard, AccessShareLock);
		int open_segment;

		(void) dedup_summary_read(&summary, false);
		for (DedupSegments left = dedup_summary_locate(&summary, low, &open_segment); left != 0;
			 left &= left - 1)
		{
			int segment = pg_rightmost_one_pos64(left);

			dedup_shard_scan(&shard, DEDUP_IN_SEGMENT(low, segment),
							 DEDUP_IN_SEGMENT(high, segment), add_to_list, hashes);
		}
		dedup_summary_close(&summary);
		dedup_shard_close(&shard);
	}
	return makeArrayResult(hashes, CurrentMemoryContext);
}
