/*
 * accepted.c
 *		Whose functions and tables a stream may use.
 *
 * A stream finds its processor, its tables and the functions in its expressions by name, so that a
 * migration can replace them.  But once one is dropped, any role with CREATE on the schema can take
 * the name, and its function, or its table's triggers, would run with the rights of the stream's
 * owner.
 *
 * So a stream's definition lists the objects that it named when it was set, and their owners.  The
 * stream uses an object only if the object or its owner is listed, or if the owner could have
 * altered the stream anyway.  Owners are listed by name, because a name survives a dump and an OID
 * does not.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "common/compat.h"
#include "stream/accepted.h"

static const struct
{
	const char *setting;
	const char *noun; /* goes before the object's name in a message */
} kinds[DEPENDENCY_KINDS] = {
	[DEPENDENCY_PROCESSOR] = {"processor", "processor"},
	[DEPENDENCY_TARGET] = {"target", "target"},
	[DEPENDENCY_STATE_TABLE] = {"state_tables", "state table"},
	[DEPENDENCY_ON_WATERMARK] = {"on_watermark", "on_watermark"},
	[DEPENDENCY_ON_TIMER] = {"on_timer", "on_timer"},
	[DEPENDENCY_ROW_TYPE] = {"row_type", "row_type"},
	[DEPENDENCY_REQUEST] = {"request", "request function"},
	[DEPENDENCY_ORDER_BY] = {"order_by", "order_by's"},
	[DEPENDENCY_DEDUP_BY] = {"dedup_by", "dedup_by's"},
	[DEPENDENCY_FILTER] = {"filter", "filter's"},
	[DEPENDENCY_ROUTE_BY] = {"route_by", "route_by's"},
	[DEPENDENCY_EVENT_TIME] = {"event_time", "event_time's"},
};

const char *
accepted_setting(Dependency kind)
{
	return kinds[kind].setting;
}

const char *
accepted_expression(const Stream *stream, Dependency kind)
{
	switch (kind)
	{
		case DEPENDENCY_ORDER_BY:
			return stream->order_by;
		case DEPENDENCY_DEDUP_BY:
			return stream->dedup_by;
		case DEPENDENCY_FILTER:
			return stream->filter;
		case DEPENDENCY_ROUTE_BY:
			return stream->route_by;
		case DEPENDENCY_EVENT_TIME:
			return stream->event_time;
		default:
			elog(ERROR, "\"%s\" is not an expression", accepted_setting(kind));
	}
}

static char *
list_state_tables(const Stream *stream)
{
	StringInfoData list;
	ListCell *cell;

	initStringInfo(&list);
	foreach (cell, stream->state_tables)
		appendStringInfo(&list, "%s%s", list.len > 0 ? ", " : "",
						 quote_literal_cstr(strVal(lfirst(cell))));
	return psprintf("ARRAY[%s]", list.data);
}

/* The SQL value to pass to alter_stream() so that the stream accepts the object's new owner. */
static char *
setting_to_accept(const Stream *stream, Dependency kind, const char *name)
{
	if (kind == DEPENDENCY_STATE_TABLE)
		return list_state_tables(stream);
	if (kind >= DEPENDENCY_FIRST_EXPRESSION)
		return quote_literal_cstr(accepted_expression(stream, kind));
	return quote_literal_cstr(kind == DEPENDENCY_TARGET ? stream->target : name);
}

bool
accepted_allows(const Stream *stream, Oid object, Oid owner)
{
	return stream->accepts_any || list_member_oid(stream->accepted_objects, object) ||
		   compat_can_set_role(owner, stream->owner) ||
		   list_member(stream->accepted_owners, makeString(GetUserNameFromId(owner, false)));
}

void
accepted_check(const Stream *stream, Dependency kind, const char *name, Oid object, Oid owner)
{
	if (accepted_allows(stream, object, owner))
		return;

	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("%s %s now belongs to role \"%s\", which the stream has not accepted",
				   kinds[kind].noun, name, GetUserNameFromId(owner, false)),
			errdetail("That role could run code with the rights of the stream's owner."),
			errhint("If you trust the role, run SELECT kafkastream.alter_stream(%s, %s => %s).",
					quote_literal_cstr(stream->name), accepted_setting(kind),
					setting_to_accept(stream, kind, name)));
}
