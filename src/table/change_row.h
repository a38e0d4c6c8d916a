/*
 * change_row.h
 *		Fills the columns of a Change from a row's fields and from the record.
 */
#ifndef KAFKASTREAM_TABLE_CHANGE_ROW_H
#define KAFKASTREAM_TABLE_CHANGE_ROW_H

#include "format/event.h"
#include "format/outer.h"
#include "format/reader.h"
#include "table/target.h"

/* A column such as kafka_offset. */
typedef struct RecordColumn
{
	int column;
	RecordField field;
	Decoder *decoder;	  /* for the key or the value */
	Converter *converter; /* for another field, unless the column has its very type */
} RecordColumn;

typedef struct RowReader
{
	const Target *target;
	const FormatOptions *options;
	Fields *fields;
	Reader *reader;	  /* NULL if no column comes from the value's contents */
	int value_column; /* under a format without fields, the column that takes the value, or -1 */
	OuterPaths *outer;
	struct Needs *needs; /* NULL unless the table evolves */
	List *key_columns;	 /* those that fields_check_key() applies to */
	bool *in_delete;	 /* for each column, whether it is of the key or is the version */

	/* The columns in which to look for Debezium's placeholder, and whether the old value stays. */
	List *unsent_columns;
	uint32 placeholder_size;
	bool keeps_unsent;

	RecordTypes *record_types;
	RecordColumn record_columns[RECORD_TIMED_FIELDS];
	int record_column_count;
	bool keeps_value; /* the table has a kafka_value column */
} RowReader;

/* Raises an error for a table that the format cannot fill.  target->relation must be open. */
extern RowReader *table_row_create(const Target *target, const FormatSettings *settings,
								   const FormatOptions *options);

/* Marks every column as absent. */
extern void table_row_clear(const RowReader *rows, Change *change);

/*
 * Starts the change afresh with all columns.  `row` is one of the event's rows, or NULL if there is
 * none.  Sets change->unsent if the row lacks a value that the table must already have.
 */
extern void table_row_read(RowReader *rows, Change *change, const Event *event, const Value *row);

/*
 * The same for only the columns of the key, and for a version that comes from outside the row.  The
 * version in an old row is of no use, since Debezium may have padded that row with zeros.
 */
extern void table_row_read_key(RowReader *rows, Change *change, const Event *event,
							   const Value *row);

static inline const char *
table_row_column_name(const RowReader *rows, int column)
{
	return NameStr(TupleDescAttr(rows->target->desc, column)->attname);
}

static inline void
table_row_fill(Change *change, const Fields *fields, Source *source, int column, const Value *value)
{
	change->values[column] =
		convert_value(fields->columns[column].converter, source, value, &change->nulls[column]);
	change->present[column] = true;
}

#endif
