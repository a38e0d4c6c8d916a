/*
 * scout.c
 *		Visits a database once after a restart, and registers its streams for the launcher.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/pg_authid.h"
#include "miscadmin.h"

#include "compat.h"
#include "process/background.h"
#include "process/fence.h"
#include "store/internal.h"

extern KS_EXPORT void kafkastream_scout_main(Datum unused);

void
kafkastream_scout_main(Datum unused)
{
	List *prepared;
	List *streams;
	ListCell *cell;

	(void) background_claim(NULL);
	StartTransactionCommand();

	/* In this order, a stream whose creation is prepared cannot slip between the two. */
	prepared = fence_list_prepared();
	streams = OidIsValid(internal_table("stream")) ? stream_list_native() : NIL;

	task_lock(LW_EXCLUSIVE);

	/* A stream that is gone may have had an owner that is gone too.  Its consumer will find out. */
	for (Task *task = task_next(NULL); task; task = task_next(task))
	{
		if (task->key.database == MyDatabaseId && task->holds == 0)
			task->owner = InvalidOid;
	}
	foreach (cell, streams)
	{
		const Stream *stream = lfirst(cell);

		task_find_or_add(task_stream_key(stream->id), stream->owner)->owner = stream->owner;
	}
	foreach (cell, prepared)
		(void) task_find_or_add(task_stream_key(lfirst_int(cell)), InvalidOid);
	task_unlock();

	CommitTransactionCommand();
	background_finish(DUTY_REST, 0);
}
