/*
 * record.c
 *		A Kafka record as the decoders and the pipeline see it, and its SQL form.
 *
 * A record's headers are packed one after another, unaligned.  Each has the size of its name, the
 * size of its value or -1 for a null, the name, and the value.  The outbox stores headers in this
 * form too, so the sizes are 32-bit integers in network byte order.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "port/pg_bswap.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

#include "common/record.h"

static const char *const field_names[RECORD_FIELDS] = {
	"kafka_topic", "kafka_partition", "kafka_offset",  "kafka_timestamp",
	"kafka_key",   "kafka_value",	  "kafka_headers",
};

Oid
record_find_type(const char *name)
{
	Oid schema = get_namespace_oid("kafkastream", false);
	Oid type = GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum(name),
							   ObjectIdGetDatum(schema));

	if (!OidIsValid(type))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("type kafkastream.%s does not exist", name));
	return type;
}

RecordTypes *
record_types(void)
{
	RecordTypes *types = palloc0(sizeof(RecordTypes));
	const text *empty;

	types->record = record_find_type("kafka_record");
	types->record_array = get_array_type(types->record);
	types->record_desc = lookup_rowtype_tupdesc_copy(types->record, -1);
	types->header = record_find_type("kafka_header");
	types->header_array = get_array_type(types->header);
	types->header_desc = lookup_rowtype_tupdesc_copy(types->header, -1);
	types->no_headers = PointerGetDatum(construct_empty_array(types->header));

	empty = cstring_to_text("");
	types->whole_record = DatumGetHeapTupleHeader(record_to_datum(
		types, &(Record){.topic = empty, .has_timestamp = true, .key = empty, .value = empty}));
	return types;
}

static _Noreturn void
report_malformed_headers(void)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("the stored headers of a record are malformed"));
}

bool
record_next_header(const Record *record, uint32 *cursor, RecordHeader *header)
{
	int32 sizes[2];
	int64 room = (int64) record->headers_size - *cursor - (int64) sizeof(sizes);

	if (*cursor >= record->headers_size)
		return false;
	if (room < 0)
		report_malformed_headers();

	memcpy(sizes, record->headers + *cursor, sizeof(sizes));
	sizes[0] = (int32) pg_ntoh32(sizes[0]);
	sizes[1] = (int32) pg_ntoh32(sizes[1]);
	if (sizes[0] < 0 || (int64) sizes[0] + Max(sizes[1], 0) > room)
		report_malformed_headers();
	header->name = record->headers + *cursor + sizeof(sizes);
	header->name_size = sizes[0];
	header->value = sizes[1] < 0 ? NULL : header->name + sizes[0];
	header->value_size = Max(sizes[1], 0);
	*cursor += sizeof(sizes) + header->name_size + header->value_size;
	return true;
}

void
record_append_header(StringInfo packed, const RecordHeader *header)
{
	uint32 sizes[2] = {pg_hton32(header->name_size),
					   pg_hton32(header->value ? header->value_size : -1)};

	appendBinaryStringInfo(packed, (const char *) sizes, sizeof(sizes));
	appendBinaryStringInfo(packed, header->name, header->name_size);
	if (header->value)
		appendBinaryStringInfo(packed, header->value, header->value_size);
}

RecordField
record_field_by_name(const char *name)
{
	int field = 0;

	while (field < RECORD_FIELDS && strcmp(name, field_names[field]) != 0)
		field++;
	return (RecordField) field;
}

RecordField
record_timed_field_by_name(const char *name, bool has_time)
{
	if (has_time && strcmp(name, "kafka_event_time") == 0)
		return RECORD_EVENT_TIME;
	if (has_time && strcmp(name, "kafka_late_before") == 0)
		return RECORD_LATE_BEFORE;
	return record_field_by_name(name);
}

Oid
record_field_type(const RecordTypes *types, RecordField field)
{
	return field > RECORD_FIELDS ? TIMESTAMPTZOID
								 : TupleDescAttr(types->record_desc, field)->atttypid;
}

/*
 * A header's name as text.  If text cannot hold the name, each NUL or byte outside ASCII becomes
 * '?'.  An error here would leave no way even to set the record aside.
 */
static text *
header_name(const RecordHeader *header)
{
	text *name = record_bytes_to_text(header->name, header->name_size);

	if (name)
		return name;

	name = cstring_to_text_with_len(header->name, header->name_size);
	for (int i = 0; i < header->name_size; i++)
	{
		if (header->name[i] == '\0' || IS_HIGHBIT_SET(header->name[i]))
			VARDATA(name)[i] = '?';
	}
	return name;
}

