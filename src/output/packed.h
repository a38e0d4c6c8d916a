/*
 * packed.h
 *		Records as the rows of the outbox and of the journal hold them.
 */
#ifndef KAFKASTREAM_OUTPUT_PACKED_H
#define KAFKASTREAM_OUTPUT_PACKED_H

#include "common/compat.h"
#include "common/record.h"

/* With the other columns, a row that has this much is still not toasted. */
#define PACKED_ROW_BYTES 7800

/* It points into the record. */
extern RecordBytes packed_bytes_of(const Record *record);

extern int64 packed_size(const RecordBytes *record);
extern void packed_append(StringInfo row, const RecordBytes *record);

/* Walks a row's records; start with *cursor at 0.  Returns false after the last. */
extern bool packed_next(const bytea *records, uint32 *cursor, RecordBytes *record);

/* What the producer needs to hold a row of that many records. */
static inline int64
packed_cost(const bytea *records, int count)
{
	return VARSIZE(records) + (int64) 200 * count;
}

#endif
