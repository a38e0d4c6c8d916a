/*
 * state_trigger.c
 *		The function behind a state table's triggers.
 *
 * Before an insert, it fills kafka_partition.  After an insert, update or delete, it passes the row
 * to capture.c.  It refuses TRUNCATE, and any change from outside the table's stream, because the
 * changelog would not have those.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "commands/trigger.h"

#include "common/compat.h"
#include "group/capture.h"
#include "group/journal.h"

KS_FUNCTION(ks_capture_state);

static HeapTuple
fill_partition(const CapturedTable *captured, const TriggerData *trigger)
{
	int column = capture_partition_column(captured) + 1;
	Datum partition = Int32GetDatum(journal_partition());
	bool isnull;

	if (slot_getattr(trigger->tg_trigslot, column, &isnull) == partition && !isnull)
		return trigger->tg_trigtuple;
	isnull = false;
	return heap_modify_tuple_by_cols(trigger->tg_trigtuple, RelationGetDescr(trigger->tg_relation),
									 1, &column, &partition, &isnull);
}

Datum
ks_capture_state(PG_FUNCTION_ARGS)
{
	const TriggerData *trigger = (const TriggerData *) fcinfo->context;
	TriggerEvent event;
	CapturedTable *captured;

	if (!CALLED_AS_TRIGGER(fcinfo))
		elog(ERROR, "not called as a trigger");
	event = trigger->tg_event;
	captured = capture_find(trigger->tg_relation);

	if (!TRIGGER_FIRED_FOR_ROW(event))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot truncate state table \"%s\"",
					   RelationGetRelationName(trigger->tg_relation)),
				errdetail("Its rows would come back from the changelog."),
				errhint("Have the stream's processor delete them."));
	if (!captured)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("only its stream can change state table \"%s\"",
					   RelationGetRelationName(trigger->tg_relation)),
				errdetail("A change from outside would not move with its partition."),
				errhint("Produce a record that makes the change."));

	if (TRIGGER_FIRED_BY_INSERT(event) && TRIGGER_FIRED_BEFORE(event))
		return PointerGetDatum(fill_partition(captured, trigger));
	if (!TRIGGER_FIRED_AFTER(event))
		elog(ERROR, "called by a trigger that is not ours");
	if (TRIGGER_FIRED_BY_INSERT(event))
		capture_change(captured, NULL, trigger->tg_trigslot);
	else
		capture_change(captured, trigger->tg_trigslot,
					   TRIGGER_FIRED_BY_UPDATE(event) ? trigger->tg_newslot : NULL);
	return PointerGetDatum(NULL);
}
