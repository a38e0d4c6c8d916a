/*
 * arguments.c
 *		The arguments of SQL calls, such as keys and values given as text, json, jsonb or bytea.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/timestamp.h"

#include "common/arguments.h"
#include "common/record.h"
#include "kafkastream.h"

KS_FUNCTION(ks_as_text);
KS_FUNCTION(ks_header_value);

char *
arguments_text(FunctionCallInfo fcinfo, int index, const char *name)
{
	if (PG_ARGISNULL(index))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("\"%s\" must not be null", name));
	return text_to_cstring(PG_GETARG_TEXT_PP(index));
}

bytea *
arguments_bytes(FunctionCallInfo fcinfo, int index)
{
	Oid type = get_fn_expr_argtype(fcinfo->flinfo, index);
	Jsonb *jsonb;

	if (PG_ARGISNULL(index))
		return NULL;
	if (type == BYTEAOID)
		return PG_GETARG_BYTEA_P(index);
	if (type != JSONBOID)
		return record_text_to_bytes(PG_GETARG_TEXT_PP(index));

	jsonb = PG_GETARG_JSONB_P(index);
	return record_text_to_bytes(
		cstring_to_text(JsonbToCString(NULL, &jsonb->root, (int) VARSIZE(jsonb))));
}

void
arguments_set_headers(FunctionCallInfo fcinfo, int index, Record *record)
{
	StringInfoData headers;

	if (PG_ARGISNULL(index))
		return;
	initStringInfo(&headers);
	record_pack_headers(&headers, PG_GETARG_DATUM(index));
	record->headers = headers.data;
	record->headers_size = headers.len;
}

Record
arguments_record(FunctionCallInfo fcinfo, int index)
{
	Record record = {.offset = -1,
					 .has_timestamp = true,
					 .timestamp = GetCurrentTimestamp(),
					 .value = arguments_bytes(fcinfo, index),
					 .key = arguments_bytes(fcinfo, index + 1)};

	arguments_set_headers(fcinfo, index + 2, &record);
	return record;
}

Datum
ks_as_text(PG_FUNCTION_ARGS)
{
	bytea *bytes = PG_GETARG_BYTEA_PP(0);
	text *result = record_bytes_to_text(VARDATA_ANY(bytes), (int) VARSIZE_ANY_EXHDR(bytes));

	fcinfo->isnull = result == NULL;
	return PointerGetDatum(result);
}

Datum
ks_header_value(PG_FUNCTION_ARGS)
{
	KafkaRecord record = {.headers = PG_GETARG_ARRAYTYPE_P(0)};
	KafkaBytes value = kafkastream_header(&record, text_to_cstring(PG_GETARG_TEXT_PP(1)));

	if (!value.data)
		PG_RETURN_NULL();
	PG_RETURN_BYTEA_P(cstring_to_text_with_len(value.data, value.size));
}

void
arguments_refuse_if(bool is_wrong, const char *message, const char *hint)
{
	if (is_wrong)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("%s", message),
				errhint("%s", hint));
}
