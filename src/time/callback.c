/*
 * callback.c
 *		Finds and calls the functions that a stream names in on_timer and on_watermark.
 *
 * A stream stores only the function's qualified name, so that a migration can replace it.  The
 * parameter types are fixed, so an overload with other types changes nothing.  on_timer has two
 * forms, for one timer and for an array.  If a name has both, the stream keeps to the function that
 * it accepted when the setting was made.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/parse_func.h"
#include "pgstat.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "common/compat.h"
#include "common/record.h"
#include "time/callback.h"

static Oid
find_on_watermark(const Stream *stream)
{
	const char *name = stream->on_watermark;
	Oid function = LookupFuncName(compat_parse_name(name), stream_keeps_time_apart(stream) ? 3 : 2,
								  (Oid[]){TIMESTAMPTZOID, TIMESTAMPTZOID, INT4OID}, true);

	if (!OidIsValid(function) && stream_keeps_time_apart(stream))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("function %s(timestamptz, timestamptz, integer) does not exist", name),
				errdetail("In a group, each partition has its own watermark, and its own calls."),
				errhint("\"on_watermark\" needs a function with the parameters (from_time "
						"timestamptz, to_time timestamptz, partition integer)."));
	if (!OidIsValid(function))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("function %s(timestamptz, timestamptz) does not exist", name),
				errhint("\"on_watermark\" needs a function with the parameters (from_time "
						"timestamptz, to_time timestamptz)."));
	return function;
}

static Oid
find_on_timer(const Stream *stream, Callback *callback)
{
	const char *name = stream->on_timer;
	Oid type = record_find_type("timer");
	Oid single = LookupFuncName(compat_parse_name(name), 1, &type, true);
	Oid array = LookupFuncName(compat_parse_name(name), 1, (Oid[]){get_array_type(type)}, true);

	callback->timer_type = type;
	callback->takes_array = OidIsValid(array);
	if (!OidIsValid(single) && !OidIsValid(array))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("function %s(kafkastream.timer) does not exist", name),
				errhint("\"on_timer\" needs a function with one parameter, of type "
						"kafkastream.timer or kafkastream.timer[]."));
	if (OidIsValid(single) && OidIsValid(array))
	{
		callback->takes_array = list_member_oid(stream->accepted_objects, array);
		if (callback->takes_array == list_member_oid(stream->accepted_objects, single))
			ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_FUNCTION),
					errmsg("more than one function is named %s", name),
					errdetail("One takes a timer, and one takes an array of timers."),
					errhint("Rename the one that the stream is not to call."));
	}
	return callback->takes_array ? array : single;
}

Callback *
callback_find(const Stream *stream, Dependency kind)
{
	const char *setting = accepted_setting(kind);
	const char *name = kind == DEPENDENCY_ON_TIMER ? stream->on_timer : stream->on_watermark;
	Callback *callback = palloc0(sizeof(Callback));
	HeapTuple tuple;
	Form_pg_proc form;

	callback->function =
		kind == DEPENDENCY_ON_TIMER ? find_on_timer(stream, callback) : find_on_watermark(stream);
	tuple = SearchSysCacheCopy1(PROCOID, ObjectIdGetDatum(callback->function));
	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("function %s does not exist", name));
	form = (Form_pg_proc) GETSTRUCT(tuple);
	callback->owner = form->proowner;
	accepted_check(stream, kind, name, callback->function, callback->owner);

	if (form->prokind != PROKIND_FUNCTION || form->proretset ||
		(get_typtype(form->prorettype) == TYPTYPE_PSEUDO && form->prorettype != VOIDOID &&
		 form->prorettype != RECORDOID))
		ereport(ERROR, errcode(ERRCODE_INVALID_FUNCTION_DEFINITION),
				errmsg("%s cannot be the stream's \"%s\"", name, setting),
				errhint("Use a plain function that returns void."));
	if (compat_function_aclcheck(callback->function, GetUserId(), ACL_EXECUTE) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for function %s", name),
				errhint("Grant EXECUTE on it to %s.",
						quote_identifier(GetUserNameFromId(GetUserId(), false))));
	return callback;
}

void
callback_begin(Callback *callback)
{
	InvokeFunctionExecuteHook(callback->function);
	fmgr_info(callback->function, &callback->info);
}

void
callback_call(Callback *callback, const Datum *arguments)
{
	LOCAL_FCINFO(call, 3);
	PgStat_FunctionCallUsage usage;

	InitFunctionCallInfoData(*call, &callback->info, callback->info.fn_nargs, DEFAULT_COLLATION_OID,
							 NULL, NULL);
	for (int i = 0; i < call->nargs; i++)
		call->args[i] = (NullableDatum){.value = arguments[i]};

	/* A function that is not volatile reads with the active snapshot. */
	CommandCounterIncrement();
	PushCopiedSnapshot(GetActiveSnapshot());
	UpdateActiveSnapshotCommandId();

	pgstat_init_function_usage(call, &usage);
	(void) FunctionCallInvoke(call);
	pgstat_end_function_usage(&usage, true);
	PopActiveSnapshot();
}
