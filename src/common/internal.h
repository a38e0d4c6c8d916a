/*
 * internal.h
 *		Queries on the extension's own tables, which no user has rights on.
 */
#ifndef KAFKASTREAM_COMMON_INTERNAL_H
#define KAFKASTREAM_COMMON_INTERNAL_H

#include "access/skey.h"
#include "catalog/pg_type.h"
#include "executor/spi.h"

#include "common/compat.h"
#include "common/failure.h"
#include "schedule/offsets.h"

#define INTERNAL_SCHEMA "kafkastream_internal"
#define STATEMENT_MAX_ARGUMENTS 16

/* Declare it static, and its plan is kept.  The first InvalidOid ends the argument types. */
typedef struct Statement
{
	const char *sql;
	Oid types[STATEMENT_MAX_ARGUMENTS];
	bool once; /* keep no plan */
	SPIPlanPtr plan;
} Statement;

/* `count` is of the rows returned or, with none, of those changed. */
typedef struct Rows
{
	uint64 count;
	TupleDesc desc;
	HeapTuple *tuples;
} Rows;

#define ARG_NULL ((NullableDatum) {0, true})
#define ARG(datum) ((NullableDatum) {(datum), false})
#define ARG_INT(value) ARG(Int32GetDatum(value))
#define ARG_BIGINT(value) ARG(Int64GetDatum(value))
#define ARG_BOOL(value) ARG(BoolGetDatum(value))
#define ARG_TEXT(value) internal_text(value)

/*
 * Runs it as the extension's owner, with search_path pinned to pg_catalog, and with a fresh
 * snapshot at any isolation level.  The rows are in the current memory context, and need no
 * snapshot to be read.
 */
#define internal_run(query, ...) internal_run_array(query, (const NullableDatum[]) {__VA_ARGS__})
extern Rows internal_run_array(Statement *query, const NullableDatum *arguments);

/* The table's row with these keys, which name its columns, where a query would cost too much. */
extern Rows internal_look_up(const char *table, const char *index, ScanKey keys, int count);

extern NullableDatum internal_text(const char *string);
extern NullableDatum internal_bigints(const int64 *values, int count);
extern NullableDatum internal_numbers(List *integers); /* as bigint[] */
extern NullableDatum internal_offsets(const OffsetSet *set);

/* Columns count from 0.  A null gives 0 or NULL. */
extern Datum internal_value(const Rows *rows, uint64 row, int column);
extern bool internal_is_null(const Rows *rows, uint64 row, int column);
extern char *internal_string(const Rows *rows, uint64 row, int column);

extern List *internal_integers(const Rows *rows); /* of the first column */
extern void internal_read_offsets(Datum stored, OffsetSet *set);

/* A Failure is stored in six columns: message, SQLSTATE, topic, partition, offset, attempts. */
#define FAILURE_COLUMN_TYPES TEXTOID, TEXTOID, TEXTOID, INT4OID, INT8OID, INT4OID
#define FAILURE_COLUMNS 6
extern void internal_write_failure(const Failure *failure, NullableDatum *columns);
extern void internal_read_failure(const Rows *rows, uint64 row, int first_column, Failure *failure);

/* InvalidOid if the extension is not installed in this database. */
extern Oid internal_table(const char *name);

extern Oid internal_schema(void);

#endif
