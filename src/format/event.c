/*
 * event.c
 *		A parsed value as change events, whichever tool captured the changes.
 *
 * Each tool has its own way to say that row 1 changed from "a" to "b":
 *
 *	debezium	{"op": "u", "before": {"id": 1, "v": "a"}, "after": {"id": 1, "v": "b"}}
 *	flattened	{"id": 1, "v": "b", "__deleted": "false"}
 *	maxwell		{"type": "update", "data": {"id": 1, "v": "b"}, "old": {"v": "a"}}
 *	canal		{"type": "UPDATE", "data": [{"id": "1", "v": "b"}], "old": [{"v": "a"}]}
 *
 * One function for each envelope turns its form into an Event, so that tables and processors need
 * not know the tools.  An operation that we do not know raises an error.  Only messages that are
 * known to change no row become EVENT_NONE.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/formatting.h"

#include "format/event.h"
#include "format/framing.h"
#include "format/mongodb.h"

/* The most columns that a MySQL table can have. */
#define CANAL_MAX_COLUMNS 4096

/* A tool's name for an operation.  A list of these ends with a NULL name. */
typedef struct Operation
{
	const char *name;
	EventKind kind;
	bool is_insert;
} Operation;

static const Operation debezium_operations[] = {
	{"c", EVENT_WRITE, true},
	{"u", EVENT_WRITE},
	{"r", EVENT_WRITE, true},
	{"d", EVENT_DELETE},
	{"t", EVENT_TRUNCATE},
	{"m", EVENT_NONE},
	{NULL},
};

static const Operation maxwell_operations[] = {
	{"insert", EVENT_WRITE, true},	 {"update", EVENT_WRITE},
	{"delete", EVENT_DELETE},		 {"bootstrap-insert", EVENT_WRITE, true},
	{"bootstrap-start", EVENT_NONE}, {"bootstrap-complete", EVENT_NONE},
	{"heartbeat", EVENT_NONE},		 {"database-create", EVENT_NONE},
	{"database-alter", EVENT_NONE},	 {"database-drop", EVENT_NONE},
	{"table-create", EVENT_NONE},	 {"table-alter", EVENT_NONE},
	{"table-drop", EVENT_NONE},		 {NULL},
};

/* Canal's other kinds of DDL are known by the field "isDdl". */
static const Operation canal_operations[] = {
	{"INSERT", EVENT_WRITE, true}, {"UPDATE", EVENT_WRITE},		   {"DELETE", EVENT_DELETE},
	{"INIT", EVENT_WRITE, true},   {"TRUNCATE", EVENT_TRUNCATE},   {"QUERY", EVENT_NONE},
	{"GTID", EVENT_NONE},		   {"XACOMMIT", EVENT_NONE},	   {"XAROLLBACK", EVENT_NONE},
	{"MHEARTBEAT", EVENT_NONE},	   {"TIDB_WATERMARK", EVENT_NONE}, {NULL},
};

static const Operation *
find_operation(const Operation *operations, const Value *name)
{
	for (; name && operations->name; operations++)
	{
		if (value_equals(name, operations->name))
			return operations;
	}
	return NULL;
}

/* Starts the event in `whole`, whose operation is named by the string field `name`. */
static Event
start_event(const Operation *operations, const Value *name, const Value *whole)
{
	const Operation *operation = find_operation(operations, name);

	if (!operation)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("field \"%s\": \"%s\" is no change to a row",
					   convert_printable(name->name, name->name_size),
					   convert_printable(name->bytes, name->size)),
				errhint("Check the stream's envelope."));
	return (Event){operation->kind, whole, .is_insert = operation->is_insert};
}

/* The object's field of this name if it has this kind, or else NULL. */
static const Value *
member_of_kind(const Value *object, const char *name, ValueKind kind)
{
	const Value *member = value_member(object, name);

	return member && member->kind == kind ? member : NULL;
}

static bool
is_true(const Value *value)
{
	return value && (value->kind == VALUE_BOOLEAN ? value->integer : value_equals(value, "true"));
}

static _Noreturn void
refuse_envelope(const Value *value, const char *tool, const char *field)
{
	const char *envelope = event_recognize(value).envelope;

	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("the value is not a %s change event: it has no field \"%s\"", tool, field),
			envelope ? errhint("Set envelope => '%s'.", envelope)
					 : errhint("For plain rows, or Debezium's events after ExtractNewRecordState, "
							   "set envelope => 'flattened'."));
}

