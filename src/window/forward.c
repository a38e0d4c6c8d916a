/*
 * forward.c
 *		Sends a window's result rows to `forward_to`, as JSON objects or with a schema.
 *
 * The objects go into the outbox in the transaction that closes the window, so each is sent exactly
 * once.  They are what row_to_json() would give, except that a timestamptz column is always in UTC.
 * A window can have as many results as records, and row_to_json() looks up each column's type anew
 * for every row.  So we write the usual types ourselves, and leave the others to to_json().
 *
 * With `forward_format`, a row is what serialize() would give under the subject TOPIC-value.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/fmgroids.h"
#include "utils/json.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/numeric.h"

#include "format/write/serialize.h"
#include "format/write/shape.h"
#include "output/outbox.h"
#include "output/packed.h"
#include "window/forward.h"

#define WAITING_RECORDS 1000
#define WAITING_BYTES (1024 * 1024)

typedef struct Field
{
	StringInfoData prefix; /* such as ,"name": */
	Oid type;
	FmgrInfo to_json;

	/* The last timestamptz, which for window_start and window_end seldom changes. */
	TimestampTz time;
	char time_text[MAXDATELEN + 1];
} Field;

struct Forwarder
{
	const Stream *stream;
	const char *server;

	/* For plain JSON. */
	Field *fields;
	StringInfoData json;

	/* For `forward_format`. */
	TupleDesc row_type;
	SerializeRequest request;

	MemoryContext waiting_context; /* holds the values of the records that wait */
	Record records[WAITING_RECORDS];
	const Record *waiting[WAITING_RECORDS];
	int count;
	size_t bytes;
};

static void
prepare_json(Forwarder *forwarder, TupleDesc columns)
{
	forwarder->fields = palloc0(columns->natts * sizeof(Field));
	initStringInfo(&forwarder->json);
	for (int i = 0; i < columns->natts; i++)
	{
		Field *field = &forwarder->fields[i];
		Node *argument;

		initStringInfo(&field->prefix);
		appendStringInfoChar(&field->prefix, i == 0 ? '{' : ',');
		escape_json(&field->prefix, NameStr(TupleDescAttr(columns, i)->attname));
		appendStringInfoChar(&field->prefix, ':');

		/* to_json() learns the type of its argument from the expression that calls it. */
		field->type = getBaseType(TupleDescAttr(columns, i)->atttypid);
		argument = (Node *) makeNullConst(field->type, -1, InvalidOid);
		fmgr_info(F_TO_JSON, &field->to_json);
		fmgr_info_set_expr((Node *) makeFuncExpr(F_TO_JSON, JSONOID, list_make1(argument),
												 InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL),
						   &field->to_json);
	}
}

/* The rows get an anonymous type, so that the schema's name does not follow the stream's. */
static void
prepare_schema(Forwarder *forwarder, TupleDesc columns)
{
	const Stream *stream = forwarder->stream;
	TupleDesc row_type = CreateTupleDescCopy(columns);

	row_type->tdtypeid = RECORDOID;
	row_type->tdtypmod = -1;
	forwarder->row_type = BlessTupleDesc(row_type);
	forwarder->request = (SerializeRequest){
		.server = forwarder->server,
		.subject = psprintf("%s-value", stream->forward_to),
		.message = "",
		.format = serialize_find_format("forward_format", stream->forward_format),
		.type = RECORDOID,
		.typmod = row_type->tdtypmod};
	serialize_check(&forwarder->request);
}

Forwarder *
forward_create(const Stream *stream, TupleDesc columns)
{
	Forwarder *forwarder = palloc0(sizeof(Forwarder));

	forwarder->stream = stream;
	forwarder->server = stream_forward_server(stream);
	forwarder->waiting_context =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream results", ALLOCSET_DEFAULT_SIZES);
	if (stream->forward_format)
		prepare_schema(forwarder, columns);
	else
		prepare_json(forwarder, columns);
	return forwarder;
}

static void
append_integer(StringInfo json, int64 value)
{
	enlargeStringInfo(json, MAXINT8LEN + 1);
	json->len += pg_lltoa(value, json->data + json->len);
}

static void
append_time(StringInfo json, Field *field, Datum value)
{
	const int utc = 0;

	if (field->time_text[0] == '\0' || field->time != DatumGetTimestampTz(value))
		(void) JsonEncodeDateTime(field->time_text, value, TIMESTAMPTZOID, &utc);
	field->time = DatumGetTimestampTz(value);
	appendStringInfoCharMacro(json, '"');
	appendStringInfoString(json, field->time_text);
	appendStringInfoCharMacro(json, '"');
}

static void
append_value(StringInfo json, Field *field, Datum value)
{
	if (field->type == INT8OID)
		append_integer(json, DatumGetInt64(value));
	else if (field->type == INT4OID)
		append_integer(json, DatumGetInt32(value));
	else if (field->type == TIMESTAMPTZOID)
		append_time(json, field, value);
	else if (field->type == TEXTOID)
		escape_json(json, TextDatumGetCString(value));
	else if (field->type == NUMERICOID && !numeric_is_nan(DatumGetNumeric(value)) &&
			 !numeric_is_inf(DatumGetNumeric(value)))
		appendStringInfoString(json, DatumGetCString(DirectFunctionCall1(numeric_out, value)));
	else
		appendStringInfoString(json, TextDatumGetCString(FunctionCall1(&field->to_json, value)));
}

static Span
write_json(Forwarder *forwarder, TupleTableSlot *row)
{
	StringInfo json = &forwarder->json;

	resetStringInfo(json);
	for (int i = 0; i < row->tts_tupleDescriptor->natts; i++)
	{
		Field *field = &forwarder->fields[i];

		appendBinaryStringInfo(json, field->prefix.data, field->prefix.len);
		if (row->tts_isnull[i])
			appendStringInfoString(json, "null");
		else
			append_value(json, field, row->tts_values[i]);
	}
	appendStringInfoCharMacro(json, '}');
	return shape_utf8(json->data, json->len);
}

static Span
write_with_schema(Forwarder *forwarder, TupleTableSlot *row)
{
	HeapTuple tuple = heap_form_tuple(forwarder->row_type, row->tts_values, row->tts_isnull);
	bytea *value = serialize_datum(&forwarder->request, HeapTupleGetDatum(tuple));

	return (Span){VARDATA(value), (int) VARSIZE(value) - VARHDRSZ};
}

void
forward_row(void *argument, TupleTableSlot *row)
{
	Forwarder *forwarder = argument;
	Record *record = &forwarder->records[forwarder->count];
	Span bytes =
		forwarder->row_type ? write_with_schema(forwarder, row) : write_json(forwarder, row);
	bytea *value = MemoryContextAlloc(forwarder->waiting_context, VARHDRSZ + bytes.size);

	SET_VARSIZE(value, VARHDRSZ + bytes.size);
	memcpy(VARDATA(value), bytes.bytes, bytes.size);
	record->value = value;
	forwarder->waiting[forwarder->count++] = record;
	forwarder->bytes += bytes.size;
	if (forwarder->count == WAITING_RECORDS || forwarder->bytes >= WAITING_BYTES)
		forward_flush(forwarder);
}

void
forward_flush(Forwarder *forwarder)
{
	if (forwarder->count > 0)
		outbox_append(forwarder->server, forwarder->stream->forward_to, PACKED_BY_KEY,
					  forwarder->waiting, forwarder->count);
	MemoryContextReset(forwarder->waiting_context);
	forwarder->count = 0;
	forwarder->bytes = 0;
}
