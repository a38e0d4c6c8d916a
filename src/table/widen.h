/*
 * widen.h
 *		Whether a column is too narrow for a value or for a schema, and which type would do.
 */
#ifndef KAFKASTREAM_TABLE_WIDEN_H
#define KAFKASTREAM_TABLE_WIDEN_H

#include "format/convert/fields.h"

/* What a column cannot hold. */
typedef struct ColumnLimit
{
	int column;	   /* from 0 */
	bool is_array; /* the other fields then describe its elements */
	Oid type;
	int32 typmod;
	int64 highest;		  /* of an integer column, and otherwise 0 */
	Converter *unlimited; /* to numeric, or to the column's type without its typmod */
} ColumnLimit;

/* Returns NULL if no value can be too wide for the column. */
extern ColumnLimit *table_widen_limit(const FormatOptions *options, const Fields *fields,
									  int column);

/* A quick test, for the commonest values. */
static inline bool
table_widen_surely_fits(const ColumnLimit *limit, const Value *value)
{
	int64_t integer;

	return value->kind == VALUE_NULL || (limit->highest > 0 && value_to_integer(value, &integer) &&
										 integer <= limit->highest && integer >= -limit->highest);
}

/* These two return a type to be used without a typmod, or InvalidOid if the column needs none. */
extern Oid table_widen_for(const ColumnLimit *limit, Source *source, const Value *value);
extern Oid table_widen_to(Oid type, Oid declared);

#endif
