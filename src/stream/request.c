/*
 * request.c
 *		Seeks and skips, stored for the next consumer to carry out.
 */
#include "postgres.h"

#include "common/internal.h"
#include "stream/request.h"

/* `subject` names the record concerned.  It is NULL for a seek of all partitions. */
static int64
insert(int32 stream, const char *kind, const char *start_from, const Failure *subject)
{
	static Statement query = {"INSERT INTO kafkastream_internal.request "
							  "VALUES (DEFAULT, $1, $2, $3, $4, $5, $6, $7, $8, $9) RETURNING id",
							  {INT4OID, TEXTOID, TEXTOID, FAILURE_COLUMN_TYPES}};
	NullableDatum arguments[3 + FAILURE_COLUMNS] = {ARG_INT(stream), ARG_TEXT(kind),
													ARG_TEXT(start_from)};
	Rows rows;

	internal_write_failure(subject, &arguments[3]);
	rows = internal_run_array(&query, arguments);
	return DatumGetInt64(internal_value(&rows, 0, 0));
}

int64
request_seek(int32 stream, const char *start_from)
{
	return insert(stream, "seek", start_from, NULL);
}

void
request_seek_partition(int32 stream, const char *topic, int32 partition, int64 offset)
{
	Failure subject = {0};

	failure_name_record(&subject, topic, partition, offset);
	(void) insert(stream, "seek", NULL, &subject);
}

void
request_skip(int32 stream, const Failure *failure)
{
	(void) insert(stream, "skip", NULL, failure);
}

List *
request_list(int32 stream)
{
	static Statement query = {"SELECT id, kind = 'skip', start_from, error, error_sqlstate, topic, "
							  "partition, \"offset\", attempts FROM kafkastream_internal.request "
							  "WHERE stream_id = $1 ORDER BY id",
							  {INT4OID}};
	Rows rows = internal_run(&query, ARG_INT(stream));
	List *requests = NIL;

	for (uint64 i = 0; i < rows.count; i++)
	{
		Request *request = palloc(sizeof(Request));

		request->id = DatumGetInt64(internal_value(&rows, i, 0));
		request->is_skip = DatumGetBool(internal_value(&rows, i, 1));
		request->start_from = internal_string(&rows, i, 2);
		internal_read_failure(&rows, i, 3, &request->subject);
		requests = lappend(requests, request);
	}
	return requests;
}

void
request_delete(int64 id)
{
	static Statement query = {"DELETE FROM kafkastream_internal.request WHERE id = $1", {INT8OID}};

	(void) internal_run(&query, ARG_BIGINT(id));
}
