/*
 * record.h
 *		A Kafka record as the decoders and the pipeline see it, and its SQL form.
 */
#ifndef KAFKASTREAM_COMMON_RECORD_H
#define KAFKASTREAM_COMMON_RECORD_H

#include "access/htup.h"
#include "access/tupdesc.h"
#include "common/hashfn.h"
#include "datatype/timestamp.h"
#include "lib/stringinfo.h"

#include "common/compat.h"

/*
 * A processor or a decoder raises these to say "something else is down" and "this record is bad".
 */
#define ERRCODE_KS_RETRY_FOREVER MAKE_SQLSTATE('K', 'S', '0', '0', '1')
#define ERRCODE_KS_BAD_RECORD MAKE_SQLSTATE('K', 'S', '0', '0', '2')

/* Kafka no longer has what a stream's position stands for. */
#define ERRCODE_KS_POSITION_LOST MAKE_SQLSTATE('K', 'S', '0', '0', '3')

/* librdkafka cannot read a record or a batch, so it reaches no processor or dead letter. */
#define ERRCODE_KS_UNREADABLE MAKE_SQLSTATE('K', 'S', '0', '0', '4')

/* A record is late, and on_late makes it a dead letter. */
#define ERRCODE_KS_LATE MAKE_SQLSTATE('K', 'S', '0', '0', '6')

/* What the stream's filter says of a record, if the consumer has asked it; see stream/filter.c. */
typedef enum FilterAnswer
{
	FILTER_NOT_ASKED,
	FILTER_ADMITS,
	FILTER_DROPS
} FilterAnswer;

/*
 * The varlenas are not toasted, have four-byte headers, and are read-only: in a worker they point
 * into the batch's shared memory.  They are not terminated, so do not read past their last byte.
 */
typedef struct Record
{
	const text *topic;
	int32 partition;
	bool has_timestamp;
	bool has_ordinal;
	uint8 filter_answer; /* a FilterAnswer */
	int32 ordinal;		 /* the ledger's number for the partition */
	int64 offset;
	TimestampTz timestamp;
	const bytea *key;	 /* NULL for a null key */
	const bytea *value;	 /* NULL for a tombstone */
	const char *headers; /* packed; read them with record_next_header() */
	uint32 headers_size;

	/*
	 * For a stream with event_time.  The stages after time/stage.c can rely on both times.  The
	 * record is late if event_time, which is finite, is below late_before, which may be infinite.
	 */
	bool has_cutoff;
	bool has_event_time;
	bool is_early;
	bool is_retried; /* it is a dead letter */
	bool is_judged;	 /* it has passed the filter and reached time/stage.c */
	TimestampTz event_time;
	TimestampTz late_before;

	/* For a stream with `request`: what its call gave, or NULL if that function has not had it. */
	const struct Answer *answer;
} Record;

/* A record on its way from or to Kafka, as plain bytes.  A NULL key or value is a null. */
typedef struct RecordBytes
{
	bool has_timestamp;
	TimestampTz timestamp;
	const char *key;
	size_t key_size;
	const char *value;
	size_t value_size;
	const char *headers;
	size_t headers_size;
} RecordBytes;

typedef struct RecordHeader
{
	const char *name; /* UTF-8, if the producer kept to the protocol; not terminated */
	int32 name_size;
	const char *value; /* NULL for a null value */
	int32 value_size;
} RecordHeader;

/* The attributes of kafka_record, in order, and then what a stream with event_time adds. */
typedef enum RecordField
{
	RECORD_TOPIC,
	RECORD_PARTITION,
	RECORD_OFFSET,
	RECORD_TIMESTAMP,
	RECORD_KEY,
	RECORD_VALUE,
	RECORD_HEADERS,
	RECORD_FIELDS,

	RECORD_EVENT_TIME,
	RECORD_LATE_BEFORE,
	RECORD_TIMED_FIELDS
} RecordField;

/* What the conversions need from the catalog.  Good until the catalog changes. */
typedef struct RecordTypes
{
	Oid record;
	Oid record_array;
	Oid header;
	Oid header_array;
	TupleDesc record_desc;
	TupleDesc header_desc;
	Datum no_headers;
	HeapTupleHeader whole_record; /* a sample with no nulls, for its tuple header */
} RecordTypes;

/* Kafka counts milliseconds from 1970. */
#define RECORD_EPOCH_SHIFT ((POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * USECS_PER_DAY)
#define record_time_from_kafka(milliseconds) ((milliseconds) * 1000 - RECORD_EPOCH_SHIFT)
#define record_time_to_kafka(timestamp) ((timestamp) / 1000 + RECORD_EPOCH_SHIFT / 1000)

/* The hash of an ordering key's bytes.  It is stored, so it cannot change.  It is never 0. */
static inline uint64
record_hash_key(const char *bytes, int size)
{
	uint64 hash = hash_bytes_extended((const unsigned char *) bytes, size, 0);

	return Max(hash, 1);
}

/* Looks up the types in the catalog.  The result is in the current memory context. */
extern RecordTypes *record_types(void);

/* Start with *cursor at 0.  Returns false after the last header. */
extern bool record_next_header(const Record *record, uint32 *cursor, RecordHeader *header);
extern void record_append_header(StringInfo packed, const RecordHeader *header);

/* Appends the elements of a kafka_header[]. */
extern void record_pack_headers(StringInfo packed, Datum headers);

/* The field that a parameter or column such as "kafka_offset" stands for, or RECORD_FIELDS. */
extern RecordField record_field_by_name(const char *name);

/*
 * The same, and with `has_time` also kafka_event_time and kafka_late_before.  Without event_time,
 * those are ordinary names, as they were in version 0.1.0.
 */
extern RecordField record_timed_field_by_name(const char *name, bool has_time);

extern Oid record_field_type(const RecordTypes *types, RecordField field);
extern Datum record_field(const RecordTypes *types, const Record *record, RecordField field,
						  bool *isnull);

/* The record as a kafka_record. */
extern Datum record_to_datum(const RecordTypes *types, const Record *record);

/* Fills a record from RECORD_FIELDS values, copying what it keeps. */
extern void record_from_fields(Record *record, const Datum *values, const bool *nulls);

/* Copies the key and the value, and leaves the record with no topic. */
extern Record record_from_bytes(const RecordBytes *bytes);

/* The bytes as text, or NULL unless they are UTF-8 that the database's encoding can hold. */
extern text *record_bytes_to_text(const char *bytes, int size);

/* The text as UTF-8 bytes. */
extern bytea *record_text_to_bytes(const text *string);

/* A type of the schema kafkastream, such as "kafka_record". */
extern Oid record_find_type(const char *name);

#endif
