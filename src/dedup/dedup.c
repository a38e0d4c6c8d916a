/*
 * dedup.c
 *		Remembers the ids that each dedup store has seen, and tells new ids from duplicates.
 *
 * A store can hold hundreds of millions of ids, and many transactions add to it at once.  A unique
 * index on the id would be large, and once it outgrew the cache, each insertion would cost a read,
 * a write and a full page of WAL.  So the entries are kept like this:
 *
 * Shards.  Entries are spread by hash over sixteen tables, so that a vacuum has only a sixteenth of
 * the indexes to read.  Each shard has an index on the hash alone, which is small and takes ids of
 * any length.  We then compare the ids themselves, so a collision costs only time.  A second index,
 * on store and expiry, lets a purge read only what it deletes.
 *
 * Segments.  Each index of hashes is divided into 64 key ranges.  Only one segment, small enough to
 * stay cached, is open to new entries.  A summary, an eighth of the index's size, says which closed
 * segments may have an id.  For a new id the answer is nearly always none.
 *
 * Nearly every id is new, so we insert first, in bulk, and have the B-tree say whether it saw a
 * live entry with the same hash, as for a deferred unique constraint.  When duplicates are common,
 * we also look before inserting.  Say that transactions A and B both claim id x:
 *
 *		1. A inserts x.  The B-tree has no other entry with that hash, so x is new to A.
 *		2. B inserts x, and the B-tree tells B of A's entry.
 *		3. B deletes its own entry, and waits for A.
 *		4. If A commits, x is a duplicate to B.  If A aborts, B inserts x again.
 *
 * B cannot miss A's entry, because the B-tree checks and inserts under one page lock.  If A's
 * segment has been closed in between, the summary tells B instead.
 *
 * Ids are claimed in hash order, so two batches cannot deadlock over them.  Nor can two
 * transactions that both come after A, since each deletes its own entry before it looks for whom to
 * wait.
 *
 * The files of this folder:
 *
 *		stage.c		the dedup_by stage of a batch
 *		calls.c		put_if_absent() and forget()
 *		store.c		turns a store's name into the number that its entries carry
 *		dedup.c		claims and forgets ids, for those callers
 *		shard.c		opens, locks and scans a shard; shard.h has the layout of a hash
 *		summary.c	reads and writes the summary's rows
 *		segment.c	closes a full segment, by writing a new edition of the summary
 *		purge.c		deletes entries in bulk
 *		purger.c	the background process that runs segment.c and purge.c
 *		upkeep.c	runs the same two in a worker, between batches
 *		lookup.c	a planner hook for queries on the view dedup_state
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

/*
 * A shard, opened for one store.  We hold the shard's lock, except while we wait for a transaction.
 */
typedef struct ShardAccess
{
	int32 store;
	DedupShard shard;
	DedupSummary summary;
	bool outdated; /* the summary has changed since the candidates were located */
	TupleTableSlot *found;
} ShardAccess;

/* An id that is being claimed or forgotten. */
typedef struct Candidate
{
	int64 hash; /* with the segment's bits zero */
	DedupClaim *claim;
	DedupSegments segments; /* the segments that may have the id */
	int open_segment;		/* where a new entry goes */
} Candidate;

#define ST_SORT sort_candidates
#define ST_ELEMENT_TYPE Candidate
#define ST_COMPARE(a, b) \
	((a)->hash != (b)->hash ? ((a)->hash > (b)->hash ? 1 : -1) \
							: ((a)->claim > (b)->claim) - ((a)->claim < (b)->claim))
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

/* Whether over an eighth of the ids in this process's last batch were already stored. */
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
begin_access(ShardAccess *access, int32 store, int number)
{
	*access = (ShardAccess){store, dedup_shard_open(number, RowExclusiveLock), .outdated = true};
	access->summary = dedup_summary_open(&access->shard, AccessShareLock);
	access->found = table_slot_create(access->shard.table, NULL);
	dedup_shard_lock(&access->shard, ShareLock);
	(void) dedup_summary_read(&access->summary, true);
}

