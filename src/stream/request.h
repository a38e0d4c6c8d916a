/*
 * request.h
 *		Seeks and skips, stored for the next consumer to carry out.
 *
 * seek_stream() and skip_record() cannot move a position themselves: the caller's snapshot may be
 * older than the ledger, and a seek needs the broker.  They store a request and restart the stream.
 * The new consumer carries out the requests in order, and deletes each one as it does.
 */
#ifndef KAFKASTREAM_STREAM_REQUEST_H
#define KAFKASTREAM_STREAM_REQUEST_H

#include "nodes/pg_list.h"

#include "common/failure.h"

typedef struct Request
{
	int64 id;
	bool is_skip;
	char *start_from; /* set for a seek of the whole stream */

	/* For a skip, the record and its error.  For a seek of one partition, the record to go to. */
	Failure subject;
} Request;

/* Returns the request's id. */
extern int64 request_seek(int32 stream, const char *start_from);

extern void request_seek_partition(int32 stream, const char *topic, int32 partition, int64 offset);
extern void request_skip(int32 stream, const Failure *failure);

/* The stream's pending requests as a list of Request, oldest first. */
extern List *request_list(int32 stream);
extern void request_delete(int64 id);

#endif
