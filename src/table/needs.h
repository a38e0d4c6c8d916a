/*
 * needs.h
 *		Which columns a table must gain or widen to take a row with nothing left out.
 */
#ifndef KAFKASTREAM_TABLE_NEEDS_H
#define KAFKASTREAM_TABLE_NEEDS_H

#include "format/convert/fields.h"
#include "format/outline.h"
#include "format/rows.h"
#include "table/target_options.h"

typedef struct NeededColumn
{
	char *name;
	Span field; /* the name, in UTF-8, as the record spelled it */
	Oid type;
	Oid collation; /* of a widened column, unless it is its type's own */
	bool rewrites; /* widening it makes PostgreSQL rewrite the table */
} NeededColumn;

typedef struct Needs
{
	/* Of NeededColumn. */
	List *added;
	List *widened;

	int column_count; /* that the table has, and that count towards its limit with `added` */

	/* The rest is private. */
	const char *table;
	const TableOptions *options;
	Fields *fields;
	Reader *reader;
	MemoryContext context; /* for those two lists */
	List *limits;		   /* of the ColumnLimit that a value could exceed */
	uint64 schemas[8];	   /* that the table is known to fit, each at its id modulo 8 */
} Needs;

/* For the reader of a table's rows.  That reader stops sharing its documents. */
extern Needs *table_needs_create(const char *table, const TableOptions *options, Fields *fields,
								 Reader *reader);

/* For a row that has just been matched: raises ERRCODE_KS_MUST_EVOLVE if it needs any change. */
extern void table_needs_check(Needs *needs, const Value *row);

/* The other functions gather all that a record needs, with a reader of their own. */
extern Needs *table_needs_create_alone(const char *table, const TableOptions *options,
									   const FormatOptions *format, TupleDesc desc);
extern void table_needs_visit(Needs *needs, const Record *record, RowsCallback callback,
							  void *argument);

/* A RowsCallback whose argument is the Needs. */
extern void table_needs_add_event(void *argument, const Event *event);

/* The added column that a field of this name would fill, or NULL. */
extern NeededColumn *table_needs_find(const Needs *needs, Span field);

/* Adds a column, or raises an error at the limit.  A `name` of NULL is made from `field`. */
extern NeededColumn *table_needs_add(Needs *needs, Span field, const char *name, Oid type);

#endif
