/*
 * change_key.c
 *		Finds the key of the row that a change is about, where the value does not give all of it.
 *
 * The record's key supplies what is missing: its fields by name, or all of it if the target's key
 * has one column.  A wrong key raises no error by itself, because deleting a row that does not
 * exist does nothing.  So this file refuses the keys that would probably miss their row: a
 * structured key that is read as text, and a key in which Debezium has put a zero for a value that
 * it never saw.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"

#include "format/framing.h"
#include "format/json/json.h"
#include "format/mongodb.h"
#include "format/names.h"
#include "table/change_key.h"

#define REPLICA_IDENTITY_HINT \
	"Set REPLICA IDENTITY FULL on the source table, or give the target the source's primary key."

struct KeyReader
{
	RowReader *rows;
	const Target *target;
	MemoryContext context;

	/* Most streams never read a key, so these are made at the first use. */
	Fields *fields;
	int whole_key_column; /* the only column that the record's key could stand for, or -1 */
	Reader *reader;
	Reader *header_reader;
	uint32 key_size; /* the number of fields in the last key that was read; 1 if it has none */
};

KeyReader *
table_record_key_create(RowReader *rows)
{
	KeyReader *keys = palloc0(sizeof(KeyReader));

	keys->rows = rows;
	keys->target = rows->target;
	keys->context = CurrentMemoryContext;
	return keys;
}

static void
create_readers(KeyReader *keys)
{
	MemoryContext caller = MemoryContextSwitchTo(keys->context);
	const FormatOptions *options = keys->rows->options;
	const Target *target = keys->target;
	Fields *fields =
		fields_create(options, target->desc, FIELDS_TABLE_KEY, options_for_column(options, NULL));
	int count = 0;

	keys->whole_key_column = -1;
	for (int i = 0; i < target->desc->natts; i++)
	{
		Column *column = &fields->columns[i];
		const Column *of_row = &keys->rows->fields->columns[i];

		column->is_key = of_row->is_key;
		column->finds_row = of_row->finds_row;
		if ((target->upsert && !column->finds_row) || of_row->origin != ORIGIN_ROW)
			column->converter = NULL;
		else if (column->converter && target->upsert)
			keys->whole_key_column = count++ == 0 ? i : -1;
	}
	keys->fields = fields;
	keys->header_reader = reader_create(options, RECORD_KEY, FORMAT_JSON, fields);
	keys->reader = reader_create(options, RECORD_KEY, options->key_format, fields);
	keys->reader->refuses_nul = true;
	MemoryContextSwitchTo(caller);
}

static bool
starts_with(const Value *text, const char *prefix)
{
	return text->size >= strlen(prefix) && memcmp(text->bytes, prefix, strlen(prefix)) == 0;
}

static bool
takes_array(const Converter *converter)
{
	return converter->element || converter->type == JSONBOID;
}

/* Plain text such as "[::1]" has brackets too. */
static bool
is_json_array(const Value *key)
{
	Document document = {.allocator = convert_allocator()};

	return starts_with(key, "[") && json_parse(&document, key->bytes, key->size);
}

/*
 * Whether the key is an object as Java, Kotlin or Python prints it, and its first field is the
 * column: OrderKey(id=1), OrderKey{id=1} or OrderKey[id=1].
 */
static bool
is_printed_object(const Value *key, const Column *column)
{
	const char *text = pnstrdup(key->bytes, key->size);
	const char *open = text + strcspn(text, "([{ ");
	const char *equals = strchr(open, '=');

	return equals && open > text && *open != ' ' && strchr(")]}", text[key->size - 1]) &&
		   names_alike((Span){open + 1, (int) (equals - open - 1)},
					   (Span){column->name, (int) strlen(column->name)});
}

/*
 * Taken as text, a structured key would match no row, and the delete would pass unnoticed.
 * `column` is the one that the key would fill, or NULL if there is none.
 */
static void
refuse_structured_text(const Value *key, const Column *column)
{
	const Converter *converter = column ? column->converter : NULL;
	bool wants_brackets =
		converter && (takes_array(converter) || converter->category == TYPCATEGORY_RANGE);

	if (starts_with(key, "Struct{"))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("\"%s\" is a Connect struct that StringConverter has printed",
					   convert_printable(key->bytes, key->size)),
				errhint("Set the connector's key.converter to JsonConverter, and key_format to "
						"'json'. If the key is meant as it is, set key_format to 'text'."));
	if (column && memchr(key->bytes, '=', key->size) && is_printed_object(key, column))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("\"%s\" looks like an object that its producer has printed",
					   convert_printable(key->bytes, key->size)),
				errhint("Have the producer send the field's value alone, or JSON with key_format "
						"'json'. If the key is meant as it is, set key_format to 'text'."));
	if (starts_with(key, "{") || starts_with(key, "\"") || (!wants_brackets && is_json_array(key)))
		ereport(
			ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("\"%s\" looks like JSON or Avro, not plain text",
				   convert_printable(key->bytes, key->size)),
			errhint("Set key_format to 'json' or 'avro'; or to 'text' if it is meant as it is."));
}

