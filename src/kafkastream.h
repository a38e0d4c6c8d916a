/*
 * kafkastream.h
 *		For processors written in C.
 *
 * Include it after postgres.h, as "extension/kafkastream/kafkastream.h".  It is all inline: there
 * is nothing to link against.
 *
 * A processor is an ordinary version-1 function.  It runs inside the batch's transaction, with an
 * active snapshot, in a memory context that is reset after each call.  Its arguments are read-only
 * and last for the call; fn_extra and fn_mcxt last for the batch.
 */
#ifndef KAFKASTREAM_H
#define KAFKASTREAM_H

#include "access/htup_details.h"
#include "executor/executor.h"
#include "fmgr.h"
#include "utils/array.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

/* Something else is down: retry for ever. */
#define ERRCODE_KAFKASTREAM_RETRY MAKE_SQLSTATE('K', 'S', '0', '0', '1')

/* This record is bad: do not retry. */
#define ERRCODE_KAFKASTREAM_BAD_RECORD MAKE_SQLSTATE('K', 'S', '0', '0', '2')

/* Not terminated.  `data` is NULL for a null, which differs from an empty value. */
typedef struct KafkaBytes
{
	const char *data;
	int32 size;
} KafkaBytes;

typedef struct KafkaRecord
{
	KafkaBytes topic;
	int32 partition;
	int64 offset;
	bool has_timestamp;
	TimestampTz timestamp;
	KafkaBytes key;
	KafkaBytes value;
	ArrayType *headers; /* kafka_header[], or NULL */
} KafkaRecord;

static inline KafkaBytes
kafkastream_bytes(Datum datum, bool isnull)
{
	KafkaBytes bytes = {NULL, 0};

	if (!isnull)
	{
		bytea *flat = DatumGetByteaPP(datum);

		bytes.data = VARDATA_ANY(flat);
		bytes.size = (int32) VARSIZE_ANY_EXHDR(flat);
	}
	return bytes;
}

/* Unpacks a kafka_record: kafkastream_record(PG_GETARG_DATUM(0), &record). */
static inline void
kafkastream_record(Datum datum, KafkaRecord *record)
{
	HeapTupleHeader header = DatumGetHeapTupleHeader(datum);
	TupleDesc desc =
		lookup_rowtype_tupdesc(HeapTupleHeaderGetTypeId(header), HeapTupleHeaderGetTypMod(header));
	HeapTupleData tuple;
	Datum values[7];
	bool nulls[7];

	if (desc->natts != lengthof(values))
		ereport(ERROR, (errcode(ERRCODE_DATATYPE_MISMATCH), errmsg("expected a kafka_record")));

	memset(&tuple, 0, sizeof(tuple));
	tuple.t_len = HeapTupleHeaderGetDatumLength(header);
	tuple.t_data = header;
	heap_deform_tuple(&tuple, desc, values, nulls);
	ReleaseTupleDesc(desc);

	record->topic = kafkastream_bytes(values[0], nulls[0]);
	record->partition = nulls[1] ? 0 : DatumGetInt32(values[1]);
	record->offset = nulls[2] ? -1 : DatumGetInt64(values[2]);
	record->has_timestamp = !nulls[3];
	record->timestamp = nulls[3] ? 0 : DatumGetTimestampTz(values[3]);
	record->key = kafkastream_bytes(values[4], nulls[4]);
	record->value = kafkastream_bytes(values[5], nulls[5]);
	record->headers = nulls[6] ? NULL : DatumGetArrayTypeP(values[6]);
}

/* The value of the last header of that name; a null if there is none. */
static inline KafkaBytes
kafkastream_header(const KafkaRecord *record, const char *name)
{
	KafkaBytes found = {NULL, 0};
	ArrayIterator iterator;
	Datum element;
	bool isnull;

	if (record->headers == NULL)
		return found;

	iterator = array_create_iterator(record->headers, 0, NULL);
	while (array_iterate(iterator, &element, &isnull))
	{
		Datum part;
		KafkaBytes its_name;

		if (isnull)
			continue;
		part = GetAttributeByNum(DatumGetHeapTupleHeader(element), 1, &isnull);
		its_name = kafkastream_bytes(part, isnull);
		if (its_name.data && (size_t) its_name.size == strlen(name) &&
			memcmp(its_name.data, name, its_name.size) == 0)
		{
			part = GetAttributeByNum(DatumGetHeapTupleHeader(element), 2, &isnull);
			found = kafkastream_bytes(part, isnull);
		}
	}
	array_free_iterator(iterator);
	return found;
}

/*
 * Walks a kafka_record[]:
 *
 *		KafkaBatch batch = kafkastream_batch(PG_GETARG_DATUM(0));
 *
 *		while (kafkastream_next(batch, &record))
 *			...
 */
typedef ArrayIterator KafkaBatch;

static inline KafkaBatch
kafkastream_batch(Datum records)
{
	return array_create_iterator(DatumGetArrayTypeP(records), 0, NULL);
}

static inline bool
kafkastream_next(KafkaBatch batch, KafkaRecord *record)
{
	Datum element;
	bool isnull;

	while (array_iterate(batch, &element, &isnull))
	{
		if (!isnull)
		{
			kafkastream_record(element, record);
			return true;
		}
	}
	return false;
}

#endif
