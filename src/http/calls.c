/*
 * calls.c
 *		The SQL functions that build a request: url_encode(), http_get() and http_post().
 *
 * A null path stays null, so that request.c refuses it.  Otherwise 'users/' || NULL would make no
 * call in silence.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "common/arguments.h"

KS_FUNCTION(ks_url_encode);
KS_FUNCTION(ks_http_get);
KS_FUNCTION(ks_http_post);

/* Appends text in the database's encoding, as UTF-8 with all but the unreserved bytes escaped. */
static void
append_encoded(StringInfo url, const char *string, int size)
{
	const bytea *utf8 = record_text_to_bytes(cstring_to_text_with_len(string, size));
	const uint8 *bytes = (const uint8 *) VARDATA_ANY(utf8);

	for (size_t i = 0; i < VARSIZE_ANY_EXHDR(utf8); i++)
	{
		if (!IS_HIGHBIT_SET(bytes[i]) && (isalnum(bytes[i]) || strchr("-._~", bytes[i])))
			appendStringInfoChar(url, (char) bytes[i]);
		else
			appendStringInfo(url, "%%%02X", bytes[i]);
	}
}

Datum
ks_url_encode(PG_FUNCTION_ARGS)
{
	const text *string = PG_GETARG_TEXT_PP(0);
	StringInfoData url;

	initStringInfo(&url);
	append_encoded(&url, VARDATA_ANY(string), (int) VARSIZE_ANY_EXHDR(string));
	PG_RETURN_TEXT_P(cstring_to_text_with_len(url.data, url.len));
}

/* Appends name=value.  A null is left out, and an object is sent as JSON. */
static void
append_parameter(StringInfo url, const JsonbValue *name, JsonbValue *value)
{
	const char *string;

	if (value->type == jbvNull)
		return;
	if (value->type == jbvString)
		string = pnstrdup(value->val.string.val, value->val.string.len);
	else
		string = JsonbToCString(NULL, &JsonbValueToJsonb(value)->root, 0);
	appendStringInfoChar(url, strchr(url->data, '?') ? '&' : '?');
	append_encoded(url, name->val.string.val, name->val.string.len);
	appendStringInfoChar(url, '=');
	append_encoded(url, string, (int) strlen(string));
}

/* An array gives its name once for each element. */
static void
append_query(StringInfo url, Jsonb *query)
{
	JsonbIterator *iterator = JsonbIteratorInit(&query->root);
	JsonbIteratorToken token;
	JsonbValue name = {0};
	JsonbValue value;

	if (!JB_ROOT_IS_OBJECT(query))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"query\" must be a JSON object"),
				errhint("For example: jsonb_build_object('id', 7)"));
	while ((token = JsonbIteratorNext(&iterator, &value, true)) != WJB_DONE)
	{
		if (token == WJB_KEY)
			name = value;
		else if (token == WJB_VALUE && value.type == jbvBinary &&
				 JsonContainerIsArray(value.val.binary.data))
		{
			for (uint32 i = 0; i < JsonContainerSize(value.val.binary.data); i++)
				append_parameter(url, &name,
								 getIthJsonbValueFromContainer(value.val.binary.data, i));
		}
		else if (token == WJB_VALUE)
			append_parameter(url, &name, &value);
	}
}

static Datum
make_request(FunctionCallInfo fcinfo, const char *method, NullableDatum path, NullableDatum headers,
			 const bytea *body)
{
	TupleDesc desc = lookup_rowtype_tupdesc(get_func_rettype(fcinfo->flinfo->fn_oid), -1);
	Datum values[] = {CStringGetTextDatum(method), path.value, headers.value,
					  PointerGetDatum(body)};
	bool nulls[] = {false, path.isnull, headers.isnull, body == NULL};
	Datum request = HeapTupleGetDatum(heap_form_tuple(desc, values, nulls));

	ReleaseTupleDesc(desc);
	return request;
}

Datum
ks_http_get(PG_FUNCTION_ARGS)
{
	NullableDatum path = fcinfo->args[0];
	StringInfoData url;

	if (!path.isnull && !PG_ARGISNULL(1))
	{
		initStringInfo(&url);
		appendStringInfoString(&url, TextDatumGetCString(path.value));
		append_query(&url, PG_GETARG_JSONB_P(1));
		path.value = PointerGetDatum(cstring_to_text_with_len(url.data, url.len));
	}
	return make_request(fcinfo, "GET", path, fcinfo->args[2], NULL);
}

/* Adds Content-Type: application/json, unless the caller has chosen a type. */
static Datum
with_content_type(FunctionCallInfo fcinfo, int index)
{
	static const RecordHeader json = {"Content-Type", 12, "application/json", 16};
	StringInfoData packed;
	RecordHeader header;
	Record record = {0};
	uint32 cursor = 0;
	bool isnull;

	arguments_set_headers(fcinfo, index, &record);
	while (record_next_header(&record, &cursor, &header))
	{
		if (header.name_size == json.name_size &&
			pg_strncasecmp(header.name, json.name, json.name_size) == 0)
			return PG_GETARG_DATUM(index);
	}
	initStringInfo(&packed);
	if (record.headers)
		appendBinaryStringInfo(&packed, record.headers, (int) record.headers_size);
	record_append_header(&packed, &json);
	record.headers = packed.data;
	record.headers_size = packed.len;

	if (!fcinfo->flinfo->fn_extra)
	{
		MemoryContext caller = MemoryContextSwitchTo(fcinfo->flinfo->fn_mcxt);

		fcinfo->flinfo->fn_extra = record_types();
		MemoryContextSwitchTo(caller);
	}
	return record_field(fcinfo->flinfo->fn_extra, &record, RECORD_HEADERS, &isnull);
}

Datum
ks_http_post(PG_FUNCTION_ARGS)
{
	return make_request(fcinfo, "POST", fcinfo->args[0],
						(NullableDatum){.value = with_content_type(fcinfo, 2)},
						arguments_bytes(fcinfo, 1));
}