static _Noreturn void
refuse_missing_row(const char *field)
{
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("field \"%s\" of the change event is null or missing", field));
}

/* Checks a row that comes from the event's field `field`.  Returns NULL for a null. */
static const Value *
as_row(const Value *row, const char *field)
{
	if (!row || row->kind == VALUE_NULL)
		return NULL;
	if (row->kind != VALUE_OBJECT)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("field \"%s\" of the change event is not an object", field));
	return row;
}

/*
 * Whether the value is one of Debezium's heartbeats, transaction markers or schema changes.  Where
 * it `may_be_row`, a row's own columns could be called "status" or "ddl", so we ask for more signs.
 */
static bool
is_debezium_notice(const Value *value, bool may_be_row)
{
	const Value *status;

	if (value->size == 1)
		return value_member(value, "ts_ms") != NULL;
	if (value_member(value, "ddl"))
		return !may_be_row || (member_of_kind(value, "source", VALUE_OBJECT) &&
							   value_member(value, "databaseName"));
	status = value_member(value, "status");
	return (value_equals(status, "BEGIN") || value_equals(status, "END")) &&
		   value_member(value, "id") &&
		   (!may_be_row ||
			(value_member(value, "event_count") && value_member(value, "data_collections")));
}

static Event
read_debezium(Source *source, const Value *value)
{
	const Value *op = member_of_kind(value, "op", VALUE_STRING);
	const Value *connector;
	Event event = {EVENT_NONE, value};

	if (!op && !is_debezium_notice(value, false))
		refuse_envelope(value, "Debezium", "op");
	if (op)
		event = start_event(debezium_operations, op, value);
	if (event.kind == EVENT_NONE)
		return event;

	connector = value_member(value_member(value, "source"), "connector");
	event.before = value_member(value, "before");
	event.after = value_member(value, "after");
	event.is_mongodb = value_equals(connector, "mongodb") ||
					   (event.after && event.after->kind == VALUE_STRING) ||
					   (event.before && event.before->kind == VALUE_STRING);
	if (event.is_mongodb)
		mongodb_expand_event(source, &event);
	else
		event.before_may_be_padded = !connector || value_equals(connector, "postgresql");

	event.before = as_row(event.before, "before");
	event.after = as_row(event.after, "after");
	if (event.kind == EVENT_WRITE && !event.after)
		refuse_missing_row("after");
	return event;
}

/*
 * ExtractNewRecordState marks a delete with "__deleted" if it is set to rewrite deletes, and adds
 * "__op" as a field or as a header if it is asked to.
 */
static Event
read_flattened(const Record *record, const Value *value)
{
	const Value *op = member_of_kind(value, "__op", VALUE_STRING);
	const Value *deleted = value_member(value, "__deleted");
	Event event = op ? start_event(debezium_operations, op, value) : (Event){EVENT_WRITE, value};
	RecordHeader header;
	char letter = '\0'; /* the operation in a header */

	if (value->kind != VALUE_OBJECT)
		return (Event){EVENT_WRITE, .whole = value, .after = value};
	if (!op && framing_find_header(record, "__op", &header) && header.value &&
		header.value_size == 1)
		letter = header.value[0];
	event.is_insert |= letter == 'c' || letter == 'r';
	if (is_true(deleted) || (!deleted && letter == 'd'))
		event.kind = EVENT_DELETE;
	else if (!op && !deleted && is_debezium_notice(value, true))
		event.kind = EVENT_NONE;

	if (event.kind == EVENT_WRITE)
		event.after = value;
	else if (event.kind == EVENT_DELETE)
		event.before = value;
	event.before_may_be_padded = true;
	return event;
}

/* Maxwell and Canal both put the row in "data", and the old values of an update in "old". */
static void
set_rows(Event *event, const Value *data, const Value *old)
{
	if (!as_row(data, "data"))
		refuse_missing_row("data");
	event->after = event->kind == EVENT_WRITE ? data : NULL;
	event->before = event->kind == EVENT_WRITE ? as_row(old, "old") : data;
	event->before_omits = event->kind == EVENT_WRITE ? OMISSION_UNCHANGED : OMISSION_UNKNOWN;
}

