/*
 * publisher_state.h
 *		The publishers, and where each stands with Kafka: the batch that it last sent, and the rows
 *		that it has chosen for the next.
 */
#ifndef KAFKASTREAM_OUTPUT_PUBLISHER_STATE_H
#define KAFKASTREAM_OUTPUT_PUBLISHER_STATE_H

#include "nodes/pg_list.h"

#include "schedule/offsets.h"

typedef struct PublisherState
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
} PublisherState;

/* The id of the role's publisher, created if need be.  Checks that the role may use the server. */
extern int32 publisher_state_find(const char *server, Oid role);

/* The ids of a server's publishers, or of all for NULL. */
extern List *publisher_state_list(const char *server);

/* NULL if there is no such publisher. */
extern PublisherState *publisher_state_load(int32 publisher);
extern void publisher_state_save(const PublisherState *stored);

static inline bool
publisher_state_is_stopped(const PublisherState *stored)
{
	return !stored->identity || stored->stopped_because;
}

/*
 * Gives a new or stopped publisher a new identity, with nothing sent.  Returns false if it is
 * neither.
 */
extern bool publisher_state_start_afresh(int32 publisher);

#endif
