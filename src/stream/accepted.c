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
	return quote_literal_cstr(kind == DEPENDENCY_ORDER_BY	? stream->order_by
							  : kind == DEPENDENCY_DEDUP_BY ? stream->dedup_by
															: name);
}

void
accepted_check(const Stream *stream, Dependency kind, const char *name, Oid object, Oid owner)
{
	static const char *const nouns[] = {"processor", "target", "state table", "order_by's",
										"dedup_by's"};
	static const char *const settings[] = {"processor", "target", "state_tables", "order_by",
										   "dedup_by"};
	char *role;

	if (stream->accepts_any || list_member_oid(stream->accepted_objects, object) ||
		compat_can_set_role(owner, stream->owner))
		return;
	role = GetUserNameFromId(owner, false);
	if (list_member(stream->accepted_owners, makeString(role)))
		return;

	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("%s %s now belongs to role \"%s\", which the stream has not accepted",
				   nouns[kind], name, role),
			errdetail("That role could run code with the rights of the stream's owner."),
			errhint("If you trust the role, run SELECT kafkastream.alter_stream(%s, %s => %s).",
					quote_literal_cstr(stream->name), settings[kind],
					setting_to_accept(stream, kind, name)));
}
