/*
 * outbox.h
 *		The table in which records wait for their publisher to send them to Kafka.
 */
#ifndef KAFKASTREAM_OUTPUT_OUTBOX_H
#define KAFKASTREAM_OUTPUT_OUTBOX_H

#include "access/htup.h"
#include "access/tupdesc.h"
#include "nodes/pg_list.h"
#include "utils/snapshot.h"

#include "common/record.h"
#include "schedule/offsets.h"

typedef struct OutboxRow
{
	int64 id;
	char *topic;
	int count;
	bytea *records;
} OutboxRow;

/*
 * No row has an id below `id`, or ever will.  A scan that starts there skips the dead index entries
 * of rows that were sent.  `next_id` is the next candidate; see outbox_raise_floor().
 */
typedef struct OutboxFloor
{
	int64 id;
	int64 next_id;
	TransactionId next_xid;
} OutboxFloor;

/* Registers the transaction callback.  Called once, when the library is loaded. */
extern void outbox_install(void);

/*
 * Queues the records' keys, values, headers and timestamps, to be sent as the current user.
 * `partition` is a partition of `topic`, or PACKED_BY_KEY.
 */
extern void outbox_append(const char *server, const char *topic, int32 partition,
						  const Record *const *records, int count);

/* For a worker: marks all rows that this process adds as that stream's output. */
extern void outbox_work_for(int32 stream);

/*
 * Lets the publisher wait `delay` microseconds after this process's commits, to send more at once.
 */
extern void outbox_allow_delay(int64 delay);

/* Between these two, calls of outbox_append() share rows.  Call neither in a subtransaction. */
extern void outbox_begin_packing(void);
extern void outbox_end_packing(void);

/* For the outbox view: closes and returns the shared row that is still in memory, or NULL. */
extern HeapTuple outbox_unwritten_row(TupleDesc desc);

/*
 * Wakes the publisher when this transaction commits.  `bytes` is how much was added to its rows, or
 * 0 if they changed in another way.
 */
extern void outbox_wake_publisher(int32 publisher, int64 bytes);

/*
 * Returns the publisher's rows as a list of OutboxRow, in id order from `floor`.  Stops after the
 * row that reaches `max_bytes`.  If `only` is not NULL, reads just those ids, and ignores `floor`.
 */
extern List *outbox_read(int32 publisher, Snapshot snapshot, int64 floor, int64 max_bytes,
						 const OffsetSet *only);

/* Call after a read with `snapshot` has found rows with ids from `first` to `last`. */
extern void outbox_raise_floor(OutboxFloor *floor, Snapshot snapshot, int64 first, int64 last);

/* Deletes the rows.  Returns how many bytes they held, and sets *records to how many records. */
extern int64 outbox_delete(int32 publisher, const OffsetSet *ids, int64 *records);

/*
 * Moves records out of the row into the table `undelivered`.  `errors` has an entry for each of the
 * row's records: the reason for moving it, or NULL to keep it.
 */
extern void outbox_set_aside(int32 publisher, const OutboxRow *row, const char *const *errors);

/* The size of all the publisher's waiting records. */
extern int64 outbox_bytes(int32 publisher);

/* The ids of the streams whose undelivered records add up to more than `bytes`. */
extern List *outbox_streams_refused(int32 publisher, int64 bytes);

/*
 * The highest id, up to `id`, among the publisher's rows from `stream`, or from any stream if that
 * is 0.  Returns 0 if there is no such row.  To poll cheaply, pass the previous result as `id`.
 */
extern int64 outbox_last_row(int32 publisher, int32 stream, int64 id);

/* The last id that was given to any row, committed or not. */
extern int64 outbox_last_id(void);

/* The last id that this process gave to a row, or 0. */
extern int64 outbox_last_own_id(void);

/* Whether this process has given the publisher a row. */
extern bool outbox_has_used(int32 publisher);

/* Deletes all of the publisher's waiting rows. */
extern void outbox_discard(int32 publisher);

/*
 * Move undelivered records back to the outbox, or delete them.  Both act only on the records of
 * roles whose rights the current user has, and return the number of records.
 */
extern int64 outbox_retry_undelivered(int32 publisher);
extern int64 outbox_discard_undelivered(int32 publisher);

#endif
