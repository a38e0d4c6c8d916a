/*
 * discovery.c
 *		Visits a database once after a restart, and registers its tasks for the launcher.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"

#include "common/compat.h"
#include "common/internal.h"
#include "dedup/store.h"
#include "output/publisher_state.h"
#include "runtime/background.h"
#include "runtime/fence.h"

extern KS_EXPORT void kafkastream_scout_main(Datum unused);

void
kafkastream_scout_main(Datum unused)
{
	List *prepared;
	List *publishers;
	List *streams = NIL;
	bool has_stores = false;
	ListCell *cell;

	(void) background_claim(NULL);
	StartTransactionCommand();

	/* In this order, what a prepared transaction has created cannot slip between the two. */
	prepared = fence_list_prepared(TASK_STREAM);
	publishers = fence_list_prepared(TASK_PUBLISHER);
	if (OidIsValid(internal_table("stream")))
	{
		streams = stream_list_native();
		publishers = list_concat(publishers, publisher_state_list(NULL));
		has_stores = dedup_store_list(false) != NIL || dedup_store_list(true) != NIL;
	}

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

		task_find_or_add(task_key(TASK_STREAM, stream->id), stream->owner)->owner = stream->owner;
	}
	foreach (cell, prepared)
		(void) task_find_or_add(task_key(TASK_STREAM, lfirst_int(cell)), InvalidOid);
	foreach (cell, publishers)
		(void) task_find_or_add(task_key(TASK_PUBLISHER, lfirst_int(cell)), InvalidOid);
	if (has_stores)
		(void) task_find_or_add(task_key(TASK_PURGER, 0), InvalidOid);
	task_unlock();

	CommitTransactionCommand();
	background_finish(LAUNCH_ON_DEMAND, 0);
}
