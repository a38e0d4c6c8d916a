/*
 * dedup.h
 *		The ids that each dedup store has seen.
 */
#ifndef KAFKASTREAM_DEDUP_DEDUP_H
#define KAFKASTREAM_DEDUP_DEDUP_H

#include "datatype/timestamp.h"

typedef struct DedupClaim
{
	const bytea *id; /* plain, with a four-byte header */
	int32 ordinal;	 /* where the record came from, or -1 */
	int64 offset;
	TimestampTz first_seen; /* 0 for now, which is then filled in */
	TimestampTz expires_at; /* 0 for `ttl` from now, likewise */
	bool is_new;			/* the answer */
} DedupClaim;

/*
 * Remembers each id that the store does not hold unexpired.  Of equal ids in one call, the first is
 * new.  Waits for any transaction in progress that has claimed or is removing the same id.
 */
extern void dedup_claim(int32 store, DedupClaim *claims, int count, int64 ttl);

/* Returns whether the store held it, unexpired. */
extern bool dedup_forget(int32 store, const bytea *id);

/* An id's hash is between these two in every store, but for its shelf. */
extern int64 dedup_hash_bound(const bytea *id, bool highest);

/* A bigint[] with the hashes, on any shelf of this part, that are between an id's two bounds. */
extern Datum dedup_stored_hashes(int number, int64 low, int64 high);

#endif
