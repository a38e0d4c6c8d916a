/*
 * change.c
 *		What a record asks of the target: rows to write, delete or move.
 *
 * A ChangeReader decodes each record into zero or more Changes, and passes them to a callback.  It
 * never touches the table.  A row's columns come from three places:
 *
 * 	1. the fields of the value, or of the row inside a change event;
 * 	2. the record itself, for columns such as kafka_offset;
 * 	3. the record's key, for columns of the primary key that are still missing.
 *
 * For example, under an upsert, the key 7 with the value {"name": "a"} writes (7, 'a'), and the key
 * 7 with a null value deletes row 7.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "format/reader.h"
#include "table/change.h"

/* A column such as kafka_offset. */
typedef struct RecordColumn
{
	int column;
	RecordField field;
	Decoder *decoder;	  /* for the key or the value */
	Converter *converter; /* for another field, unless the column has its very type */
} RecordColumn;

struct ChangeReader
{
	Target *target;
	const FormatOptions *options;
	ChangeCallback apply;
	void *argument;
	MemoryContext context;
	MemoryContext record_context; /* reset after each record */
	MemoryContext row_context;	  /* reset after each of a record's rows */

	Fields *fields;
	Reader *value_reader; /* NULL if no column comes from the value's fields */
	int text_column;	  /* under format 'text', the one that takes the value */
	Fields *key_fields;
	int whole_key_column; /* the only column that the record's key could stand for, or -1 */
	Reader *key_reader;
	Reader *header_reader;
	Reader *active; /* the reader whose field an error would be about, or NULL */

	RecordTypes *record_types;
	RecordColumn record_columns[RECORD_FIELDS];
	int record_column_count;
	bool keeps_value; /* the table has a kafka_value column */

	Change change;
	Change old; /* the key that a row had before an update */
};

static const char *
column_name(const ChangeReader *changes, int column)
{
	return NameStr(TupleDescAttr(changes->target->desc, column)->attname);
}

static void
add_record_column(ChangeReader *changes, const FormatSettings *settings, int index,
				  RecordField field)
{
	Form_pg_attribute attribute = TupleDescAttr(changes->target->desc, index);
	RecordColumn *column = &changes->record_columns[changes->record_column_count++];

	if (!changes->record_types)
		changes->record_types = record_types();
	column->column = index;
	column->field = field;
	changes->keeps_value |= field == RECORD_VALUE;

	if (field == RECORD_KEY || field == RECORD_VALUE)
		column->decoder =
			decoder_create_with_typmod(settings, field, attribute->atttypid, attribute->atttypmod);
	else if (attribute->atttypid == record_field_type(changes->record_types, field) &&
			 attribute->atttypmod < 0)
		return;
	else if (field != RECORD_HEADERS)
		column->converter =
			convert_create(changes->options, attribute->atttypid, attribute->atttypmod,
						   options_for_column(changes->options, NULL));
	else
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"kafka_headers\" cannot have type %s",
					   format_type_be(attribute->atttypid)),
				errhint("Give it the type kafkastream.kafka_header[]."));
}

/*
 * Under format 'text', returns the column that takes the value, or -1 if none does.  `filled` is
 * the number of columns that a field could fill, and `last` is the last of them.
 */
static int
choose_text_column(const ChangeReader *changes, int filled, int last)
{
	const Value *name = changes->options->columns ? changes->options->columns + 1 : NULL;
	int column = filled == 1 ? last : -1;

	if (!name && (changes->keeps_value || filled == 0))
		return -1;
	if (name)
		column =
			name->kind == VALUE_STRING ? fields_find(changes->fields, name->bytes, name->size) : -1;
	if (column < 0 || !changes->fields->columns[column].converter)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("under format 'text', no column of \"%s\" is chosen to take the value",
					   RelationGetRelationName(changes->target->relation)),
				errhint("Call one kafka_value, or name one in \"columns\" in format_options."));
	return column;
}

static void
allocate_change(Change *change, int count)
{
	change->values = palloc0(count * sizeof(Datum));
	change->nulls = palloc(count * sizeof(bool));
	change->present = palloc(count * sizeof(bool));
}

