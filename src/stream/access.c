/*
 * access.c
 *		Who may operate a stream, and running with the rights of its owner.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/guc.h"

#include "common/compat.h"
#include "stream/access.h"

KS_FUNCTION(ks_operates);

bool
access_operates(Oid owner)
{
	return has_privs_of_role(GetUserId(), owner);
}

Datum
ks_operates(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(access_operates(PG_GETARG_OID(0)));
}

StreamRow *
access_find_row(const char *name, bool lock, bool missing_ok)
{
	StreamRow *row = stream_row_by_name(name, lock);

	if (!row && !missing_ok)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("stream \"%s\" does not exist", name),
				errhint("See kafkastream.streams for the names."));
	if (row && !access_operates(DatumGetObjectId(row->values[stream_row_column(row, "owner")])))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of stream \"%s\"", name));
	return row;
}

Stream *
access_stream(const char *name)
{
	return stream_from_row(access_find_row(name, false, false));
}

char *
access_search_path(const Stream *stream)
{
	/* Unless pg_temp is named last, a session's temporary tables would hide the stream's own. */
	return psprintf("%s%spg_temp", stream->search_path, stream->search_path[0] ? ", " : "");
}

SavedSession
access_become_owner(const Stream *stream)
{
	SavedSession saved;

	/* Another role's code must not be able to leave anything behind in the caller's session. */
	GetUserIdAndSecContext(&saved.user, &saved.security);
	SetUserIdAndSecContext(stream->owner,
						   saved.security | SECURITY_LOCAL_USERID_CHANGE |
							   (saved.user != stream->owner ? SECURITY_RESTRICTED_OPERATION : 0));
	saved.guc_level = NewGUCNestLevel();
	(void) set_config_option("search_path", access_search_path(stream), PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	return saved;
}

void
access_restore_session(const SavedSession *saved)
{
	AtEOXact_GUC(false, saved->guc_level);
	SetUserIdAndSecContext(saved->user, saved->security);
}
