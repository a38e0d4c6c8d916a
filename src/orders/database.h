/*
 * database.h
 *		Rows of the extension's own types, and statements that are planned once.
 */
#ifndef KAFKASTREAM_ORDERS_DATABASE_H
#define KAFKASTREAM_ORDERS_DATABASE_H

#include "executor/spi.h"
#include "utils/array.h"

#define SCHEMA "kafkastream_orders_internal"

#define MOST_COLUMNS 20
#define MOST_PARAMETERS 4

/* A composite type, and room for one row of it. */
typedef struct RowType
{
	TupleDesc desc;
	Datum values[MOST_COLUMNS];
	bool nulls[MOST_COLUMNS];
} RowType;

/* Raises an error unless the type or table of that name has exactly these columns. */
extern void row_open(RowType *type, const char *name, const Oid *columns, int count);

/* Raises the error for a type or table whose definition is not the expected one. */
extern _Noreturn void row_refuse_changes(const char *name);

/* Unpacks a composite value into type->values and type->nulls, which then point into it. */
extern void row_read(RowType *type, Datum row);

/* Builds a composite value from type->values and type->nulls. */
extern Datum row_form(RowType *type);

static inline void
row_set(RowType *type, int column, Datum value, bool is_present)
{
	type->values[column] = value;
	type->nulls[column] = !is_present;
}

static inline void
row_set_pointer(RowType *type, int column, const void *value)
{
	row_set(type, column, PointerGetDatum(value), value != NULL);
}

/* These give NULL for a null. */
extern text *row_text(const RowType *type, int column);
extern struct NumericData *row_numeric(const RowType *type, int column);

/* Declare it static, with only `sql` set.  Its plan is kept for the life of the process. */
typedef struct Statement
{
	const char *sql;
	SPIPlanPtr plan;
	Oid types[MOST_PARAMETERS];
} Statement;

typedef struct Argument
{
	Oid type;
	Datum value;
} Argument;

/* The values that will make up an array argument. */
typedef struct Column
{
	Oid element;
	Datum *values;
	int count;
} Column;

extern Column column_create(Oid element, int capacity);
extern Argument column_array(const Column *column);

static inline void
column_add(Column *column, Datum value)
{
	column->values[column->count++] = value;
}

/* Returns SPI_processed.  The rows last until SPI_finish(). */
extern uint64 statement_run(Statement *statement, const Argument *arguments, int count);

/* Whether the plan of a statement without parameters is PostgreSQL's own write to that table. */
extern bool statement_modifies_only(Statement *statement, Oid table);

/* A value from the last statement's result.  Columns count from 0.  A null raises an error. */
extern Datum statement_value(uint64 row, int column);

#endif