ChangeReader *
table_change_create(Target *target, const FormatSettings *settings, const FormatOptions *options,
					ChangeCallback apply, void *argument)
{
	ChangeReader *changes = palloc0(sizeof(ChangeReader));
	int filled = 0;
	int last = -1;

	changes->target = target;
	changes->options = options;
	changes->apply = apply;
	changes->argument = argument;
	changes->context = CurrentMemoryContext;
	changes->record_context =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream record", ALLOCSET_DEFAULT_SIZES);
	changes->row_context =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream row", ALLOCSET_DEFAULT_SIZES);
	changes->fields =
		fields_create(options, target->desc, FIELDS_TABLE, options_for_column(options, NULL));
	allocate_change(&changes->change, target->desc->natts);
	allocate_change(&changes->old, target->desc->natts);
	changes->change.old_values = changes->old.values;

	for (int i = 0; i < target->desc->natts; i++)
	{
		RecordField field = record_field_by_name(column_name(changes, i));

		if (changes->fields->columns[i].converter)
		{
			filled++;
			last = i;
		}
		else if (field != RECORD_FIELDS && !TupleDescAttr(target->desc, i)->attgenerated)
			add_record_column(changes, settings, i, field);
	}

	/* A table that keeps the whole value loses nothing if no field matches. */
	changes->fields->may_match_nothing = changes->keeps_value;
	changes->text_column =
		options->format == FORMAT_TEXT ? choose_text_column(changes, filled, last) : -1;
	if (options->format == FORMAT_TEXT ? changes->text_column >= 0
									   : filled > 0 || options->envelope == ENVELOPE_DEBEZIUM)
		changes->value_reader =
			reader_create(options, RECORD_VALUE, options->format, changes->fields);
	return changes;
}

static void
clear(const ChangeReader *changes, Change *change)
{
	memset(change->nulls, true, changes->target->desc->natts);
	memset(change->present, false, changes->target->desc->natts);
}

/* Passes the current change on.  The callback may blame an earlier record while it flushes. */
static void
emit(ChangeReader *changes, ChangeKind kind)
{
	changes->active = NULL;
	changes->change.kind = kind;
	changes->apply(changes->argument, &changes->change);
	changes->target->progress->culprit = changes->change.record;
}

static inline void
fill(Change *change, const Fields *fields, Reader *reader, int column, const Value *value)
{
	change->values[column] = convert_value(fields->columns[column].converter, &reader->source,
										   value, &change->nulls[column]);
	change->present[column] = true;
}

/* Converts a record's topic, partition, offset or timestamp to a column of another type. */
static Datum
convert_record_field(const ChangeReader *changes, const RecordColumn *column, bool *isnull)
{
	const Record *record = changes->change.record;
	Source source = {.options = changes->options, .field = RECORD_VALUE};
	Value value = {.kind = VALUE_INTEGER, .span = 1};

	if (column->field == RECORD_TOPIC)
	{
		value.kind = VALUE_STRING;
		value.logical = LOGICAL_TEXT;
		value.bytes = VARDATA(record->topic);
		value.size = VARSIZE(record->topic) - VARHDRSZ;
	}
	else if (column->field != RECORD_TIMESTAMP)
		value.integer = column->field == RECORD_OFFSET ? record->offset : record->partition;
	else if (record->has_timestamp)
	{
		/* Kafka's own unit, which is what a bigint column gets. */
		value.logical = LOGICAL_TIMESTAMP;
		value.scale = 3;
		value.integer = record_time_to_kafka(record->timestamp);
	}
	else
		value.kind = VALUE_NULL;
	return convert_value(column->converter, &source, &value, isnull);
}

static void
fill_from_record(ChangeReader *changes, Change *change, bool only_key)
{
	const Record *record = changes->change.record;

	changes->active = NULL;
	for (int i = 0; i < changes->record_column_count; i++)
	{
		const RecordColumn *column = &changes->record_columns[i];
		Datum *value = &change->values[column->column];
		bool *isnull = &change->nulls[column->column];

		if (only_key && !changes->target->is_key[column->column])
			continue;
		if (column->decoder)
			*value = decoder_run(column->decoder, record, isnull);
		else if (column->converter)
			*value = convert_record_field(changes, column, isnull);
		else
			*value = record_field(changes->record_types, record, column->field, isnull);
		change->present[column->column] = true;
	}
}

/* The first column of the primary key that has no value, or -1. */
static int
missing_key(const ChangeReader *changes, const Change *change)
{
	for (int i = 0; i < changes->target->key_count; i++)
	{
		if (change->nulls[changes->target->keys[i].column])
			return changes->target->keys[i].column;
	}
	return -1;
}

/* Fills the key columns that `change` lacks from the fields of an object. */
static void
fill_key_columns(ChangeReader *changes, Change *change, Fields *fields, Reader *reader,
				 const Value *object)
{
	changes->active = reader;
	fields_match(fields, &reader->source, object);
	for (int i = 0; i < changes->target->key_count; i++)
	{
		int column = changes->target->keys[i].column;
		const Value *value = fields->matched[column];

		if (!change->present[column] && value && value->kind != VALUE_NULL)
			fill(change, fields, reader, column, value);
	}
}

