/*
 * outbox.h
 *		Records on their way to Kafka.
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

/* No row is below `id`, or ever will be.  Starting there steps over dead index entries. */
typedef struct OutboxFloor
{
	int64 id;
	int64 next_id;
	TransactionId next_xid;
} OutboxFloor;

extern void outbox_install(void);

/* Adds the records' keys, values, headers and timestamps, for the current user. */
extern void outbox_append(const char *server, const char *topic, const Record *const *records,
						  int count);

/* For a worker: whatever this process adds is that stream's output. */
extern void outbox_work_for(int32 stream);

/* Lets the output of this process's commits wait that many microseconds for more to join it. */
extern void outbox_allow_delay(int64 delay);

/* The records of the calls in between share rows.  Neither is for a subtransaction. */
extern void outbox_begin_packing(void);
extern void outbox_end_packing(void);

/* The row that is being filled meanwhile, or NULL. */
extern HeapTuple outbox_unwritten_row(TupleDesc desc);

/* Wakes it at commit.  `bytes` were added to its rows; 0 means that they changed in another way. */
extern void outbox_wake_publisher(int32 publisher, int64 bytes);

/*
 * A list of OutboxRow in id order, from `floor`, up to a little over `max_bytes`.  Unless `only` is
 * NULL, just those in it.
 */
extern List *outbox_read(int32 publisher, Snapshot snapshot, int64 floor, int64 max_bytes,
						 const OffsetSet *only);

/* After a read with that snapshot, which found rows from `first` to `last`. */
extern void outbox_raise_floor(OutboxFloor *floor, Snapshot snapshot, int64 first, int64 last);

/* Returns how many bytes they held, and sets *records. */
extern int64 outbox_delete(int32 publisher, const OffsetSet *ids, int64 *records);

/* Moves each record of the row whose error is not NULL among the undelivered. */
extern void outbox_set_aside(int32 publisher, const OutboxRow *row, const char *const *errors);

extern int64 outbox_bytes(int32 publisher);

/* The ids of the streams whose undelivered records add up to more than that. */
extern List *outbox_streams_refused(int32 publisher, int64 bytes);

/*
 * The highest id up to `id` among its rows from this stream, or from any for stream 0.  Returns 0
 * if there is none.  Asking again with the answer reads one row, for as long as that row is there.
 */
extern int64 outbox_last_row(int32 publisher, int32 stream, int64 id);
extern int64 outbox_last_id(void);

extern void outbox_discard(int32 publisher);

/* These act on the records of roles whose rights the current user has, and return how many. */
extern int64 outbox_retry_undelivered(int32 publisher);
extern int64 outbox_discard_undelivered(int32 publisher);

#endif
