/*
 * lock.c
 *		The first step of a control call: finds its stream, and keeps other control calls out.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "api/lock.h"
#include "common/arguments.h"
#include "runtime/user_code.h"
#include "stream/access.h"

StreamRow *
lock_stream_row(const char *name, bool missing_ok)
{
	user_code_refuse_control_call();
	PreventCommandIfReadOnly("a control call of kafkastream");

	/* Look first, so that a role cannot queue for the lock of a stream that is not its own. */
	return access_find_row(name, false, missing_ok) ? access_find_row(name, true, missing_ok)
													: NULL;
}

Stream *
lock_stream(FunctionCallInfo fcinfo)
{
	return stream_from_row(lock_stream_row(arguments_text(fcinfo, 0, "name"), false));
}
