/*
 * outer.h
 *		The columns whose paths lead out of the row: to the key, a header or the change event.
 */
#ifndef KAFKASTREAM_FORMAT_OUTER_H
#define KAFKASTREAM_FORMAT_OUTER_H

#include "format/convert/fields.h"

typedef struct OuterPaths OuterPaths;

/* Returns NULL if none of the columns has such a path. */
extern OuterPaths *outer_create(const FormatOptions *options, const Fields *fields);

/* A row that is being filled.  Each array has an element for each column. */
typedef struct OuterRow
{
	Datum *values;
	bool *nulls;
	bool *present;
	const bool *wanted; /* NULL for all columns */
} OuterRow;

/*
 * Fills the wanted columns whose paths lead to a value, and leaves the others alone.  `event` is a
 * value of the source's document, or NULL for a tombstone.
 */
extern void outer_fill(OuterPaths *outer, const Record *record, Source *source, const Value *event,
					   OuterRow row);

#endif