static Event
read_maxwell(const Value *value)
{
	const Value *type = member_of_kind(value, "type", VALUE_STRING);
	Event event;

	if (!type)
		refuse_envelope(value, "Maxwell", "type");
	event = start_event(maxwell_operations, type, value);
	if (event.kind != EVENT_NONE)
		set_rows(&event, value_member(value, "data"), value_member(value, "old"));
	return event;
}

/* Canal writes each byte of a binary column as the character with that code. */
static void
decode_canal_bytes(Source *source, Value *cell)
{
	const uint8 *text = (const uint8 *) cell->bytes;
	char *bytes = palloc(cell->size);
	uint32 size = 0;

	for (uint32 i = 0; i < cell->size; i++)
	{
		uint8 byte = text[i];

		if (byte > 0xC3)
		{
			source->current = cell;
			ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
					errmsg("\"sqlType\" says that the value is binary, but it holds a character "
						   "that stands for no byte"));
		}
		if (IS_HIGHBIT_SET(byte))
			byte = (uint8) (byte << 6 | (text[++i] & 0x3F));
		bytes[size++] = (char) byte;
	}
	cell->kind = VALUE_BYTES;
	cell->logical = LOGICAL_NONE;
	cell->bytes = bytes;
	cell->size = size;
}

/* Whether "mysqlType" gives the column one of the TEXT types. */
static bool
is_mysql_text(const Value *mysql_types, const Value *column)
{
	const Value *type = value_member(mysql_types, pnstrdup(column->name, column->name_size));

	return type && type->kind == VALUE_STRING &&
		   strstr(asc_tolower(type->bytes, type->size), "text");
}

/*
 * The columns that "sqlType" gives JDBC's type BINARY, VARBINARY, LONGVARBINARY or BLOB.  MySQL
 * logs TEXT as BLOB, and Canal corrects the type only if the column is not null in the event's last
 * row.
 */
static List *
canal_binary_columns(const Value *event)
{
	const Value *types = member_of_kind(event, "sqlType", VALUE_OBJECT);
	const Value *mysql_types = member_of_kind(event, "mysqlType", VALUE_OBJECT);
	List *columns = NIL;
	int64_t type;

	if (!types || types->size > CANAL_MAX_COLUMNS ||
		(mysql_types && mysql_types->size > CANAL_MAX_COLUMNS))
		return NIL;
	value_foreach (column, types)
	{
		if (value_to_integer(column, &type) && ((type >= -4 && type <= -2) || type == 2004) &&
			!is_mysql_text(mysql_types, column))
			columns = lappend(columns, column);
	}
	return columns;
}

/* Canal writes every value as a string, so a string says no more about its type than a CSV cell. */
static void
mark_canal_cells(Source *source, const Value *rows, List *binary_columns)
{
	value_foreach (row, rows)
	{
		value_foreach (cell, row)
		{
			ListCell *item;

			CHECK_FOR_INTERRUPTS();
			if (cell->kind != VALUE_STRING || !cell->name)
				continue;
			cell->kind = VALUE_CELL;
			cell->logical = LOGICAL_TEXT;
			foreach (item, binary_columns)
			{
				const Value *column = lfirst(item);

				if (cell->kind == VALUE_CELL && column->name_size == cell->name_size &&
					value_bytes_equal(column->name, cell->name, cell->name_size))
					decode_canal_bytes(source, cell);
			}
		}
	}
}

static Event
read_canal(Source *source, const Value *value)
{
	const Value *type = member_of_kind(value, "type", VALUE_STRING);
	const Value *data = member_of_kind(value, "data", VALUE_ARRAY);
	const Value *old = member_of_kind(value, "old", VALUE_ARRAY);
	Event event = {EVENT_NONE, value};
	List *binary_columns;

	if (!type)
		refuse_envelope(value, "Canal", "type");
	if (!is_true(value_member(value, "isDdl")) || value_equals(type, "TRUNCATE"))
		event = start_event(canal_operations, type, value);
	if (event.kind == EVENT_NONE || event.kind == EVENT_TRUNCATE)
		return event;

	/* Some tools that write Canal's format list the deleted rows in "old". */
	if (event.kind == EVENT_DELETE)
	{
		data = data && (data->size > 0 || !old) ? data : old;
		old = NULL;
	}
	if (!data)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("field \"data\" of the change event is not an array of rows"));
	if (old && old->size == 0)
		old = NULL;
	if (old && old->size != data->size)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("fields \"data\" and \"old\" of the change event list %u and %u rows",
					   data->size, old->size));

	binary_columns = canal_binary_columns(value);
	mark_canal_cells(source, data, binary_columns);
	if (old)
		mark_canal_cells(source, old, binary_columns);
	event.remaining = data->size;
	event.next_row = data + 1;
	event.next_old = old ? old + 1 : NULL;
	if (!event_next(&event))
		event.kind = EVENT_NONE;
	return event;
}