static bool
is_mongodb_key(const KeyReader *keys, const Event *event, const Value *key)
{
	int column = keys->whole_key_column;

	if (event->is_mongodb)
		return true;
	return keys->rows->options->envelope == ENVELOPE_DEBEZIUM &&
		   mongodb_is_key(key,
						  column >= 0 && strcmp(keys->fields->columns[column].name, "_id") == 0);
}

/*
 * Debezium's key has fields of the row, so a path that renames a field applies to the key as well.
 * With {"id": ["user_id"]}, the key's own "id" is another column of the source, and would find the
 * wrong row.  For a longer path that leads nowhere in the key, the column's name still counts.
 */
static void
follow_row_paths(const KeyReader *keys, Source *source, const Value *key)
{
	const FormatOptions *options = source->options;

	if (!options->paths || !options_has_change_events(options) || !options_is_from_connect(options))
		return;
	for (int i = 0; i < keys->fields->desc->natts; i++)
	{
		Steps steps = keys->rows->fields->columns[i].steps;
		const Value *found;

		if (!keys->fields->columns[i].converter || steps.count == 0)
			continue;
		found = paths_find(source, key, steps, false);
		if (found || steps.count == 1)
			keys->fields->matched[i] = found;
	}
}

static bool
fill_if_absent(Change *change, const Fields *fields, Source *source, int column, const Value *value)
{
	if (change->present[column] || !value || value->kind == VALUE_NULL)
		return false;
	if (fields->columns[column].is_key)
		fields_check_key(&fields->columns[column], source, value);
	table_row_fill(change, fields, source, column, value);
	return true;
}

/* Returns whether the parsed key filled any column. */
static bool
fill_from_value(KeyReader *keys, Change *change, const Event *event, Source *source,
				const Value *key)
{
	Fields *fields = keys->fields;
	bool any = false;

	if (key->kind != VALUE_OBJECT || key->logical != LOGICAL_NONE)
	{
		int column = keys->whole_key_column;

		if (!source->options->key_format_stated && key->kind == VALUE_CELL)
			refuse_structured_text(key, column >= 0 ? &fields->columns[column] : NULL);
		if (column < 0)
			return false;

		/* CockroachDB, for one, writes a key as the list of its columns. */
		if (key->kind == VALUE_ARRAY && key->size == 1 &&
			!takes_array(fields->columns[column].converter))
			key++;
		return fill_if_absent(change, fields, source, column, key);
	}

	/* MongoDB's key is a document with only its _id, so the paths of a row apply to it. */
	if (is_mongodb_key(keys, event, key))
	{
		mongodb_expand_key(source);
		key = source->document.values;
		fields = keys->rows->fields;
	}
	fields_match_partial(fields, source, key);
	if (fields == keys->fields)
		follow_row_paths(keys, source, key);
	for (int i = 0; i < fields->desc->natts; i++)
	{
		if (keys->fields->columns[i].converter)
			any |= fill_if_absent(change, fields, source, i, fields->matched[i]);
	}
	return any;
}

/* Fills absent columns from the key of `record`, and returns whether it filled any. */
static bool
fill_from_key(KeyReader *keys, Change *change, const Event *event, Reader *reader,
			  const Record *record)
{
	MemoryContext caller = CurrentMemoryContext;
	volatile bool filled = false;

	PG_TRY();
	{
		const Value *key = reader_open(reader, record) ? reader_next(reader) : NULL;

		keys->key_size = key && key->kind == VALUE_OBJECT ? key->size : 1;
		filled = key && fill_from_value(keys, change, event, &reader->source, key);
	}
	PG_CATCH();
	{
		convert_rethrow(&reader->source, caller);
	}
	PG_END_TRY();
	return filled;
}

bool
table_record_key_fill(KeyReader *keys, Change *change, const Event *event)
{
	if (!keys->reader)
		create_readers(keys);
	return fill_from_key(keys, change, event, keys->reader, change->record);
}

void
table_record_key_require(KeyReader *keys, Change *change, const Event *event)
{
	int column;

	if (table_record_key_missing(keys->target, change) < 0)
		return;
	(void) table_record_key_fill(keys, change, event);

	if ((column = table_record_key_missing(keys->target, change)) >= 0)
		ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
				errmsg("the record has no value for column \"%s\" of the primary key",
					   table_row_column_name(keys->rows, column)),
				event->kind == EVENT_DELETE && event->before_may_be_padded
					? errhint(REPLICA_IDENTITY_HINT)
					: errhint("Send it in the value or in the key. A key of several fields needs a "
							  "key_format other than 'text'."));
}

/*
 * A delete from MongoDB holds only "_id", which fills a key column "id".  If the document has an
 * "id" of its own, the row would be stored under that, and never be deleted.
 */
