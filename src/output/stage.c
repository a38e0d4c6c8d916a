/*
 * stage.c
 *		The `forward_to` stage: copies each record to another topic.
 *
 * The records go into the outbox, in the batch's transaction, and the publisher sends them on.
 */
#include "postgres.h"

#include "common/server.h"
#include "output/outbox.h"
#include "output/packed.h"
#include "output/stage.h"

typedef struct Forwarder
{
	const Stream *stream;
	const char *server;
} Forwarder;

/* A window forwards its results, not its records. */
static bool
applies(const Stream *stream)
{
	return stream->forward_to && !stream->query;
}

static void *
prepare(const void *setup)
{
	const Stream *stream = ((const StageSetup *) setup)->stream;
	Forwarder *forwarder = palloc(sizeof(Forwarder));

	*forwarder = (Forwarder){stream, stream_forward_server(stream)};
	return forwarder;
}

static void
check(void *state)
{
	const Forwarder *forwarder = state;

	(void) server_mapping(forwarder->server, forwarder->stream->owner);
}

static void
run(void *state, StageBatch *batch)
{
	const Forwarder *forwarder = state;

	outbox_append(forwarder->server, forwarder->stream->forward_to, PACKED_BY_KEY, batch->records,
				  batch->count);
}

const Stage output_stage = {.applies = applies, .prepare = prepare, .check = check, .run = run};
