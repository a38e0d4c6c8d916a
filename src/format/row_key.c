/*
 * row_key.c
 *		Which columns make up the key of the table that a record comes from.
 *
 * Each tool says in its own way that a table's primary key is "id":
 *
 *	Debezium	the record's key is {"id": 1}.  For MongoDB, that stands for the field "_id"
 *	Maxwell		the record's key is {"database": "shop", "table": "orders", "pk.id": 1}
 *	Canal		the event has "pkNames": ["id"]
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "format/names.h"
#include "format/row_key.h"

#define MAXWELL_PREFIX "pk."

static Outline *
named(Span name)
{
	Outline *column = palloc0(sizeof(Outline));

	column->name = (Span){memcpy(palloc(name.size), name.bytes, name.size), name.size};
	return column;
}

static List *
listed_names(const Value *names)
{
	List *columns = NIL;

	if (!names)
		return NIL;
	value_foreach (name, names)
	{
		if (value_is_text(name))
			columns = lappend(columns, named(span_of_value(name)));
	}
	return columns;
}

/* Maxwell's other form of a key is ["shop", "orders", [{"id": 1}]]. */
static List *
maxwell_names(const Value *key)
{
	int prefix = key->kind == VALUE_OBJECT ? (int) strlen(MAXWELL_PREFIX) : 0;
	List *columns = NIL;

	for (const Value *field = key + 1; field < key + key->span; field++)
	{
		if (field->name && (int) field->name_size > prefix &&
			memcmp(field->name, MAXWELL_PREFIX, prefix) == 0 && !value_is_named(field, "_uuid"))
			columns = lappend(columns,
							  named((Span){field->name + prefix, (int) field->name_size - prefix}));
	}
	return columns;
}

static List *
outline_parsed_key(Reader *reader, const Event *event, const Value *key)
{
	const FormatOptions *options = reader->source.options;
	Outline *outline;

	if (options->envelope == ENVELOPE_MAXWELL)
		return maxwell_names(key);
	if (event->is_mongodb)
		return list_make1(named((Span){"_id", 3}));

	outline = outline_of(reader, key);
	if (key->kind == VALUE_OBJECT && key->logical == LOGICAL_NONE)
		return outline->fields;
	if (!options->key_format_stated && key->kind == VALUE_CELL && key->size > 0 &&
		key->bytes[0] == '{')
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("\"%s\" looks like JSON, not plain text",
					   convert_printable(key->bytes, key->size)),
				errhint("Set key_format to 'json'; or to 'text' if it is meant as it is."));

	/* In kafka_key, only jsonb takes JSON out of its quotes and its Connect schema. */
	if (reader->format == FORMAT_JSON && (key->kind != VALUE_NUMBER || reader->json.size == 0))
		outline->type = JSONBOID;
	outline->name = (Span){"kafka_key", (int) strlen("kafka_key")};
	return key->kind == VALUE_NULL ? NIL : list_make1(outline);
}

List *
row_key_outline(const FormatOptions *options, const Record *record, const Event *event)
{
	MemoryContext caller = CurrentMemoryContext;
	const Value *listed = value_member(
		event->whole, options->envelope == ENVELOPE_CANAL ? "pkNames" : "primary_key_columns");
	List *volatile columns = NIL;
	Reader *reader;

	if (options->envelope == ENVELOPE_CANAL || (options->envelope == ENVELOPE_MAXWELL && listed))
		return listed_names(listed);
	if (!record->key)
		return NIL;

	reader = reader_create(options, RECORD_KEY, options->key_format, NULL);
	PG_TRY();
	{
		const Value *key = reader_open(reader, record) ? reader_next(reader) : NULL;

		if (key)
			columns = outline_parsed_key(reader, event, key);
	}
	PG_CATCH();
	{
		convert_rethrow(&reader->source, caller);
	}
	PG_END_TRY();
	return columns;
}