static void
end_access(ShardAccess *access)
{
	dedup_shard_unlock(&access->shard, ShareLock);
	ExecDropSingleTupleTableSlot(access->found);
	dedup_summary_close(&access->summary);
	dedup_shard_close(&access->shard);
}

/* Asks the summary which segments to search for each candidate, and which segment is open. */
static void
locate(ShardAccess *access, Candidate *candidates, int count)
{
	access->summary.uses_hints = count > 1;
	for (Candidate *each = candidates; each < candidates + count; each++)
		each->segments = dedup_summary_locate(&access->summary, each->hash, &each->open_segment);
}

/*
 * Releases the shard's lock before a wait for another transaction.  Otherwise the closing of a
 * segment would queue behind us, and every claim behind that.
 */
static void
begin_wait(ShardAccess *access)
{
	dedup_summary_release(&access->summary);
	dedup_shard_unlock(&access->shard, ShareLock);
}

/*
 * Takes the lock again, and reads the summary again: the other transaction may have stored the id
 * in a segment that was opened meanwhile.
 */
static void
end_wait(ShardAccess *access, Candidate *candidate)
{
	dedup_shard_lock(&access->shard, ShareLock);
	access->outdated |= dedup_summary_read(&access->summary, true);
	locate(access, candidate, 1);
}

static bool
same_id(const bytea *a, const bytea *b)
{
	return VARSIZE_ANY_EXHDR(a) == VARSIZE_ANY_EXHDR(b) &&
		   memcmp(VARDATA_ANY(a), VARDATA_ANY(b), VARSIZE_ANY_EXHDR(a)) == 0;
}

/*
 * A search for one candidate's entry.  A rival is another transaction that is still running, and
 * may be inserting or deleting the same id.
 */
typedef struct Search
{
	Candidate *candidate;
	ItemPointer own;		/* the entry that we have inserted for it, or NULL */
	DedupSegments first_in; /* our entry's segment, if it had no live entry with the hash */

	/* The results. */
	bool found;
	ItemPointerData entry;
	TimestampTz expires_at;
	TransactionId rival; /* invalid if there is none */
	bool must_yield;	 /* we must delete our own entry before waiting for the rival */
} Search;

/* Whether the transaction that inserted the entry has deleted it again. */
static bool
is_deleted_by_inserter(TupleTableSlot *entry)
{
	HeapTupleHeader header = ExecFetchSlotHeapTuple(entry, false, NULL)->t_data;

	return HeapTupleHeaderGetRawXmax(header) == HeapTupleHeaderGetRawXmin(header) &&
		   !HEAP_XMAX_IS_LOCKED_ONLY(header->t_infomask) &&
		   !(header->t_infomask & HEAP_XMAX_IS_MULTI);
}

/*
 * Searches one segment with a dirty snapshot, which shows the entries of running transactions too.
 * Sets `found` for a settled entry with the id, or `rival` for a transaction to wait for.
 */
static void
search_index(ShardAccess *access, Relation index, int segment, Search *search)
{
	SnapshotData dirty;
	IndexScanDesc scan;
	ScanKeyData key;

	InitDirtySnapshot(dirty);
	ScanKeyInit(&key, 1, BTEqualStrategyNumber, F_INT8EQ,
				Int64GetDatum(DEDUP_IN_SEGMENT(search->candidate->hash, segment)));
	scan = compat_index_beginscan(access->shard.table, index, &dirty, 1);
	index_rescan(scan, &key, 1, NULL, 0);
	while (!search->found && index_getnext_slot(scan, ForwardScanDirection, access->found))
	{
		const Datum *values = access->found->tts_values;

		slot_getallattrs(access->found);
		if ((search->own && ItemPointerEquals(search->own, &access->found->tts_tid)) ||
			DatumGetInt32(values[COLUMN_STORE]) != access->store)
			continue;

		/* A rival's long id may not be readable yet, so it is compared after the wait. */
		if (TransactionIdIsValid(dirty.xmax))
			search->rival = dirty.xmax;
		else if (TransactionIdIsValid(dirty.xmin))
		{
			/*
			 * If we were first in this segment, the inserter is no rival.  It will wait for us, or
			 * else it is deleting an expired entry, which we will see.
			 */
			if (!TransactionIdIsValid(search->rival) &&
				search->first_in != DEDUP_SEGMENT(segment) &&
				!is_deleted_by_inserter(access->found))
				search->rival = dirty.xmin;
		}
		else if (same_id(DatumGetByteaPP(values[COLUMN_ID]), search->candidate->claim->id))
		{
			search->found = true;
			search->entry = access->found->tts_tid;
			search->expires_at = DatumGetTimestampTz(values[COLUMN_EXPIRES_AT]);
		}
	}
	ExecClearTuple(access->found);
	index_endscan(scan);
}

