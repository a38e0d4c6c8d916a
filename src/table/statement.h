/*
 * statement.h
 *		The text of the statement that writes a run of changes, for sql.c.
 */
#ifndef KAFKASTREAM_TABLE_STATEMENT_H
#define KAFKASTREAM_TABLE_STATEMENT_H

#include "table/target.h"

/*
 * The name under which a statement finds the run's rows.  Their columns are c0, c1, ... for the
 * table's attributes; n, the row's number; and given, with a byte for each attribute that is 1 if
 * the record has it.
 */
#define STATEMENT_ROWS "kafkastream_rows"

/* All runs of one shape share a statement. */
typedef struct Shape
{
	ChangeKind kind;
	bool *present;	/* the columns that the statement names */
	bool is_sparse; /* some rows of an upsert lack optional columns */
} Shape;

typedef struct StatementSpec
{
	const Target *target;
	const char *table; /* qualified and quoted */
	const char *only;  /* "ONLY " or "" */
	bool *is_optional; /* the columns that a statement may name even if a record lacks them */
	Shape shape;
} StatementSpec;

/* The table is open.  The statement for CHANGE_UPDATE returns a row for each change that failed. */
extern char *table_statement_text(const StatementSpec *spec);

#endif
