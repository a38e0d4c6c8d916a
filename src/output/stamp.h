/*
 * stamp.h
 *		The publishers, and where each stands with Kafka: the batch that it last sent, and the rows
 *		that it has chosen for the next.
 */
#ifndef KAFKASTREAM_OUTPUT_STAMP_H
#define KAFKASTREAM_OUTPUT_STAMP_H

#include "nodes/pg_list.h"

#include "schedule/offsets.h"

typedef struct Stamp
{
	int32 publisher;
	char *server;
	Oid mapping; /* the role whose user mapping it uses, or InvalidOid */

	char *identity; /* NULL in a database that was restored or copied */
	int64 sent_batch;
	int64 sent_token;
	int64 pending_token;
	OffsetSet pending_rows; /* empty if no batch is pending */
	int64 published;
	char *stopped_because;
} Stamp;

/* The id of the role's publisher, created if need be.  Checks that the role may use the server. */
extern int32 stamp_find_publisher(const char *server, Oid role);

/* The ids of a server's publishers, or of all for NULL. */
extern List *stamp_list_publishers(const char *server);

/* NULL if there is no such publisher. */
extern Stamp *stamp_load(int32 publisher);
extern void stamp_save(const Stamp *stamp);

static inline bool
stamp_is_stopped(const Stamp *stamp)
{
	return !stamp->identity || stamp->stopped_because;
}

/*
 * Gives a new or stopped publisher a new identity, with nothing sent.  Returns false if it is
 * neither.
 */
extern bool stamp_start_afresh(int32 publisher);

#endif
