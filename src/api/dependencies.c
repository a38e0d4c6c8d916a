/*
 * dependencies.c
 *		Notes in a stream's definition which processor and tables it has accepted.
 *
 * stream/accepted.c says what the notes are for.  Only naming an object accepts it, so that a call
 * which changes some other setting cannot let in a replacement unnoticed.
 */
#include "postgres.h"

#include "access/relation.h"
#include "miscadmin.h"
#include "utils/regproc.h"
#include "utils/rel.h"

#include "api/dependencies.h"
#include "stream/accepted.h"
#include "stream/expression.h"
#include "worker/processor_name.h"

typedef struct Notes
{
	List *objects;
	List *owners;
} Notes;

void
dependencies_accept(StreamRow *row, Oid object)
{
	Stream *stream = stream_from_row(row);

	stream_row_set_accepted(row, lappend_oid(stream->accepted_objects, object),
							stream->accepted_owners);
}

static List *
objects_of(const Stream *stream, Dependency which)
{
	const char *source = which == DEPENDENCY_ORDER_BY ? stream->order_by : stream->dedup_by;

	return source ? expression_objects(stream, which) : NIL;
}

void
dependencies_accept_expression(StreamRow *row, Dependency which)
{
	ListCell *cell;

	foreach (cell, objects_of(stream_from_row(row), which))
		dependencies_accept(row, ((const UsedObject *) lfirst(cell))->oid);
}

static void
note(Notes *notes, Oid object, Oid owner)
{
	notes->objects = list_append_unique_oid(notes->objects, object);
	notes->owners = list_append_unique(notes->owners, makeString(GetUserNameFromId(owner, false)));
}

/* A table that is missing is reported where it is opened. */
static void
note_table(Notes *notes, const Stream *stream, Dependency kind, const char *name)
{
	Oid oid = stream_find_table(name, AccessShareLock, true);
	Relation table;

	if (!OidIsValid(oid))
		return;
	table = relation_open(oid, NoLock);
	accepted_check(stream, kind, name, oid, table->rd_rel->relowner);
	note(notes, oid, table->rd_rel->relowner);
	relation_close(table, AccessShareLock);
}

static void
note_expression(Notes *notes, const Stream *stream, Dependency which)
{
	ListCell *cell;

	foreach (cell, objects_of(stream, which))
	{
		const UsedObject *object = lfirst(cell);

		accepted_check(stream, which, object->name, object->oid, object->owner);
		note(notes, object->oid, object->owner);
	}
}

void
dependencies_store(StreamRow *row)
{
	const Stream *stream = stream_from_row(row);
	char *signature = NULL;
	Notes notes = {0};
	ListCell *cell;

	if (stream->processor)
	{
		Oid owner;
		Oid function = processor_name_find(stream, &owner);

		signature = format_procedure_qualified(function);
		note(&notes, function, owner);
	}
	if (stream->target)
		note_table(&notes, stream, DEPENDENCY_TARGET, stream->target);
	foreach (cell, stream->state_tables)
		note_table(&notes, stream, DEPENDENCY_STATE_TABLE, strVal(lfirst(cell)));
	note_expression(&notes, stream, DEPENDENCY_ORDER_BY);
	note_expression(&notes, stream, DEPENDENCY_DEDUP_BY);

	stream_row_set_text(row, "processor_signature", signature);
	stream_row_set_accepted(row, notes.objects, notes.owners);
}
