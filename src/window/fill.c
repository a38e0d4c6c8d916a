/*
 * fill.c
 *		Turns records into rows of a window's row_type.
 *
 * We describe row_type to table/change.c as a target that is inserted into, so that every format,
 * envelope and option means the same as for a table.  If row_type is a table, its defaults and
 * generated columns apply too.  Its constraints do not, since no row goes into it.
 *
 * The window's view fixes the columns of `records`, and we pick those from the row by name.  A
 * column that is added to row_type later is thus left out until the window is altered.
 */
#include "postgres.h"

#include "access/relation.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "utils/builtins.h"

#include "stream/accepted.h"
#include "stream/table_name.h"
#include "table/change.h"
#include "table/defaults.h"
#include "window/fill.h"

struct Filler
{
	Target target;
	ChangeReader *changes;
	int count;
	int *sources; /* for each column of `records`, the attribute of row_type, from 0 */
	Datum *values;
	bool *nulls;

	/* During a batch. */
	FillCallback callback; /* NULL while records are only being decoded */
	void *argument;
	EState *executor;
	Default *defaults;
	TupleTableSlot *row; /* from which generated columns are computed; NULL if there are none */
	bool has_row;		 /* for the current record */
};

static const TableOptions insert_options = {.mode = TARGET_INSERT};

Oid
fill_lock_row_type(const Stream *stream)
{
	Oid relation = stream_find_table(stream->row_type, AccessShareLock, true);

	if (!OidIsValid(relation))
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("row_type %s does not exist", stream->row_type),
			errhint("Create it again, or give its new name to alter_stream() as \"row_type\"."));
	return relation;
}

static Datum
compute_default(Filler *filler, int column, bool *isnull)
{
	if (!filler->defaults[column].state)
		filler->defaults[column] =
			table_defaults_prepare(filler->target.relation, column, filler->executor);
	return ExecEvalExpr(filler->defaults[column].state, GetPerTupleExprContext(filler->executor),
						isnull);
}

static void
compute_generated(Filler *filler, Change *change)
{
	TupleDesc desc = filler->target.desc;

	ExecClearTuple(filler->row);
	memcpy(filler->row->tts_values, change->values, desc->natts * sizeof(Datum));
	memcpy(filler->row->tts_isnull, change->nulls, desc->natts * sizeof(bool));
	GetPerTupleExprContext(filler->executor)->ecxt_scantuple = ExecStoreVirtualTuple(filler->row);
	for (int i = 0; i < desc->natts; i++)
	{
		if (TupleDescAttr(desc, i)->attgenerated && !TupleDescAttr(desc, i)->attisdropped)
			change->values[i] = compute_default(filler, i, &change->nulls[i]);
	}
}

/* Takes each change from table/change.c. */
static void
take_change(void *argument, Change *change)
{
	Filler *filler = argument;
	TupleDesc desc = filler->target.desc;

	if (change->kind == CHANGE_NONE || !filler->callback)
		return;
	for (int i = 0; i < desc->natts; i++)
	{
		if (!change->present[i] && !TupleDescAttr(desc, i)->attisdropped &&
			!TupleDescAttr(desc, i)->attgenerated)
			change->values[i] = compute_default(filler, i, &change->nulls[i]);
	}
	if (filler->row)
		compute_generated(filler, change);
	for (int i = 0; i < filler->count; i++)
	{
		filler->values[i] = change->values[filler->sources[i]];
		filler->nulls[i] = change->nulls[filler->sources[i]];
	}
	filler->has_row = true;
	filler->callback(filler->argument, change->record, filler->values, filler->nulls);
	ResetPerTupleExprContext(filler->executor);
}

static int
find_source(const Target *target, Form_pg_attribute column)
{
	const Stream *stream = target->stream;
	int number = SPI_fnumber(target->desc, NameStr(column->attname));

	if (number <= 0 || TupleDescAttr(target->desc, number - 1)->atttypid != column->atttypid)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("row_type %s no longer has a column \"%s\" of type %s", stream->row_type,
					   NameStr(column->attname), format_type_be(column->atttypid)),
				errhint("Undo the change, or create a new window. While no window is open, you can "
						"also call alter_stream() with a \"query\" that suits it."));
	return number - 1;
}

Filler *
fill_create(const StageSetup *setup, TupleDesc columns)
{
	const Stream *stream = setup->stream;
	Filler *filler = palloc0(sizeof(Filler));
	Target *target = &filler->target;
	Relation relation = relation_open(fill_lock_row_type(stream), NoLock);

	accepted_check(stream, DEPENDENCY_ROW_TYPE, stream->row_type, RelationGetRelid(relation),
				   relation->rd_rel->relowner);
	*target = (Target){.stream = stream,
					   .options = &insert_options,
					   .oid = RelationGetRelid(relation),
					   .desc = CreateTupleDescCopyConstr(RelationGetDescr(relation)),
					   .root = target,
					   .relation = relation,
					   .is_key = palloc0(RelationGetNumberOfAttributes(relation)),
					   .version = -1,
					   .deleted_at = -1};

	filler->count = columns->natts;
	filler->sources = palloc(filler->count * sizeof(int));
	filler->values = palloc(filler->count * sizeof(Datum));
	filler->nulls = palloc(filler->count * sizeof(bool));
	for (int i = 0; i < filler->count; i++)
		filler->sources[i] = find_source(target, TupleDescAttr(columns, i));
	filler->changes = table_change_create(target, setup->format, options_parse(setup->format),
										  take_change, filler);

	relation_close(relation, NoLock);
	target->relation = NULL;
	return filler;
}

void
fill_run(Filler *filler, StageBatch *batch, FillCallback callback, void *argument)
{
	Target *target = &filler->target;

	target->progress = batch->progress;
	target->relation = relation_open(target->oid, NoLock);
	filler->callback = callback;
	filler->argument = argument;
	filler->executor = CreateExecutorState();
	filler->defaults = palloc0(target->desc->natts * sizeof(Default));
	filler->row = NULL;
	for (int i = 0; i < target->desc->natts && !filler->row; i++)
	{
		if (TupleDescAttr(target->desc, i)->attgenerated)
			filler->row = MakeSingleTupleTableSlot(target->desc, &TTSOpsVirtual);
	}

	for (int i = 0; i < batch->count; i++)
	{
		filler->has_row = false;
		table_change_read(filler->changes, batch->records[i]);
		if (!filler->has_row)
			batch->verdicts[i] = VERDICT_FILTERED;
	}
	batch->progress->culprit = NULL;

	FreeExecutorState(filler->executor);
	relation_close(target->relation, NoLock);
	target->relation = NULL;
}

void
fill_decode(Filler *filler, const Record *record)
{
	Progress ignored = {0};

	filler->callback = NULL;
	filler->target.progress = &ignored;
	table_change_read(filler->changes, record);
	filler->target.progress = NULL;
}
