/*
 * processor_name.c
 *		Which function a stream's `processor` means.
 *
 * A stream names its processor, as 'f' or as 'f(jsonb)', so that a migration can replace the
 * function.  A name without parameter types must fit exactly one function when it is set.  The
 * stream also stores that function's signature, so an overload that is created later changes
 * nothing.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_proc.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/regproc.h"
#include "utils/syscache.h"

#include "common/compat.h"
#include "stream/accepted.h"
#include "worker/processor_name.h"

/* Whether the name is followed by parameter types. */
static bool
has_signature(const char *name)
{
	bool quoted = false;

	for (; *name; name++)
	{
		quoted ^= *name == '"';
		if (*name == '(' && !quoted)
			return true;
	}
	return false;
}

static FuncCandidateList
list_overloads(const char *name)
{
	return FuncnameGetCandidates(compat_parse_name(name), -1, NIL, false, false, false, false);
}

/* Raises an error unless exactly one function fits the name. */
static Oid
find_function(const char *name)
{
	FuncCandidateList found;

	if (has_signature(name))
		return DatumGetObjectId(DirectFunctionCall1(regprocedurein, CStringGetDatum(name)));

	found = list_overloads(name);
	if (!found)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("function %s does not exist", name),
				errhint("Create the function, or name it with its schema."));
	if (found->next || !OidIsValid(found->oid))
		ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_FUNCTION),
				errmsg("more than one function is named %s", name),
				errhint("Give its parameter types too, as in '%s(jsonb)'.", name));
	return found->oid;
}

char *
processor_name_qualify(const char *name, Oid *function)
{
	Oid schema;

	*function = find_function(name);
	schema = get_func_namespace(*function);
	if (isAnyTempNamespace(schema))
		ereport(ERROR, errcode(ERRCODE_INVALID_FUNCTION_DEFINITION),
				errmsg("processor %s is temporary", name),
				errhint("Workers cannot see it. Create it in an ordinary schema."));
	if (has_signature(name))
		return format_procedure_qualified(*function);
	return quote_qualified_identifier(get_namespace_name(schema), get_func_name(*function));
}

/*
 * Compares two signatures, ignoring double quotes.  Which identifiers get quotes depends on
 * quote_all_identifiers and on the PostgreSQL version's keywords.
 */
static bool
equal_but_for_quotes(const char *a, const char *b)
{
	for (;; a++, b++)
	{
		a += strspn(a, "\"");
		b += strspn(b, "\"");
		if (*a != *b || *a == '\0')
			return *a == *b;
	}
}

/*
 * Picks the overload with the signature that the stream has stored.  We compare signatures as text,
 * since parsing one would need rights on the schemas of its types.
 */
static Oid
choose_overload(const Stream *stream, FuncCandidateList overloads)
{
	for (FuncCandidateList each = overloads; each; each = each->next)
	{
		if (equal_but_for_quotes(format_procedure_qualified(each->oid),
								 stream->processor_signature))
			return each->oid;
	}

	/* The function is the same if only the type of a parameter was renamed. */
	for (FuncCandidateList each = overloads; each; each = each->next)
	{
		if (list_member_oid(stream->accepted_objects, each->oid))
			return each->oid;
	}
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
			errmsg("function %s does not exist", stream->processor_signature),
			errdetail("A function of that name has other parameter types."),
			errhint("Create it again, or choose the other with kafkastream.alter_stream(%s, "
					"processor => %s).",
					quote_literal_cstr(stream->name),
					quote_literal_cstr(overloads->next ? format_procedure_qualified(overloads->oid)
													   : stream->processor)));
}

static Oid
owner_of(Oid function, const char *name)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("function %s does not exist", name));
	owner = ((Form_pg_proc) GETSTRUCT(tuple))->proowner;
	ReleaseSysCache(tuple);
	return owner;
}

/* Among overloads that were created later, the stream keeps to the function that it accepted. */
Oid
processor_name_find_request(const Stream *stream, Oid *owner)
{
	FuncCandidateList each =
		has_signature(stream->request) ? NULL : list_overloads(stream->request);
	Oid function;

	while (each && !list_member_oid(stream->accepted_objects, each->oid))
		each = each->next;
	function = each ? each->oid : find_function(stream->request);
	*owner = owner_of(function, stream->request);
	accepted_check(stream, DEPENDENCY_REQUEST, stream->request, function, *owner);
	return function;
}

Oid
processor_name_find(const Stream *stream, Oid *owner)
{
	FuncCandidateList overloads = stream->processor_signature && !has_signature(stream->processor)
									  ? list_overloads(stream->processor)
									  : NULL;
	Oid function =
		overloads ? choose_overload(stream, overloads) : find_function(stream->processor);

	*owner = owner_of(function, stream->processor);
	accepted_check(stream, DEPENDENCY_PROCESSOR,
				   overloads && overloads->next ? stream->processor_signature : stream->processor,
				   function, *owner);
	return function;
}