/* Searches each segment that may have the id, until the id is found. */
static void
search_segments(ShardAccess *access, Search *search)
{
	search->found = false;
	search->rival = InvalidTransactionId;
	for (DedupSegments left = search->candidate->segments; left && !search->found; left &= left - 1)
	{
		ListCell *cell;

		foreach (cell, access->shard.indexes)
		{
			if (dedup_shard_index_starts_with(lfirst(cell), COLUMN_HASH))
				search_index(access, lfirst(cell), pg_rightmost_one_pos64(left), search);
		}
	}
}

/*
 * Finds the id's entry, other than our own, and waits for rivals until the answer is certain.  If
 * we have an entry of our own we cannot wait, so we set must_yield and return false.
 *
 * An entry that is committed and not being deleted settles the matter.  Any other entry for the id
 * is then a rival's, which the rival is going to delete.
 */
static bool
find_entry(ShardAccess *access, Search *search)
{
	/*
	 * A scan that races with the replacement of an expired entry can miss both the old entry and
	 * the new.  A second scan cannot.
	 */
	for (int misses = search->own ? 0 : 1; misses < 2;)
	{
		search_segments(access, search);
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
		begin_wait(access);
		XactLockTableWait(search->rival, NULL, NULL, XLTW_None);
		end_wait(access, search->candidate);
		misses = 0;
	}
	return false;
}

/* Deletes the entry that was found, waiting if need be.  Returns false if a rival deleted it. */
static bool
delete_found(ShardAccess *access, Search *search)
{
	bool deleted = dedup_shard_delete(&access->shard, &search->entry, false);

	if (!deleted)
	{
		begin_wait(access);
		deleted = dedup_shard_delete(&access->shard, &search->entry, true);
		end_wait(access, search->candidate);
	}
	return deleted;
}

/*
 * Whether the store has the id, unexpired.
 *
 * If several transactions find an expired entry, the one that deletes it gets the id.  We delete it
 * only if we have already inserted our own entry.  The delete then settles the claim, and we never
 * wait for a rival while we hold the deleted row's lock.
 */
static bool
is_taken(ShardAccess *access, Search *search, TimestampTz now)
{
	while (find_entry(access, search))
	{
		if (search->expires_at > now)
			return true;
		if (!search->own || delete_found(access, search))
			break;
	}
	return false;
}

