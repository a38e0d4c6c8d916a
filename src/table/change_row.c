/*
 * change_row.c
 *		Fills the columns of a Change from a row's fields and from the record.
 *
 * A column is filled in one of three ways, which is settled when the reader is made:
 *
 *	- from a field of the row, by its name or by a path (format/convert/fields.c);
 *	- from the key, a header or the change event, by a path that says so (format/outer.c);
 *	- from the record itself, if it has a name such as kafka_offset.
 *
 * A column for which the record has nothing is left absent.  An insert then gives it its default,
 * and an update leaves it alone.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "catalog/pg_type.h"

#include "format/placeholder.h"
#include "table/change_row.h"
#include "table/needs.h"
#include "table/unmapped.h"

static void
add_record_column(RowReader *rows, const FormatSettings *settings, int index, RecordField field)
{
	Form_pg_attribute attribute = TupleDescAttr(rows->target->desc, index);
	RecordColumn *column = &rows->record_columns[rows->record_column_count++];

	if (!rows->record_types)
		rows->record_types = record_types();
	column->column = index;
	column->field = field;
	rows->keeps_value |= field == RECORD_VALUE;

	if (field == RECORD_KEY || field == RECORD_VALUE)
	{
		column->decoder =
			decoder_create_with_typmod(settings, field, attribute->atttypid, attribute->atttypmod);
		if (rows->fields->columns[index].finds_row)
			decoder_refuse_nul(column->decoder);
	}
	else if (attribute->atttypid == record_field_type(rows->record_types, field) &&
			 attribute->atttypmod < 0)
		return;
	else if (field != RECORD_HEADERS)
		column->converter = convert_create(rows->options, attribute->atttypid, attribute->atttypmod,
										   options_for_column(rows->options, NULL));
	else
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"kafka_headers\" cannot have type %s",
					   format_type_be(attribute->atttypid)),
				errhint("Give it the type kafkastream.kafka_header[]."));
}

/*
 * Under a format without fields, returns the column that takes the value, or -1 if none does.
 * `filled` is the number of columns that a field could fill, and `last` is the last of them.
 */
static int
choose_value_column(const RowReader *rows, int filled, int last)
{
	const Value *name = rows->options->columns ? rows->options->columns + 1 : NULL;
	int column = filled == 1 ? last : -1;

	if (!name && (rows->keeps_value || filled == 0))
		return -1;
	if (name)
		column =
			name->kind == VALUE_STRING ? fields_find(rows->fields, name->bytes, name->size) : -1;
	if (column < 0 || !rows->fields->columns[column].converter)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("under format '%s', no column of \"%s\" is chosen to take the value",
					   options_format_name(rows->options->format),
					   RelationGetRelationName(rows->target->relation)),
				errhint("Call one kafka_value, or name one in \"columns\" in format_options."));
	return column;
}

static void
mark_key_columns(RowReader *rows)
{
	const Target *target = rows->target;
	Bitmapset *primary =
		RelationGetIndexAttrBitmap(target->relation, INDEX_ATTR_BITMAP_PRIMARY_KEY);

	for (int i = 0; i < target->desc->natts; i++)
	{
		Column *column = &rows->fields->columns[i];

		rows->in_delete[i] = target->is_key[i] || i == target->version;
		column->finds_row = target->upsert && target->is_key[i];
		column->is_key =
			target->is_key[i] || bms_is_member(i + 1 - FirstLowInvalidHeapAttributeNumber, primary);

		/* Only a column of text would accept an object, or a stripped NUL, as another key. */
		if (column->is_key && column->converter &&
			(column->finds_row || column->converter->category == TYPCATEGORY_STRING))
			rows->key_columns = lappend_int(rows->key_columns, i);
	}
}

/*
 * Debezium writes a placeholder for a large value that an update left alone.  An upsert that
 * expects placeholders keeps the old value.  Any other upsert, and a history table, would store the
 * placeholder as if it were data, so there it is an error.  A plain insert stores what it is sent.
 */
static void
choose_unsent_columns(RowReader *rows)
{
	const FormatOptions *options = rows->options;
	bool is_expected = options_is_from_connect(options) || options->unavailable_value_stated;

	rows->keeps_unsent = is_expected && rows->target->upsert;
	rows->placeholder_size = strlen(options->unavailable_value);
	if (!rows->target->upsert && !options_has_change_events(options) &&
		!options->unavailable_value_stated)
		return;
	for (int i = 0; i < rows->target->desc->natts; i++)
	{
		const Converter *converter = rows->fields->columns[i].converter;

		/* A type of fixed length, or a number, refuses the placeholder by itself. */
		if (converter &&
			(is_expected || (converter->length < 0 && converter->category != TYPCATEGORY_NUMERIC)))
			rows->unsent_columns = lappend_int(rows->unsent_columns, i);
	}
}

