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

/* Where a column's path starts.  outer.c fills the columns of every origin but the row. */
typedef enum Origin
{
	ORIGIN_ROW,
	ORIGIN_KEY,
	ORIGIN_HEADERS,
	ORIGIN_EVENT,
	ORIGINS
} Origin;

typedef struct Column
{
	const char *name; /* UTF-8; NULL for a dropped column */
	Span folded;
	const Value *path; /* as written in "paths", or NULL */
	Origin origin;
	Steps steps;		  /* of the path, from its origin */
	Converter *converter; /* NULL if no field fills it */
	int next_alike;		  /* the next column with the same folded name, or -1 */

	/* A table sets these two, for fields_check_key(). */
	bool is_key;
	bool finds_row; /* an upsert looks for rows by this column */
} Column;

typedef struct Fields
{
	FieldsUse use;
	TupleDesc desc;
	Column *columns;	   /* one for each attribute */
	const Value **matched; /* each column's field in the last object, or NULL */
	List *used_otherwise;  /* its strings that paths led into, or that stood for NULL */
	bool may_have_unused;  /* some of its fields filled no column by their name */
	bool may_match_nothing;
	bool reads_row;			/* some column is filled from the row, and not by outer.c */
	bool takes_whole_value; /* some column has the path [] */
	bool flatten;

	/* The paths in the row, or NULL.  The second tree is for the columns with "parse_json". */
	Paths *path_trees[2];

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

/*
 * The two halves of fields_match().  The first alone suits an object that holds only some of a row.
 * It returns true if the second has nothing to check.
 */
extern bool fields_match_partial(Fields *fields, Source *source, const Value *object);
extern void fields_require_match(const Fields *fields, const Value *object);

/* The matched fields as a composite Datum, with NULL for those that are missing. */
extern Datum fields_to_composite(Fields *fields, Source *source);

/* Raises an error for a value that a key column would take, but that identifies no row reliably. */
extern void fields_check_key(const Column *column, Source *source, const Value *value);

/* Whether a field of this name would be read: by a column, through a path, or by "flatten". */
extern bool fields_reads(const Fields *fields, Span name);

/* Whether a path or "flatten" would read from a field of this name. */
extern bool fields_reads_inside(const Fields *fields, Span name);

extern bool fields_has_path_through(const Fields *fields, Span name);

/* Whether some column takes from an array as a whole, so that its elements are not rows. */
extern bool fields_takes_array(const Fields *fields);

/* The column that a field of this name would match, or -1. */
extern int fields_find(const Fields *fields, const char *name, size_t size);

/* Whether two names are equal once case, underscores, hyphens and spaces are ignored. */
extern bool fields_alike(const Value *a, const Value *b);

#endif
