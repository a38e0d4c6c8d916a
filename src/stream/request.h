/*
 * request.h
 *		Seeks and skips, stored for the next consumer to carry out.
 *
 * The caller cannot do them itself: its snapshot may be older than the ledger, and a seek needs the
 * broker.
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

	/* Its record is the one to skip, with the reason, or where one partition's seek goes. */
	Failure subject;
} Request;

extern void request_seek(int32 stream, const char *start_from);
extern void request_seek_partition(int32 stream, const char *topic, int32 partition, int64 offset);
extern void request_skip(int32 stream, const Failure *failure);

/* Oldest first. */
extern List *request_list(int32 stream);
extern void request_delete(int64 id);

#endif