RowReader *
table_row_create(const Target *target, const FormatSettings *settings, const FormatOptions *options)
{
	RowReader *rows = palloc0(sizeof(RowReader));
	bool is_scalar = options_is_scalar_format(options->format);
	bool evolves = target->options->evolve != EVOLVE_NONE && !is_scalar;
	int filled = 0;
	int last = -1;

	rows->target = target;
	rows->options = options;
	rows->fields =
		fields_create(options, target->desc, FIELDS_TABLE, options_for_column(options, NULL));
	rows->outer = outer_create(options, rows->fields);
	rows->in_delete = palloc(target->desc->natts * sizeof(bool));
	mark_key_columns(rows);
	choose_unsent_columns(rows);

	for (int i = 0; i < target->desc->natts; i++)
	{
		RecordField field =
			record_timed_field_by_name(table_row_column_name(rows, i), options->has_event_time);

		if (rows->fields->columns[i].converter)
		{
			filled++;
			last = i;
		}
		else if (field != RECORD_FIELDS && !TupleDescAttr(target->desc, i)->attgenerated)
			add_record_column(rows, settings, i, field);
	}

	/* A table that keeps the whole value loses nothing if no field matches. */
	rows->fields->may_match_nothing = rows->keeps_value;
	rows->value_column = is_scalar ? choose_value_column(rows, filled, last) : -1;
	if (is_scalar ? rows->value_column >= 0
				  : filled > 0 || options_has_change_events(options) || options->rows || evolves)
		rows->reader = reader_create(options, RECORD_VALUE, options->format, rows->fields);
	if (evolves)
		rows->needs = table_needs_create(RelationGetRelationName(target->relation), target->options,
										 rows->fields, rows->reader);
	return rows;
}

void
table_row_clear(const RowReader *rows, Change *change)
{
	memset(change->nulls, true, rows->target->desc->natts);
	memset(change->present, false, rows->target->desc->natts);
	change->unsent = NULL;
}

/* An event time or a cutoff, for a column that is not a plain timestamptz. */
static Value
time_value(TimestampTz time, const Converter *converter)
{
	Value value = {.kind = VALUE_INTEGER, .logical = LOGICAL_TIMESTAMP, .span = 1};
	bool is_number = converter->category == TYPCATEGORY_NUMERIC;

	if (TIMESTAMP_NOT_FINITE(time))
	{
		const char *word = TIMESTAMP_IS_NOBEGIN(time) ? "-infinity" : "infinity";

		return (Value){.kind = is_number ? VALUE_NULL : VALUE_STRING,
					   .span = 1,
					   .bytes = word,
					   .size = strlen(word)};
	}

	/* A number gets milliseconds, as it does from kafka_timestamp.  So does a time too late for
	 * more. */
	value.scale = is_number || time > PG_INT64_MAX - RECORD_EPOCH_SHIFT ? 3 : 6;
	value.integer = value.scale == 3 ? record_time_to_kafka(time) : time + RECORD_EPOCH_SHIFT;
	return value;
}

/* Converts a record's topic, partition, offset or one of its times to a column of another type. */
static Datum
convert_record_field(const RowReader *rows, const Record *record, const RecordColumn *column,
					 bool *isnull)
{
	Source source = {.options = rows->options, .field = RECORD_VALUE};
	Value value = {.kind = VALUE_INTEGER, .span = 1};

	if (column->field == RECORD_TOPIC)
	{
		value.kind = VALUE_STRING;
		value.logical = LOGICAL_TEXT;
		value.bytes = VARDATA(record->topic);
		value.size = VARSIZE(record->topic) - VARHDRSZ;
	}
	else if (column->field == RECORD_EVENT_TIME)
		value = time_value(record->event_time, column->converter);
	else if (column->field == RECORD_LATE_BEFORE)
		value = time_value(record->late_before, column->converter);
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
fill_from_record(RowReader *rows, Change *change, bool only_key)
{
	const Record *record = change->record;

	for (int i = 0; i < rows->record_column_count; i++)
	{
		const RecordColumn *column = &rows->record_columns[i];
		Datum *value = &change->values[column->column];
		bool *isnull = &change->nulls[column->column];

		if (only_key && !rows->in_delete[column->column])
			continue;
		if (column->decoder)
			*value = decoder_run(column->decoder, record, isnull);
		else if (column->converter)
			*value = convert_record_field(rows, record, column, isnull);
		else
			*value = record_field(rows->record_types, record, column->field, isnull);
		change->present[column->column] = true;
	}
}

static void
fill_from_outside(RowReader *rows, Change *change, const Event *event, bool only_key)
{
	if (rows->outer)
		outer_fill(rows->outer, change->record, &rows->reader->source, event->whole,
				   (OuterRow){change->values, change->nulls, change->present,
							  only_key ? rows->in_delete : NULL});
	fill_from_record(rows, change, only_key);
}

static void
check_key_fields(const RowReader *rows)
{
	ListCell *cell;

	foreach (cell, rows->key_columns)
	{
		const Value *value = rows->fields->matched[lfirst_int(cell)];

		if (value && (value_is_container(value) || rows->reader->source.text_needs_care))
			fields_check_key(&rows->fields->columns[lfirst_int(cell)], &rows->reader->source,
							 value);
	}
}

static _Noreturn void
refuse_placeholder(const RowReader *rows, const Value *value)
{
	convert_point_at(&rows->reader->source, value);
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("the value is Debezium's placeholder for one that an update left unchanged"),
			rows->target->upsert
				? errhint("To keep the old value, set envelope => 'flattened', or set "
						  "\"unavailable_value\" in format_options.")
				: errhint("Set REPLICA IDENTITY FULL on the source table."));
}

