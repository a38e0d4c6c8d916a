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
#define STATEMENT_MAX_ARGUMENTS 20

/*
 * A query and its argument types, which the first InvalidOid ends.  Declare it static, so that its
 * plan is kept, or else set `once`.
 */
typedef struct Statement
{
	const char *sql;
	Oid types[STATEMENT_MAX_ARGUMENTS];
	bool once; /* keep no plan */
	SPIPlanPtr plan;
	struct Statement *next_kept;
} Statement;

/* Between transactions: frees every kept plan.  Each is made again when it is next needed. */
extern void internal_free_plans(void);

/* A query's result.  For a statement that returns no rows, `count` is of the rows changed. */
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
 * Runs the query as the extension's owner, with search_path pinned to pg_catalog, and with a fresh
 * snapshot at any isolation level.  The rows are in the current memory context, and need no
 * snapshot to be read.
 */
#define internal_run(query, ...) internal_run_array(query, (const NullableDatum[]) {__VA_ARGS__})
extern Rows internal_run_array(Statement *query, const NullableDatum *arguments);

/*
 * Fetches at most one row through an index, where a query would cost too much.  The scan keys give
 * the table's attribute numbers, not the index's.
 */
extern Rows internal_look_up(const char *table, const char *index, ScanKey keys, int count);

/* These make arguments for a query.  internal_text(NULL) is a null. */
extern NullableDatum internal_text(const char *string);
extern NullableDatum internal_bigints(const int64 *values, int count);
extern NullableDatum internal_numbers(List *integers); /* as bigint[] */
extern NullableDatum internal_offsets(const OffsetSet *set);

/* These read a result.  Rows and columns count from 0.  A null gives 0 or NULL. */
extern Datum internal_value(const Rows *rows, uint64 row, int column);
extern bool internal_is_null(const Rows *rows, uint64 row, int column);
extern char *internal_string(const Rows *rows, uint64 row, int column);

extern List *internal_integers(const Rows *rows); /* of the first column */

/* Adds the ranges of a value that internal_offsets() made to `set`. */
extern void internal_read_offsets(Datum stored, OffsetSet *set);

/* A Failure is stored in six columns: message, SQLSTATE, topic, partition, offset, attempts. */
#define FAILURE_COLUMN_TYPES TEXTOID, TEXTOID, TEXTOID, INT4OID, INT8OID, INT4OID
#define FAILURE_COLUMNS 6
extern void internal_write_failure(const Failure *failure, NullableDatum *columns);
extern void internal_read_failure(const Rows *rows, uint64 row, int first_column, Failure *failure);

/* The OID of an internal table, or InvalidOid if the extension is not in this database. */
extern Oid internal_table(const char *name);

/* The OID of INTERNAL_SCHEMA.  Raises an error if the extension is at another version. */
extern Oid internal_schema(void);

#endif
