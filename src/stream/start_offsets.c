/*
 * start_offsets.c
 *		Stores the offsets that 'group:NAME' stood for, until the stream has moved there.
 *
 * api/takeover.c reads them from Kafka during create_stream() or seek_stream().  The consumer, or
 * in a group the restorer, looks them up when it places a partition.
 */
#include "postgres.h"

#include "common/internal.h"
#include "stream/start_offsets.h"

typedef struct StartOffset
{
	const char *topic;
	int32 partition;
	int64 offset;
} StartOffset;

struct StartOffsets
{
	size_t count;
	StartOffset sorted[FLEXIBLE_ARRAY_MEMBER];
};

void
start_offsets_add(int32 stream, int64 request, const char *topic, int32 partition, int64 offset)
{
	static Statement query = {
		"INSERT INTO kafkastream_internal.start_offset VALUES ($1, $2, $3, $4, $5)",
		{INT4OID, INT8OID, TEXTOID, INT4OID, INT8OID}};

	(void) internal_run(&query, ARG_INT(stream), ARG_BIGINT(request), ARG_TEXT(topic),
						ARG_INT(partition), ARG_BIGINT(offset));
}

void
start_offsets_delete(int32 stream, int64 request)
{
	static Statement query = {
		"DELETE FROM kafkastream_internal.start_offset WHERE stream_id = $1 AND request_id = $2",
		{INT4OID, INT8OID}};

	(void) internal_run(&query, ARG_INT(stream), ARG_BIGINT(request));
}

StartOffsets *
start_offsets_load(int32 stream, int64 request)
{
	static Statement query = {
		"SELECT topic, partition, next_offset FROM kafkastream_internal.start_offset "
		"WHERE stream_id = $1 AND request_id = $2 ORDER BY topic, partition",
		{INT4OID, INT8OID}};
	Rows rows = internal_run(&query, ARG_INT(stream), ARG_BIGINT(request));
	StartOffsets *offsets = palloc(sizeof(StartOffsets) + rows.count * sizeof(StartOffset));

	offsets->count = rows.count;
	for (uint64 i = 0; i < rows.count; i++)
		offsets->sorted[i] =
			(StartOffset){internal_string(&rows, i, 0), DatumGetInt32(internal_value(&rows, i, 1)),
						  DatumGetInt64(internal_value(&rows, i, 2))};
	return offsets;
}

/* The order of the query above, where `topic` has the collation "C". */
static int
compare_partitions(const void *first, const void *second)
{
	const StartOffset *a = first;
	const StartOffset *b = second;
	int order = strcmp(a->topic, b->topic);

	return order != 0 ? order : a->partition - b->partition;
}

int64
start_offsets_find(const StartOffsets *offsets, const char *topic, int32 partition, int64 otherwise)
{
	const StartOffset *found = bsearch(&(StartOffset){topic, partition}, offsets->sorted,
									   offsets->count, sizeof(StartOffset), compare_partitions);

	return found ? found->offset : otherwise;
}