Event
event_first(Source *source, const Record *record, const Value *value)
{
	switch (source->options->envelope)
	{
		case ENVELOPE_DEBEZIUM:
			return read_debezium(source, value);
		case ENVELOPE_FLATTENED:
			return read_flattened(record, value);
		case ENVELOPE_MAXWELL:
			return read_maxwell(value);
		case ENVELOPE_CANAL:
			return read_canal(source, value);
		case ENVELOPE_NONE:
		case ENVELOPE_CONNECT:
			break;
	}
	return (Event){EVENT_WRITE, .whole = value, .after = value};
}

bool
event_next(Event *event)
{
	if (event->remaining == 0)
		return false;
	set_rows(event, event->next_row, event->next_old);
	event->remaining--;
	event->next_row += event->next_row->span;
	if (event->next_old)
		event->next_old += event->next_old->span;
	return true;
}

/* ExtractNewRecordState starts the names of the fields that it adds with two underscores. */
bool
event_is_metadata(const FormatOptions *options, const Value *field)
{
	return options->envelope == ENVELOPE_FLATTENED && field->name_size > 2 &&
		   memcmp(field->name, "__", 2) == 0;
}

bool
event_is_sign(const char *name, size_t size)
{
	static const char *const signs[] = {"schema",	 "before", "after",		 "data",
										"__deleted", "__op",   "documentKey"};

	for (size_t i = 0; i < lengthof(signs); i++)
	{
		if (strlen(signs[i]) == size && memcmp(signs[i], name, size) == 0)
			return true;
	}
	return false;
}

static Recognized
recognize_change_event(const Value *object)
{
	const Value *before = value_member(object, "before");
	const Value *after = value_member(object, "after");
	const Value *data = value_member(object, "data");
	const Value *op = value_member(object, "op");
	const Value *type = value_member(object, "type");
	const Value *deleted = value_member(object, "__deleted");
	const Value *flat_op = value_member(object, "__op");
	bool names_table = value_member(object, "database") && value_member(object, "table");

	/* A converter that leaves out nulls sends only one of the two rows. */
	if (op && ((before && after) || ((before || after) && find_operation(debezium_operations, op))))
		return (Recognized){"a Debezium change event", "debezium", {before, after}};

	/* An application's own events often have a "type" and "data", so those alone prove nothing. */
	if (data && type &&
		(value_member(object, "isDdl") ||
		 (data->kind == VALUE_ARRAY && names_table && find_operation(canal_operations, type))))
		return (Recognized){"a Canal change event", "canal", {data}};
	if (data && names_table && find_operation(maxwell_operations, type))
		return (Recognized){"a Maxwell change event", "maxwell", {data}};

	/* A flattened insert or update is a plain row.  Only a delete would be misread. */
	if (is_true(deleted) || value_equals(flat_op, "d"))
		return (Recognized){
			"a delete that Debezium has flattened", "flattened", {deleted, flat_op}};

	if ((before || after) && value_member(object, "op_type") && value_member(object, "op_ts"))
		return (Recognized){"a GoldenGate change event", NULL, {before, after}};
	if (data && value_member(value_member(object, "metadata"), "record-type"))
		return (Recognized){"an AWS DMS change event", NULL, {data}};
	if (value_member(object, "operationType") && value_member(object, "documentKey"))
		return (Recognized){
			"an event of a MongoDB change stream",
			NULL,
			{value_member(object, "fullDocument"), value_member(object, "documentKey")}};
	return (Recognized){NULL};
}

Recognized
event_recognize(const Value *object)
{
	const Value *schema = value_member(object, "schema");
	const Value *payload = value_member(object, "payload");
	Recognized inner;

	if (object->size != 2 || !payload || !value_member(schema, "type"))
		return recognize_change_event(object);
	inner = recognize_change_event(payload);
	return (Recognized){"a Connect schema and payload",
						inner.envelope ? inner.envelope : "connect",
						{schema},
						payload};
}