static Datum
headers_to_datum(const RecordTypes *types, const Record *record)
{
	RecordHeader header;
	uint32 cursor = 0;
	int count = 0;
	Datum *elements;

	while (record_next_header(record, &cursor, &header))
		count++;
	if (count == 0)
		return types->no_headers;

	elements = palloc(count * sizeof(Datum));
	for (cursor = 0, count = 0; record_next_header(record, &cursor, &header); count++)
	{
		Datum values[2] = {PointerGetDatum(header_name(&header)), 0};
		bool nulls[2] = {false, header.value == NULL};

		if (header.value)
			values[1] = PointerGetDatum(cstring_to_text_with_len(header.value, header.value_size));
		elements[count] = HeapTupleGetDatum(heap_form_tuple(types->header_desc, values, nulls));
	}
	return PointerGetDatum(
		construct_array(elements, count, types->header, -1, false, TYPALIGN_DOUBLE));
}

Datum
record_field(const RecordTypes *types, const Record *record, RecordField field, bool *isnull)
{
	*isnull = false;
	switch (field)
	{
		case RECORD_TOPIC:
			return PointerGetDatum(record->topic);
		case RECORD_PARTITION:
			return Int32GetDatum(record->partition);
		case RECORD_OFFSET:
			return Int64GetDatum(record->offset);
		case RECORD_TIMESTAMP:
			*isnull = !record->has_timestamp;
			return TimestampTzGetDatum(record->timestamp);
		case RECORD_KEY:
			*isnull = record->key == NULL;
			return PointerGetDatum(record->key);
		case RECORD_VALUE:
			*isnull = record->value == NULL;
			return PointerGetDatum(record->value);
		case RECORD_HEADERS:
			return headers_to_datum(types, record);
		case RECORD_EVENT_TIME:
			return TimestampTzGetDatum(record->event_time);
		case RECORD_LATE_BEFORE:
			return TimestampTzGetDatum(record->late_before);
		case RECORD_FIELDS:
		case RECORD_TIMED_FIELDS:
			break;
	}
	elog(ERROR, "unrecognized record field: %d", field);
}

/* Copies a varlena to `at`, and returns the next int-aligned place. */
static char *
put_varlena(char *at, const void *datum)
{
	memcpy(at, datum, VARSIZE(datum));
	return at + INTALIGN(VARSIZE(datum));
}

/*
 * A fast path that builds what heap_form_tuple() would for a record with no nulls, so it must match
 * the attributes of kafka_record.  The tuple header is copied from a tuple that heap_form_tuple()
 * made, since its contents differ even between minor releases.
 */
static Datum
form_whole_record(const RecordTypes *types, const Record *record)
{
	const void *headers = DatumGetPointer(headers_to_datum(types, record));
	Size data_at = types->whole_record->t_hoff;
	Size numbers_at = DOUBLEALIGN(data_at + INTALIGN(VARSIZE(record->topic)) + sizeof(int32));
	Size key_at = numbers_at + 2 * sizeof(int64);
	Size headers_at = DOUBLEALIGN(key_at + INTALIGN(VARSIZE(record->key)) + VARSIZE(record->value));
	char *tuple = palloc0(headers_at + VARSIZE(headers));

	memcpy(tuple, types->whole_record, data_at);
	HeapTupleHeaderSetDatumLength((HeapTupleHeader) tuple, headers_at + VARSIZE(headers));
	memcpy(put_varlena(tuple + data_at, record->topic), &record->partition, sizeof(int32));
	memcpy(tuple + numbers_at, &record->offset, sizeof(int64));
	memcpy(tuple + numbers_at + sizeof(int64), &record->timestamp, sizeof(int64));
	(void) put_varlena(put_varlena(tuple + key_at, record->key), record->value);
	(void) put_varlena(tuple + headers_at, headers);
	return PointerGetDatum(tuple);
}

Datum
record_to_datum(const RecordTypes *types, const Record *record)
{
	Datum values[RECORD_FIELDS];
	bool nulls[RECORD_FIELDS];

	if (types->whole_record && record->key && record->value && record->has_timestamp)
		return form_whole_record(types, record);

	for (int field = 0; field < RECORD_FIELDS; field++)
		values[field] = record_field(types, record, field, &nulls[field]);
	return HeapTupleGetDatum(heap_form_tuple(types->record_desc, values, nulls));
}

