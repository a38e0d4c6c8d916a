/*
 * answer.c
 *		What a call has given its records, as bytes that can go to a worker, and as an
 * http_response.
 *
 * The consumer only collects a response's bytes.  Its headers and its JSON are parsed here, in a
 * worker, and only for a processor that takes the response.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "format/convert/jsonb.h"
#include "format/json/json.h"
#include "http/answer.h"
#include "http/service.h"

/* The attributes of http_response, from 0. */
enum
{
	FIELD_STATUS,
	FIELD_HEADERS,
	FIELD_BODY,
	FIELD_JSON,
	FIELDS
};

struct AnswerType
{
	TupleDesc desc;
	const RecordTypes *record_types;
	const FormatOptions *options;
};

AnswerType *
answer_type(const FormatOptions *options)
{
	AnswerType *type = palloc(sizeof(AnswerType));

	*type = (AnswerType){lookup_rowtype_tupdesc_copy(record_find_type("http_response"), -1),
						 record_types(), options};
	return type;
}

/* HTTP/2 sends names in lower case, so we lower those of HTTP/1.1 too. */
static void
pack_line(StringInfo packed, const char *line, const char *end)
{
	const char *colon = memchr(line, ':', end - line);
	Span value;
	char *name;

	if (!colon || !service_is_token(line, colon - line))
		return;
	name = pnstrdup(line, colon - line);
	for (char *at = name; *at; at++)
		*at = (char) pg_ascii_tolower((unsigned char) *at);
	value = convert_trim(colon + 1, (int) (end - colon - 1));
	record_append_header(packed,
						 &(RecordHeader){name, (int32) (colon - line), value.bytes, value.size});
}

static Datum
headers_to_datum(const AnswerType *type, const Answer *answer)
{
	const char *end = answer->bytes + answer->headers_size;
	StringInfoData packed;
	bool isnull;

	initStringInfo(&packed);
	for (const char *line = answer->bytes, *next; line < end; line = next + 1)
	{
		next = memchr(line, '\n', end - line);
		next = next ? next : end;
		pack_line(&packed, line, next > line && next[-1] == '\r' ? next - 1 : next);
	}
	return record_field(type->record_types,
						&(Record){.headers = packed.data, .headers_size = packed.len},
						RECORD_HEADERS, &isnull);
}

/* Returns NULL unless the body is JSON.  JSON that jsonb cannot hold is an error, as in a record.
 */
static Jsonb *
parse_body(const AnswerType *type, const char *body, size_t size)
{
	Source source = {.options = type->options, .field = RECORD_VALUE};
	size_t mark = size >= 3 && memcmp(body, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;

	source.document.allocator = convert_allocator();
	if (!json_parse(&source.document, body + mark, size - mark))
	{
		if (source.document.over_limit)
			convert_refuse_limit(&source.document);
		return NULL;
	}
	source.text_needs_care = source.document.has_nul || GetDatabaseEncoding() != PG_UTF8;
	return jsonb_from_value(&source, source.document.values);
}

Datum
answer_to_datum(const AnswerType *type, const Answer *answer, bool *isnull)
{
	const char *body = answer->bytes + answer->headers_size;
	Datum values[FIELDS];
	bool nulls[FIELDS] = {false};

	*isnull = answer->status == ANSWER_NO_CALL;
	if (*isnull)
		return 0;
	values[FIELD_STATUS] = Int32GetDatum(answer->status);
	values[FIELD_HEADERS] = headers_to_datum(type, answer);
	values[FIELD_BODY] = PointerGetDatum(cstring_to_text_with_len(body, (int) answer->body_size));
	values[FIELD_JSON] = PointerGetDatum(parse_body(type, body, answer->body_size));
	nulls[FIELD_JSON] = values[FIELD_JSON] == 0;
	return HeapTupleGetDatum(heap_form_tuple(type->desc, values, nulls));
}

static void
append_header_lines(StringInfo bytes, Datum headers)
{
	StringInfoData packed;
	RecordHeader header;
	uint32 cursor = 0;

	initStringInfo(&packed);
	record_pack_headers(&packed, headers);
	while (record_next_header(&(Record){.headers = packed.data, .headers_size = packed.len},
							  &cursor, &header))
	{
		if (header.value)
			appendStringInfo(bytes, "%.*s: %.*s\r\n", header.name_size, header.name,
							 header.value_size, header.value);
	}
}

Answer *
answer_from_datum(Datum response)
{
	HeapTupleHeader tuple = DatumGetHeapTupleHeader(response);
	Answer head = {.records = 1};
	const bytea *body = NULL;
	StringInfoData bytes;
	Datum values[FIELDS];
	bool nulls[FIELDS];

	for (int i = 0; i < FIELDS; i++)
		values[i] = GetAttributeByNum(tuple, (AttrNumber) (i + 1), &nulls[i]);
	if (nulls[FIELD_STATUS] || DatumGetInt32(values[FIELD_STATUS]) < 100)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the response must have a status, such as 200"));
	head.status = DatumGetInt32(values[FIELD_STATUS]);

	initStringInfo(&bytes);
	appendStringInfoSpaces(&bytes, offsetof(Answer, bytes));
	if (!nulls[FIELD_HEADERS])
		append_header_lines(&bytes, values[FIELD_HEADERS]);
	head.headers_size = bytes.len - offsetof(Answer, bytes);

	if (!nulls[FIELD_BODY])
		body = DatumGetByteaPP(values[FIELD_BODY]);
	else if (!nulls[FIELD_JSON])
		body = record_text_to_bytes(
			cstring_to_text(JsonbToCString(NULL, &DatumGetJsonbP(values[FIELD_JSON])->root, 0)));
	if (body)
	{
		head.body_size = VARSIZE_ANY_EXHDR(body);
		appendBinaryStringInfo(&bytes, VARDATA_ANY(body), (int) head.body_size);
	}
	return memcpy(bytes.data, &head, offsetof(Answer, bytes));
}