void
table_record_key_check_document(const KeyReader *keys, const Value *document)
{
	const Fields *fields = keys->rows->fields;
	int column = fields_find(fields, "_id", strlen("_id"));
	const Value *id = value_member(document, "_id");
	Source *source = &keys->rows->reader->source;
	const Value *taken;

	if (!id || column < 0 || !fields->columns[column].finds_row || fields->columns[column].path ||
		!(taken = fields->matched[column]) || taken == id ||
		names_equal(convert_as_text(source, taken), convert_as_text(source, id)))
		return;
	convert_point_at(source, taken);
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("the value differs from \"_id\", by which a delete would look for the row"),
			errhint("Give key column \"%s\" the path [\"_id\"] in \"paths\" in format_options.",
					table_row_column_name(keys->rows, column)));
}

static bool
consists_of(const char *bytes, uint32 size, const char *allowed)
{
	for (uint32 i = 0; i < size; i++)
	{
		if (!strchr(allowed, bytes[i]))
			return false;
	}
	return true;
}

/* Whether the value is null, or what Debezium writes for an unknown value of its type. */
static bool
is_zero(const Value *value)
{
	int date_size = strlen("1970-01-01");

	check_stack_depth();
	switch ((ValueKind) value->kind)
	{
		case VALUE_NULL:
			return true;
		case VALUE_BOOLEAN:
		case VALUE_INTEGER:
			return value->integer == 0;
		case VALUE_FLOAT:
		case VALUE_DOUBLE:
			return value->real == 0;
		case VALUE_BYTES:
			return consists_of(value->bytes, value->size, "");
		case VALUE_NUMBER:
		case VALUE_STRING:
		case VALUE_CELL:
			if (starts_with(value, "1970-01-01"))
				return consists_of(value->bytes + date_size, value->size - date_size, "0:.+TZ ");
			return value_equals(value, "AA==") || value_equals(value, "{}") ||
				   consists_of(value->bytes, value->size, "0:.+-") ||
				   value_equals(value, "00:00:00Z");
		case VALUE_ARRAY:
		case VALUE_OBJECT:
			break;
	}
	value_foreach (member, value)
	{
		if (!is_zero(member))
			return false;
	}
	return true;
}

/*
 * Unless the source table has REPLICA IDENTITY FULL, PostgreSQL logs only the primary key of a
 * deleted row.  Debezium then pads the other NOT NULL columns of "before" with zeros.  If the
 * target has the key (id, at) and the source only (id), the delete {"id": 1, "at": 0} would miss
 * its row.
 *
 * We believe a zero if the record's key has that column too, if the source has no key (it then must
 * log whole rows), or if the old row has other values than its key.  A time of zero is never
 * believed on that last ground, since Debezium also pads with a column's constant default.
 */
void
table_record_key_of_delete(KeyReader *keys, Change *change, const Event *event)
{
	const Fields *fields = keys->rows->fields;
	bool may_be_padded = event->before && event->before_may_be_padded && change->record->key;
	List *zeros = NIL;
	uint32 known = 0;
	ListCell *cell;

	for (int i = 0; may_be_padded && i < keys->target->key_count; i++)
	{
		int column = keys->target->keys[i].column;

		if (!change->nulls[column] && fields->matched[column] && is_zero(fields->matched[column]))
		{
			zeros = lappend_int(zeros, column);
			change->present[column] = false;
		}
	}
	if (zeros == NIL)
	{
		table_record_key_require(keys, change, event);
		return;
	}

	(void) table_record_key_fill(keys, change, event);
	value_foreach (field, event->before)
		known += !is_zero(field) && !event_is_metadata(keys->rows->options, field);
	foreach (cell, zeros)
	{
		int column = lfirst_int(cell);
		bool is_time = fields->columns[column].converter->category == TYPCATEGORY_DATETIME;

		if (!change->present[column] && (is_time || known <= keys->key_size))
			ereport(
				ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("the delete does not say which value column \"%s\" of the primary key had",
					   table_row_column_name(keys->rows, column)),
				errdetail("The record's key lacks the column, and the old row holds a zero, as "
						  "Debezium writes for a column that the source did not log."),
				errhint(REPLICA_IDENTITY_HINT));
		change->present[column] = true;
	}
	table_record_key_require(keys, change, event);
}

bool
table_record_key_announced(KeyReader *keys, Change *change)
{
	Record announced = {0};
	RecordHeader header;

	if (!framing_find_header(change->record, "__debezium.newkey", &header) || !header.value)
		return false;
	if (!keys->reader)
		create_readers(keys);
	announced.key = cstring_to_text_with_len(header.value, header.value_size);
	table_row_clear(keys->rows, change);
	(void) fill_from_key(keys, change, &(Event){EVENT_WRITE}, keys->header_reader, &announced);
	return table_record_key_missing(keys->target, change) < 0;
}