void
record_pack_headers(StringInfo packed, Datum headers)
{
	ArrayIterator iterator = array_create_iterator(DatumGetArrayTypeP(headers), 0, NULL);
	Datum element;
	bool isnull;

	while (array_iterate(iterator, &element, &isnull))
	{
		RecordHeader header = {0};
		Datum attribute = 0;
		bytea *bytes;

		if (!isnull)
			attribute = GetAttributeByNum(DatumGetHeapTupleHeader(element), 1, &isnull);
		if (isnull)
			ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
					errmsg("a header must have a name"));
		bytes = record_text_to_bytes(DatumGetTextPP(attribute));
		header.name = VARDATA(bytes);
		header.name_size = (int32) VARSIZE_ANY_EXHDR(bytes);

		attribute = GetAttributeByNum(DatumGetHeapTupleHeader(element), 2, &isnull);
		if (!isnull)
		{
			bytes = DatumGetByteaPP(attribute);
			header.value = VARDATA_ANY(bytes);
			header.value_size = (int32) VARSIZE_ANY_EXHDR(bytes);
		}
		record_append_header(packed, &header);
	}
}

void
record_from_fields(Record *record, const Datum *values, const bool *nulls)
{
	memset(record, 0, sizeof(Record));
	record->topic =
		nulls[RECORD_TOPIC] ? cstring_to_text("") : DatumGetTextPCopy(values[RECORD_TOPIC]);
	record->partition = nulls[RECORD_PARTITION] ? 0 : DatumGetInt32(values[RECORD_PARTITION]);
	record->offset = nulls[RECORD_OFFSET] ? -1 : DatumGetInt64(values[RECORD_OFFSET]);
	record->has_timestamp = !nulls[RECORD_TIMESTAMP];
	if (record->has_timestamp)
		record->timestamp = DatumGetTimestampTz(values[RECORD_TIMESTAMP]);
	if (!nulls[RECORD_KEY])
		record->key = DatumGetByteaPCopy(values[RECORD_KEY]);
	if (!nulls[RECORD_VALUE])
		record->value = DatumGetByteaPCopy(values[RECORD_VALUE]);
	if (!nulls[RECORD_HEADERS])
	{
		StringInfoData packed;

		initStringInfo(&packed);
		record_pack_headers(&packed, values[RECORD_HEADERS]);
		record->headers = packed.data;
		record->headers_size = packed.len;
	}
}

static bytea *
copy_bytes(const char *bytes, size_t size)
{
	return bytes ? cstring_to_text_with_len(bytes, (int) size) : NULL;
}

Record
record_from_bytes(const RecordBytes *bytes)
{
	return (Record){.has_timestamp = bytes->has_timestamp,
					.timestamp = bytes->timestamp,
					.key = copy_bytes(bytes->key, bytes->key_size),
					.value = copy_bytes(bytes->value, bytes->value_size),
					.headers = bytes->headers,
					.headers_size = bytes->headers_size};
}

text *
record_bytes_to_text(const char *bytes, int size)
{
	int encoding = GetDatabaseEncoding();
	Oid conversion;
	Size capacity = (Size) size * MAX_CONVERSION_GROWTH + 1;
	char *converted;

	if (pg_encoding_verifymbstr(PG_UTF8, bytes, size) != size)
		return NULL;
	if (encoding == PG_UTF8 || encoding == PG_SQL_ASCII)
		return cstring_to_text_with_len(bytes, size);

	conversion = FindDefaultConversionProc(PG_UTF8, encoding);
	if (!OidIsValid(conversion) || !AllocSizeIsValid(capacity))
		return NULL;
	converted = palloc(capacity);
	if (pg_do_encoding_conversion_buf(conversion, PG_UTF8, encoding, (unsigned char *) bytes, size,
									  (unsigned char *) converted, (int) capacity, true) != size)
		return NULL;
	return cstring_to_text(converted);
}

bytea *
record_text_to_bytes(const text *string)
{
	const char *start = VARDATA_ANY(string);
	int size = (int) VARSIZE_ANY_EXHDR(string);
	const char *converted = pg_server_to_any(start, size, PG_UTF8);

	return cstring_to_text_with_len(converted, converted == start ? size : (int) strlen(converted));
}
