/*
 * dependencies.c
 *		Lists in a stream's definition which functions and tables it has accepted.
 *
 * stream/accepted.c says why a stream lists the objects that it may use, and their owners.  Only
 * naming an object accepts it.  Otherwise a call that changes some other setting could let in a
 * replacement unnoticed.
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

typedef struct AcceptedList
{
	List *objects; /* OIDs */
	List *owners;  /* role names, as String nodes */
} AcceptedList;

void
dependencies_accept(StreamRow *row, Oid object)
{
	Stream *stream = stream_from_row(row);

	stream_row_set_accepted(row, lappend_oid(stream->accepted_objects, object),
							stream->accepted_owners);
}

/* The UsedObjects of order_by or dedup_by, or NIL if the stream lacks that expression. */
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
add_object(AcceptedList *accepted, Oid object, Oid owner)
{
	accepted->objects = list_append_unique_oid(accepted->objects, object);
	accepted->owners =
		list_append_unique(accepted->owners, makeString(GetUserNameFromId(owner, false)));
}

/* Checks and lists a table.  A missing table is skipped: the code that opens it reports that. */
static void
add_table(AcceptedList *accepted, const Stream *stream, Dependency kind, const char *name)
{
	Oid oid = stream_find_table(name, AccessShareLock, true);
	Relation table;

	if (!OidIsValid(oid))
		return;
	table = relation_open(oid, NoLock);
	accepted_check(stream, kind, name, oid, table->rd_rel->relowner);
	add_object(accepted, oid, table->rd_rel->relowner);
	relation_close(table, AccessShareLock);
}

static void
add_expression(AcceptedList *accepted, const Stream *stream, Dependency which)
{
	ListCell *cell;

	foreach (cell, objects_of(stream, which))
	{
		const UsedObject *object = lfirst(cell);

		accepted_check(stream, which, object->name, object->oid, object->owner);
		add_object(accepted, object->oid, object->owner);
	}
}

void
dependencies_store(StreamRow *row)
{
	const Stream *stream = stream_from_row(row);
	char *signature = NULL;
	AcceptedList accepted = {0};
	ListCell *cell;

	if (stream->processor)
	{
		Oid owner;
		Oid function = processor_name_find(stream, &owner);

		signature = format_procedure_qualified(function);
		add_object(&accepted, function, owner);
	}
	if (stream->target)
		add_table(&accepted, stream, DEPENDENCY_TARGET, stream->target);
	foreach (cell, stream->state_tables)
		add_table(&accepted, stream, DEPENDENCY_STATE_TABLE, strVal(lfirst(cell)));
	add_expression(&accepted, stream, DEPENDENCY_ORDER_BY);
	add_expression(&accepted, stream, DEPENDENCY_DEDUP_BY);

	stream_row_set_text(row, "processor_signature", signature);
	stream_row_set_accepted(row, accepted.objects, accepted.owners);
}