/* Forgets the matched fields that are placeholders. */
static void
drop_unsent(const RowReader *rows, Change *change)
{
	const Value **matched = rows->fields->matched;
	ListCell *cell;

	foreach (cell, rows->unsent_columns)
	{
		int column = lfirst_int(cell);
		const Value *value = matched[column];

		if (!value || (value->size < rows->placeholder_size && !value_is_container(value)) ||
			!placeholder_matches(rows->options, value))
			continue;
		if (!rows->keeps_unsent)
			refuse_placeholder(rows, value);
		matched[column] = NULL;
		change->unsent = table_row_column_name(rows, column);
	}
}

/* For the columns that a row with such omissions has no field for. */
static void
apply_omission(const RowReader *rows, Change *change, Omission omission)
{
	for (int i = 0; i < rows->target->desc->natts; i++)
	{
		const Column *column = &rows->fields->columns[i];
		Form_pg_attribute attribute = TupleDescAttr(rows->target->desc, i);

		if (change->present[i] || !column->converter || column->origin != ORIGIN_ROW ||
			column->finds_row)
			continue;
		if (omission == OMISSION_UNCHANGED)
			change->unsent = table_row_column_name(rows, i);

		/* A column with a default may be the table's own, such as the time of loading. */
		else if (!attribute->atthasdef && !attribute->attidentity && !attribute->attnotnull &&
				 column->converter->declared_type == column->converter->type)
			change->present[i] = true;
	}
}

void
table_row_read(RowReader *rows, Change *change, const Event *event, const Value *row)
{
	Fields *fields = rows->fields;
	Omission omission = row && row == event->after ? event->after_omits : OMISSION_UNKNOWN;

	table_row_clear(rows, change);
	if (row && rows->value_column >= 0)
	{
		if (fields->columns[rows->value_column].is_key)
			fields_check_key(&fields->columns[rows->value_column], &rows->reader->source, row);
		table_row_fill(change, fields, &rows->reader->source, rows->value_column, row);
	}
	else if (row)
	{
		Source *source = &rows->reader->source;
		bool has_match = fields_match_partial(fields, source, row);

		if (rows->needs)
			table_needs_check(rows->needs, row);
		if (!has_match && omission != OMISSION_UNCHANGED)
			fields_require_match(fields, row);
		if (fields->may_have_unused && !rows->keeps_value)
			table_unmapped_count(rows, change->record, row);
		check_key_fields(rows);
		drop_unsent(rows, change);
		for (int i = 0; i < fields->desc->natts; i++)
		{
			if (fields->matched[i])
				table_row_fill(change, fields, source, i, fields->matched[i]);
		}
	}
	fill_from_outside(rows, change, event, false);
	if (omission != OMISSION_UNKNOWN)
		apply_omission(rows, change, omission);
}

void
table_row_read_key(RowReader *rows, Change *change, const Event *event, const Value *row)
{
	Fields *fields = rows->fields;

	table_row_clear(rows, change);
	if (row)
	{
		fields_match_partial(fields, &rows->reader->source, row);
		check_key_fields(rows);
		for (int i = 0; i < rows->target->key_count; i++)
		{
			int column = rows->target->keys[i].column;
			const Value *value = fields->matched[column];

			if (value && value->kind != VALUE_NULL)
				table_row_fill(change, fields, &rows->reader->source, column, value);
		}
	}
	fill_from_outside(rows, change, event, true);
}
