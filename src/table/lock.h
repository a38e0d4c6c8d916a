/*
 * lock.h
 *		Advisory locks by which the transactions that write one stream's tables take turns.
 */
#ifndef KAFKASTREAM_TABLE_LOCK_H
#define KAFKASTREAM_TABLE_LOCK_H

#include "miscadmin.h"
#include "storage/lock.h"

#include "stream/stream.h"

/* Users' advisory locks have 1 or 2 in this field, and the fence has 0x6B73. */
#define TABLE_LOCK_CLASS 0x6B74

typedef enum TableLock
{
	TABLE_LOCK_EVOLVE,
	TABLE_LOCK_UNMAPPED
} TableLock;

/* Takes the lock until the transaction ends.  Returns false only if `wait` is false. */
static inline bool
table_lock_stream(const Stream *stream, TableLock which, LOCKMODE mode, bool wait)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, which, stream->id, TABLE_LOCK_CLASS);
	return LockAcquire(&tag, mode, false, !wait) != LOCKACQUIRE_NOT_AVAIL;
}

#endif
