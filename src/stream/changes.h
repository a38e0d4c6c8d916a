/*
 * changes.h
 *		How a batch reports its changes, when they must be copied to somewhere else.
 *
 * In a group, a partition's state moves between servers, so whatever a batch changes must also go
 * to Kafka.  The features that keep state need not know that.  If changes_sink is set, they tell it
 * of each change, and keep their state apart for changes_sink->partition.  group/sink.c sets it.
 */
#ifndef KAFKASTREAM_STREAM_CHANGES_H
#define KAFKASTREAM_STREAM_CHANGES_H

#include "executor/tuptable.h"
#include "utils/relcache.h"

#include "common/record.h"
#include "stream/stream.h"

typedef struct CapturedTable CapturedTable;

typedef struct ChangeSink
{
	/* Whatever the transaction does is the work of this one partition. */
	const Stream *stream;
	int32 partition;

	void (*dedup_stored)(const char *store, const bytea *id, TimestampTz first_seen,
						 TimestampTz expires_at, int64 offset);
	void (*dedup_forgotten)(const char *store, const bytea *id);

	/* `json` is the dead letter's row in UTF-8, or NULL when the dead letter is gone. */
	void (*dead_letter_changed)(int64 offset, const bytea *json);

	/* Unless it is NULL, this takes the transaction's output in place of the outbox. */
	void (*output)(const char *server, const char *topic, int32 partition,
				   const Record *const *records, int count);

	/*
	 * The sink sees changes to tables through triggers.  If those are a table's only triggers, this
	 * returns a handle, and a writer may then bypass them.  It must put the partition in that
	 * column (from 0) of each new row, and report each row.  `before` or `after` is NULL for no
	 * row.
	 */
	CapturedTable *(*capture_table)(Relation table, int *partition_column);
	void (*row_changed)(CapturedTable *table, TupleTableSlot *before, TupleTableSlot *after);
} ChangeSink;

/* NULL unless the current transaction's changes are being copied. */
extern const ChangeSink *changes_sink;

#endif