/* Adds a new entry to the indexes.  Returns false if a live entry has the same hash. */
static bool
index_entry(const DedupShard *shard, List *index_infos, TupleTableSlot *slot)
{
	bool alone = true;
	ListCell *cell;
	ListCell *index_info;

	forboth (cell, shard->indexes, index_info, index_infos)
	{
		bool checks = dedup_shard_index_starts_with(lfirst(cell), COLUMN_HASH);
		Datum values[INDEX_MAX_KEYS];
		bool nulls[INDEX_MAX_KEYS];

		FormIndexDatum(lfirst(index_info), slot, NULL, values, nulls);
		if (!index_insert(lfirst(cell), values, nulls, &slot->tts_tid, shard->table,
						  checks ? UNIQUE_CHECK_PARTIAL : UNIQUE_CHECK_NO, false,
						  lfirst(index_info)) &&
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

/* Removes the candidates that the store already has.  Returns how many are left. */
static int
filter_out_taken(ShardAccess *access, Candidate *candidates, int count, TimestampTz now)
{
	int kept = 0;

	locate(access, candidates, count);
	access->outdated = false;
	for (int i = 0; i < count; i++)
	{
		if (!is_taken(access, &(Search){&candidates[i]}, now))
			candidates[kept++] = candidates[i];
	}
	return kept;
}

static void
delete_own_entries(ShardAccess *access, TupleTableSlot **slots, int count)
{
	/* A command cannot delete a row that it has inserted itself. */
	CommandCounterIncrement();
	for (int i = 0; i < count; i++)
		simple_heap_delete(access->shard.table, &slots[i]->tts_tid);
}

/*
 * Inserts the candidates, and decides for each whether it is new.  Returns how many it has decided.
 * That is all of them unless it had to wait, in which case it deletes the entries of the rest, and
 * the caller must call again for those.
 */
static int
insert_entries(ShardAccess *access, Candidate *candidates, int count, TupleTableSlot **slots,
			   TimestampTz now)
{
	List *index_infos = NIL;
	ListCell *cell;
	int done = 0;

	if (access->outdated)
		locate(access, candidates, count);
	access->outdated = false;
	for (int i = 0; i < count; i++)
	{
		if (!slots[i])
			slots[i] = MakeSingleTupleTableSlot(
				CreateTupleDescCopy(RelationGetDescr(access->shard.table)), &TTSOpsVirtual);
		fill_slot(slots[i], access->store, &candidates[i]);
	}
	table_multi_insert(access->shard.table, slots, count, GetCurrentCommandId(true), 0, NULL);

	foreach (cell, access->shard.indexes)
		index_infos = lappend(index_infos, BuildIndexInfo(lfirst(cell)));
	for (; done < count && !access->outdated; done++)
	{
		Candidate *candidate = &candidates[done];
		Search search = {candidate, &slots[done]->tts_tid};

		if (index_entry(&access->shard, index_infos, slots[done]))
			search.first_in = DEDUP_SEGMENT(candidate->open_segment);
		CHECK_FOR_INTERRUPTS();

		/* The usual case needs no search: we were first in the only segment that may have it. */
		candidate->claim->is_new = candidate->segments == search.first_in ||
								   (!is_taken(access, &search, now) && !search.must_yield);
		if (!candidate->claim->is_new)
			delete_own_entries(access, &slots[done], 1);
		if (search.must_yield && !is_taken(access, &(Search){candidate}, now))
		{
			delete_own_entries(access, &slots[done + 1], count - done - 1);
			return done;
		}
	}
	if (done < count)
		delete_own_entries(access, &slots[done], count - done);
	return done;
}

/* Claims candidates that are all of one shard, in hash order. */
static void
claim_in_shard(int32 store, Candidate *candidates, int count, TupleTableSlot **slots,
			   TimestampTz now, bool look_first)
{
	ShardAccess access;

	begin_access(&access, store, DEDUP_SHARD_OF(candidates->hash));
	if (look_first)
		count = filter_out_taken(&access, candidates, count, now);
	for (int done = 0; done < count;)
		done += insert_entries(&access, candidates + done, count - done, slots, now);
	if (dedup_segment_check_full(&access.summary, count))
		purger_wake_at_commit(0);
	end_access(&access);
}

/* Fills `candidates` in hash order, with only the first claim of each id.  Returns how many. */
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

	Assert(IsTransactionState());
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
dedup_holds(int32 store, const bytea *id)
{
	DedupClaim claim = {.id = id};
	Candidate candidate = {hash_of(store, id), &claim};
	Search search = {&candidate};
	ShardAccess access;

	begin_access(&access, store, DEDUP_SHARD_OF(candidate.hash));
	locate(&access, &candidate, 1);
	search_segments(&access, &search);
	end_access(&access);
	return search.found && search.expires_at > GetCurrentTimestamp();
}

bool
dedup_forget(int32 store, const bytea *id)
{
	DedupClaim claim = {.id = id};
	Candidate candidate = {hash_of(store, id), &claim};
	Search search = {&candidate};
	bool deleted = false;
	ShardAccess access;

	Assert(IsTransactionState());
	begin_access(&access, store, DEDUP_SHARD_OF(candidate.hash));
	locate(&access, &candidate, 1);
	while (!deleted && find_entry(&access, &search))
		deleted = delete_found(&access, &search);
	end_access(&access);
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
