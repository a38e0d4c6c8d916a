/*
 * defaults.h
 *		The defaults of a table's columns, for rows that are written without a statement.
 */
#ifndef KAFKASTREAM_TABLE_DEFAULTS_H
#define KAFKASTREAM_TABLE_DEFAULTS_H

#include "nodes/execnodes.h"

typedef struct Default
{
	ExprState *state;	  /* NULL until it is prepared */
	bool may_read_tables; /* it calls a user's function */
} Default;

/* Whether the column itself says what it gets if it is left out.  Its type may have a default too.
 */
static inline bool
table_defaults_has(Form_pg_attribute attribute)
{
	return attribute->atthasdef || attribute->attidentity || attribute->attgenerated;
}

/* Prepares, in the executor's memory, what INSERT gives the column (from 0) if it is left out. */
extern Default table_defaults_prepare(Relation table, int column, EState *estate);

/* Whether the default of any column calls a user's function. */
extern bool table_defaults_may_read_tables(Relation table);

/* Whether any column's default depends on the order of the rows, as nextval() does. */
extern bool table_defaults_are_volatile(Relation table);

#endif