static void
create_key_readers(ChangeReader *changes)
{
	MemoryContext caller = MemoryContextSwitchTo(changes->context);
	const FormatOptions *options = changes->options;
	Fields *fields = fields_create(options, changes->target->desc, FIELDS_TABLE_KEY,
								   options_for_column(options, NULL));
	int count = 0;

	changes->whole_key_column = -1;
	for (int i = 0; i < changes->target->desc->natts; i++)
	{
		if (!changes->target->is_key[i])
			fields->columns[i].converter = NULL;
		else if (fields->columns[i].converter)
			changes->whole_key_column = count++ == 0 ? i : -1;
	}
	changes->key_fields = fields;
	changes->key_reader = reader_create(options, RECORD_KEY, options->key_format, fields);
	changes->header_reader = reader_create(options, RECORD_KEY, FORMAT_JSON, fields);
	MemoryContextSwitchTo(caller);
}

/* Fills what the primary key lacks from a record's key: its fields, or all of it for one column. */
static void
fill_from_key(ChangeReader *changes, Change *change, Reader *reader, const Record *record)
{
	int column = missing_key(changes, change);
	const Value *key;

	changes->active = reader;
	if (!reader_open(reader, record) || !(key = reader_next(reader)))
		return;
	if (key->kind == VALUE_OBJECT && key->logical == LOGICAL_NONE)
	{
		fill_key_columns(changes, change, changes->key_fields, reader, key);
		return;
	}

	/* Taken as text, a structured key would match no row, and the delete would pass unnoticed. */
	if (!changes->options->key_format_stated && key->kind == VALUE_CELL && key->size > 0 &&
		strchr("{\"", key->bytes[0]))
		ereport(
			ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("\"%s\" looks like JSON or Avro, not plain text",
				   convert_printable(key->bytes, key->size)),
			errhint("Set key_format to 'json' or 'avro'; or to 'text' if it is meant as it is."));
	if (!change->present[column] && column == changes->whole_key_column)
		fill(change, changes->key_fields, reader, column, key);
}

/* Completes the primary key from the record's key, or raises an error. */
static void
require_key(ChangeReader *changes, Change *change)
{
	int column;

	if (missing_key(changes, change) < 0)
		return;
	if (!changes->key_reader)
		create_key_readers(changes);
	fill_from_key(changes, change, changes->key_reader, changes->change.record);

	changes->active = NULL;
	if ((column = missing_key(changes, change)) >= 0)
		ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
				errmsg("the record has no value for column \"%s\" of the primary key",
					   column_name(changes, column)),
				errhint("Send it in the value or in the key. A key of several fields needs a "
						"key_format other than 'text'."));
}

/* Starts `change` afresh with a row's key columns.  `row` is NULL if there is no row to read. */
static void
read_key_of(ChangeReader *changes, Change *change, const Value *row)
{
	clear(changes, change);
	if (row && row->size > 0)
		fill_key_columns(changes, change, changes->fields, changes->value_reader, row);
	fill_from_record(changes, change, true);
}

/* Returns the kind of the change.  `row` is NULL if no column comes from the value's fields. */
static ChangeKind
read_row(ChangeReader *changes, const Value *row)
{
	Change *change = &changes->change;
	Reader *reader = changes->value_reader;
	Fields *fields = changes->fields;
	bool may_be_unsent = changes->options->envelope != ENVELOPE_NONE && changes->target->upsert;
	ChangeKind kind = CHANGE_WRITE;

	clear(changes, change);
	changes->active = reader;
	if (changes->text_column >= 0)
		fill(change, fields, reader, changes->text_column, row);
	else if (row)
	{
		fields_match(fields, &reader->source, row);
		for (int i = 0; i < fields->desc->natts; i++)
		{
			if (!fields->matched[i])
				continue;
			if (may_be_unsent && envelope_is_unavailable(changes->options, fields->matched[i]))
			{
				kind = CHANGE_UPDATE;
				change->unsent = column_name(changes, i);
			}
			else
				fill(change, fields, reader, i, fields->matched[i]);
		}
	}
	fill_from_record(changes, change, false);
	require_key(changes, change);
	return kind;
}

/*
 * Events about different rows arrive in the source's order only from a topic with one partition.
 * No record can prove that, so the user states it.  A record from another partition disproves it.
 */
static void
check_single_partition(const ChangeReader *changes)
{
	if (changes->options->single_partition && changes->change.record->partition != 0)
		ereport(ERROR, errcode(ERRCODE_KS_RETRY_FOREVER),
				errmsg("the record is from partition %d, but \"single_partition\" is set",
					   changes->change.record->partition),
				errhint("Remove that option from format_options."));
}

