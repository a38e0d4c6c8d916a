/*
 * holds.c
 *		Tells a worker whether a record's ordering key is on hold.
 *
 * When a record becomes a dead letter, its key can be put on hold: the key's later records are then
 * set aside too, so that none overtakes it.
 *
 * The scheduler knows a key only by its hash, and different keys can share a hash: PostgreSQL gives
 * the bigints 1 and 4294967296 the same.  So the scheduler marks every record that has the hash of
 * a held key, and the worker compares the record's key with the keys of the dead letters.  Records
 * with one hash never run at once, so no other worker can change the answer meanwhile.
 *
 * Equal bytes are the same key.  Under order_by, different bytes can be the same key too, as 1.0
 * and 1.00 are.  We then evaluate order_by on the dead letter's record as well, and ask the type's
 * equality operator.  That works for any type, and stored bytes never have to be turned back into a
 * value.  A new dead letter takes over the key bytes of the dead letter that it matched, so that
 * all dead letters of one key have the same bytes.  With on_timer, only equal bytes are one key.
 *
 * Finding that a key is free means reading every dead letter with its hash, so answers are cached.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "worker/holds.h"

/* A cache that has grown beyond this is emptied before the next batch. */
#define CACHE_BYTES ((Size) 1024 * 1024)

typedef struct Answer
{
	const bytea *key;
	const Hold *hold; /* NULL if the key is free */
} Answer;

typedef struct CacheEntry
{
	uint64 hash;
	List *answers;
} CacheEntry;

static MemoryContext cache_context;
static HTAB *cache;
static uint64 cache_version;

void
holds_begin_batch(uint64 version)
{
	if (cache &&
		(version != cache_version || MemoryContextMemAllocated(cache_context, true) > CACHE_BYTES))
	{
		cache = NULL;
		MemoryContextReset(cache_context);
	}
	cache_version = version;
}

/* Finds or adds the entry for a hash. */
static CacheEntry *
cache_entry(uint64 hash)
{
	CacheEntry *entry;
	bool found;

	if (!cache_context)
		cache_context =
			AllocSetContextCreate(TopMemoryContext, "kafkastream holds", ALLOCSET_DEFAULT_SIZES);
	if (!cache)
	{
		HASHCTL table = {
			.keysize = sizeof(uint64), .entrysize = sizeof(CacheEntry), .hcxt = cache_context};

		cache = hash_create("kafkastream holds", 64, &table, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}
	entry = hash_search(cache, &hash, HASH_ENTER, &found);
	if (!found)
		entry->answers = NIL;
	return entry;
}

/* Copies the bytes to the cache's memory, where they last at least until the next batch. */
static const bytea *
keep_bytes(const bytea *bytes)
{
	return bytes ? memcpy(MemoryContextAlloc(cache_context, VARSIZE(bytes)), bytes, VARSIZE(bytes))
				 : NULL;
}

static const Hold *
keep_hold(uint64 hash, const bytea *key)
{
	Hold *hold = MemoryContextAlloc(cache_context, sizeof(Hold));

	*hold = (Hold){hash, keep_bytes(key)};
	return hold;
}

static bool
same_bytes(const bytea *a, const bytea *b)
{
	if (!a || !b)
		return a == b;
	return VARSIZE(a) == VARSIZE(b) && memcmp(a, b, VARSIZE(a)) == 0;
}

/*
 * The bytes of the record's ordering key.  NULL when the key is the partition, whose hash is exact.
 */
static const bytea *
key_of(HoldFinder *finder, const Record *record)
{
	const Stream *stream = finder->stream;

	if (!stream->order_by)
		return stream->ordering == ORDERING_PARTITION ? NULL : record->key;
	if (!finder->order_by)
		finder->order_by = expression_compile(stream, DEPENDENCY_ORDER_BY, stream_format(stream));
	return stream->on_timer ? expression_bytes(finder->order_by, record)
							: expression_image(finder->order_by, record);
}

static void
dead_letter_error_context(void *id)
{
	errcontext("comparing the record's key with that of dead letter %lld",
			   (long long) *(int64 *) id);
}

/* Whether order_by gives equal values for the record and for that dead letter's record. */
static bool
has_key_of_dead_letter(HoldFinder *finder, const Record *record, int64 id)
{
	ErrorContextCallback callback = {error_context_stack, dead_letter_error_context, &id};
	bool same;

	if (!finder->order_by || finder->stream->on_timer)
		return false;
	error_context_stack = &callback;
	same = expression_equal(finder->order_by, record, dead_letter_read(finder->stream->id, &id, 1));
	error_context_stack = callback.previous;
	return same;
}

/* Tries each held key with that hash, and returns the hold that matches the record, or NULL. */
static const Hold *
search_dead_letters(HoldFinder *finder, const Record *record, uint64 hash, const bytea *key)
{
	List *others = NIL;
	bytea *held;
	int64 id;

	while (dead_letter_find_holder(finder->stream->id, hash, others, &id, &held))
	{
		CHECK_FOR_INTERRUPTS();
		if (!held || !key || same_bytes(held, key) || has_key_of_dead_letter(finder, record, id))
			return keep_hold(hash, held);
		others = lappend(others, held);
	}
	return NULL;
}

/* Answers from the cache if it can.  With `starts`, a key that is free gets a new hold. */
static const Hold *
find_hold(HoldFinder *finder, const Record *record, uint64 hash, bool starts)
{
	CacheEntry *entry = cache_entry(hash);
	const bytea *key = key_of(finder, record);
	MemoryContext caller;
	const Hold *hold;
	Answer *answer;
	ListCell *cell;

	Assert(IsTransactionState() && ActiveSnapshotSet());
	foreach (cell, entry->answers)
	{
		answer = lfirst(cell);
		if (same_bytes(answer->key, key) && (answer->hold || !starts))
			return answer->hold;
	}

	/* A hold that starts here is not cached, since its dead letter may yet fail to commit. */
	hold = search_dead_letters(finder, record, hash, key);
	if (!hold && starts)
		return keep_hold(hash, key);

	caller = MemoryContextSwitchTo(cache_context);
	answer = palloc(sizeof(Answer));
	*answer = (Answer){keep_bytes(key), hold};
	entry->answers = lappend(entry->answers, answer);
	MemoryContextSwitchTo(caller);
	return hold;
}

const Hold *
holds_find(HoldFinder *finder, const Record *record, uint64 hash)
{
	return find_hold(finder, record, hash, false);
}

const Hold *
holds_start(HoldFinder *finder, const Record *record, uint64 hash)
{
	return find_hold(finder, record, hash, true);
}
