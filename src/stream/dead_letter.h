/*
 * dead_letter.h
 *		Records that are set aside.  Everything here that writes runs under the stream's fence.
 *
 * A key is on hold for as long as any row holds it, and the ids of a key's rows are in the order of
 * its records.  In a group, changes go to the journal, and touch only changes_sink's partition.
 */
#ifndef KAFKASTREAM_STREAM_DEAD_LETTER_H
#define KAFKASTREAM_STREAM_DEAD_LETTER_H

#include "common/sha2.h"
#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#include "common/failure.h"
#include "common/record.h"

/* The ordering key that a row keeps on hold.  All rows of one key have the same bytes. */
typedef struct Hold
{
	uint64 hash;

	/* NULL stands for every key with that hash: a partition, or a key that version 0.1.0 held. */
	const bytea *key;
} Hold;

/* Why a record is set aside. */
typedef struct DeadLetterReason
{
	int sqlstate;
	int attempts;
	const char *message;
} DeadLetterReason;

typedef struct NewDeadLetter
{
	const Record *record;
	const DeadLetterReason *reason; /* NULL if it is only held behind an earlier record */
	const Hold *hold;				/* or NULL */
} NewDeadLetter;

/* What a retry needs to know of a stored row before reading its record. */
typedef struct DeadLetter
{
	int64 id;
	uint64 holds_key; /* the hash, or 0 */
	bool has_key_digest;
	uint8 key_digest[PG_SHA256_DIGEST_LENGTH]; /* of the held key's bytes */
	int64 size;								   /* of the record's value */
	int32 partition;
	bool is_timer;
} DeadLetter;

/* A timer that has failed.  Outside a group, its row has no topic, partition or offset. */
typedef struct DeadTimer
{
	const bytea *key;
	const text *name;
	TimestampTz fire_at;
	const Jsonb *data; /* or NULL */
} DeadTimer;

/* Stores the dead letters, with ids in the order of the array. */
extern void dead_letter_insert(int32 stream, const NewDeadLetter *letters, int count);

/* Stores a timer.  Unless `held_hash` is 0, the row puts the timer's key on hold. */
extern void dead_letter_insert_timer(int32 stream, const DeadTimer *timer,
									 const DeadLetterReason *reason, uint64 held_hash);

/* Reads a timer, with `value` as the text of its data and `key` as its key, unless those are NULL.
 */
extern DeadTimer dead_letter_read_timer(int32 stream, int64 id, const bytea *value,
										const bytea *key);

/* Whether a row holds the key with this hash and exactly these bytes. */
extern bool dead_letter_holds(int32 stream, uint64 hash, const bytea *key);

/*
 * Finds a row that holds a key with this hash, other than the keys in `except`, a list of bytea.
 * Returns false if there is none.  `key` is as in a Hold.
 */
extern bool dead_letter_find_holder(int32 stream, uint64 hash, List *except, int64 *id,
									bytea **key);

/* The first dead letter that holds the same key as dead letter `id`, and comes before it; or 0. */
extern int64 dead_letter_find_earlier(int32 stream, int64 id);

/* Fills `letters` with up to `limit` rows whose ids are above `after`.  Returns how many. */
extern int dead_letter_list(int32 stream, int64 after, int limit, DeadLetter *letters);

/* The records of these dead letters.  `ids` must be ascending, and must all exist. */
extern Record *dead_letter_read(int32 stream, const int64 *ids, int count);

/* Deletes these dead letters, or all if `ids` is NULL.  Returns how many were deleted. */
extern int64 dead_letter_delete(int32 stream, const int64 *ids, int count);

/* Stores the error of a retry that failed, and counts the attempt. */
extern void dead_letter_failed_again(int32 stream, int64 id, const Failure *failure);

/* For a seek back to `offset`: deletes the dead letters whose records will be fetched again. */
extern void dead_letter_rewind(int32 stream, const char *topic, int32 partition, int64 offset);

/* For a partition that was replaced: keeps its dead letters through any later seek. */
extern void dead_letter_orphan(int32 stream, const char *topic, int32 partition);

/* In a group, for partitions that move to and from this server.  These write no journal. */
extern void dead_letter_restore(int32 stream, const char *json, int size);
extern void dead_letter_discard_partitions(int32 stream, List *partitions);

/*
 * Deletes the partition's first row after `*id`, and returns it as dead_letter_restore() takes it,
 * or NULL.  Sets `*id` and `*offset` to the row's.
 */
extern bytea *dead_letter_take_next(int32 stream, int32 partition, int64 *id, int64 *offset);

/*
 * Sets `keys` to up to `limit` hashes of held keys, and returns how many.  `partition` is a
 * partition number, or -1 for all.
 */
extern int dead_letter_held_keys(int32 stream, int32 partition, int limit, uint64 **keys);

#endif