static void
read_truncate(ChangeReader *changes)
{
	/* Setting it aside would leave the table with rows that the source no longer has. */
	if (!changes->options->single_partition)
		ereport(
			ERROR,
			errcode(changes->target->stream->on_error == ON_ERROR_STOP ? ERRCODE_KS_BAD_RECORD
																	   : ERRCODE_KS_RETRY_FOREVER),
			errmsg("a truncate event cannot be applied in order with the other records"),
			errdetail(
				"Records with other keys or in other partitions may be ahead of it or behind."),
			errhint("For a topic with one partition, use ordering => 'partition' with "
					"\"single_partition\": true in format_options, and seek back to this record. "
					"Otherwise empty the table and load it again from after the event."));
	emit(changes, CHANGE_TRUNCATE);
}

/*
 * Debezium sends a change of key as a delete and a create, and the create lacks the large values
 * that did not change.  So the row is moved to the key that the delete's header announces.
 */
static void
follow_new_key(ChangeReader *changes)
{
	Record announced = {0};
	RecordHeader header;

	if (!changes->options->single_partition ||
		!reader_find_header(changes->change.record, "__debezium.newkey", &header) || !header.value)
		return;
	if (!changes->key_reader)
		create_key_readers(changes);
	announced.key = cstring_to_text_with_len(header.value, header.value_size);
	clear(changes, &changes->change);
	fill_from_key(changes, &changes->change, changes->header_reader, &announced);
	if (missing_key(changes, &changes->change) < 0)
		emit(changes, CHANGE_MOVE);
}

/* Deletes the row whose key is in changes->old. */
static void
emit_delete_of_old(ChangeReader *changes)
{
	Change kept = changes->change;

	changes->change.values = changes->old.values;
	changes->change.nulls = changes->old.nulls;
	changes->change.present = changes->old.present;
	emit(changes, CHANGE_DELETE);
	changes->change = kept;
}

static void
read_event(ChangeReader *changes, const Value *value)
{
	Event event = envelope_event(value);
	ChangeKind kind;

	check_single_partition(changes);
	if (event.kind == EVENT_TRUNCATE)
	{
		read_truncate(changes);
		return;
	}
	if (event.kind == EVENT_DELETE)
	{
		read_key_of(changes, &changes->old, event.before);
		require_key(changes, &changes->old);
		follow_new_key(changes);
		emit_delete_of_old(changes);
		return;
	}

	kind = read_row(changes, event.after);
	if (event.before)
	{
		read_key_of(changes, &changes->old, event.before);
		if (missing_key(changes, &changes->old) < 0 &&
			!table_target_same_key(changes->target, changes->old.values, changes->change.values))
			emit(changes, CHANGE_MOVE);
	}
	emit(changes, kind);
}

static void
read_tombstone(ChangeReader *changes)
{
	const FormatOptions *options = changes->options;

	/* For a source table with no primary key, the delete event before it has done the work. */
	if (options->ignore_tombstones ||
		(options->envelope == ENVELOPE_DEBEZIUM && !changes->change.record->key))
		return;
	if (changes->target->upsert)
	{
		read_key_of(changes, &changes->change, NULL);
		require_key(changes, &changes->change);
		emit(changes, CHANGE_DELETE);
	}
	else if (changes->keeps_value || !changes->value_reader)
	{
		clear(changes, &changes->change);
		fill_from_record(changes, &changes->change, false);
		emit(changes, CHANGE_WRITE);
	}
	else
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("the record is a tombstone, and has no value to insert"),
				errhint("Use mode 'upsert' to delete the row, or set \"tombstones\": \"ignore\" in "
						"format_options."));
}

static void
read_record(ChangeReader *changes, const Record *record)
{
	Reader *reader = changes->value_reader;
	const Value *value;

	changes->active = reader;
	if (reader ? !reader_open(reader, record) : !record->value)
	{
		read_tombstone(changes);
		return;
	}
	if (!reader)
	{
		emit(changes, read_row(changes, NULL));
		return;
	}

	MemoryContextSwitchTo(changes->row_context);
	while ((value = reader_next(reader)))
	{
		if (changes->options->envelope == ENVELOPE_DEBEZIUM)
			read_event(changes, value);
		else
			emit(changes, read_row(changes, value));
		MemoryContextReset(changes->row_context);
	}
}

void
table_change_read(ChangeReader *changes, const Record *const *records, int count)
{
	MemoryContext caller = CurrentMemoryContext;

	PG_TRY();
	{
		for (int i = 0; i < count; i++)
		{
			CHECK_FOR_INTERRUPTS();
			changes->target->progress->culprit = changes->change.record = records[i];
			MemoryContextSwitchTo(changes->record_context);
			read_record(changes, records[i]);
			MemoryContextReset(changes->record_context);
		}
	}
	PG_CATCH();
	{
		if (changes->active)
			convert_rethrow(&changes->active->source, caller);
		PG_RE_THROW();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
}
