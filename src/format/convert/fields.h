/*
 * fields.h
 *		Which of an object's fields fills which column of a table or a composite.
 */
#ifndef KAFKASTREAM_FORMAT_CONVERT_FIELDS_H
#define KAFKASTREAM_FORMAT_CONVERT_FIELDS_H

#include "format/convert/convert.h"
#include "format/convert/paths.h"

typedef enum FieldsUse
{
	FIELDS_NESTED,	 /* a composite inside a value, or a key */
	FIELDS_ROW,		 /* a whole value, so `paths` apply */
	FIELDS_TABLE,	 /* a row, but for columns that are generated or come from the record */
	FIELDS_TABLE_KEY /* a record's key, for a table: no paths, and any field may go unused */
} FieldsUse;

typedef struct Column
{
	const char *name; /* UTF-8; NULL for a dropped column */
	Span folded;
	const Value *path;
	Converter *converter; /* NULL if no field fills it */
	int next_alike;		  /* the next column with the same folded name, or -1 */
} Column;

typedef struct Fields
{
	FieldsUse use;
	TupleDesc desc;
	Column *columns;	   /* one for each attribute */
	const Value **matched; /* each column's field in the last object, or NULL */
	bool may_match_nothing;
	const Value *paths;
	Paths *path_tree;

	int *buckets;
	uint32 bucket_mask;
	struct SeenName *seen;
	int seen_count;
} Fields;

/* `inherited` are the options of the column that holds a nested composite. */
extern Fields *fields_create(const FormatOptions *options, TupleDesc desc, FieldsUse use,
							 ColumnOptions inherited);

/* Sets `matched`.  Raises an error for fields that compete, and if none matches. */
extern void fields_match(Fields *fields, Source *source, const Value *object);

/* The matched fields as a composite Datum, with NULL for those that are missing. */
extern Datum fields_to_composite(Fields *fields, Source *source);

/* The column that a field of this name would match, or -1. */
extern int fields_find(const Fields *fields, const char *name, size_t size);

/* Whether two names are equal once case, underscores, hyphens and spaces are ignored. */
extern bool fields_alike(const Value *a, const Value *b);

#endif
