/*
 * access.c
 *		Finds the stream that a call names, and checks that the caller may operate it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"

#include "api/access.h"
#include "runtime/background.h"
#include "worker/pipeline.h"

KS_FUNCTION(ks_operates);

char *
access_required_text(FunctionCallInfo fcinfo, int index, const char *name)
{
	if (PG_ARGISNULL(index))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("\"%s\" must not be null", name));
	return text_to_cstring(PG_GETARG_TEXT_PP(index));
}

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

void
access_refuse_in_processor(void)
{
	if (background_is_ours() || pipeline_is_running())
		ereport(ERROR, errcode(ERRCODE_E_R_E_PROHIBITED_SQL_STATEMENT_ATTEMPTED),
				errmsg("streams cannot be controlled from inside a processor"),
				errhint("To stop the stream, raise an error under on_error => 'stop'."));
}

static StreamRow *
find(const char *name, bool lock, bool missing_ok)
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
	return stream_from_row(find(name, false, false));
}

StreamRow *
access_lock_row(const char *name, bool missing_ok)
{
	access_refuse_in_processor();
	PreventCommandIfReadOnly("a control call of kafkastream");

	/* Look first, so that a role cannot queue for the lock of a stream that is not its own. */
	return find(name, false, missing_ok) ? find(name, true, missing_ok) : NULL;
}

Stream *
access_lock_stream(FunctionCallInfo fcinfo)
{
	return stream_from_row(access_lock_row(access_required_text(fcinfo, 0, "name"), false));
}
