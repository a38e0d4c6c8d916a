/*
 * columns.h
 *		Gathers the fields of sampled rows, and chooses a column's name and type for each.
 */
#ifndef KAFKASTREAM_API_INFER_COLUMNS_H
#define KAFKASTREAM_API_INFER_COLUMNS_H

#include "utils/hsearch.h"

#include "api/infer/sample.h"
#include "format/event.h"
#include "format/outline.h"

/* A field that rows have had, and the column for it. */
typedef struct Seen
{
	Span field;
	int last_row;		/* the number of the last row that had it */
	Oid type;			/* InvalidOid while there were only nulls */
	bool is_declared;	/* a schema has it */
	bool is_guessed;	/* some string's type was told from its spelling */
	bool is_mixed;		/* its values had types that do not go together */
	bool has_string;	/* a value that a jsonb column might take for JSON text */
	bool has_non_epoch; /* a value that is unlikely to count milliseconds from 1970 */
	bool has_non_list;	/* a value that is not an array of objects */
	bool is_key;
	bool is_in_record_key;

	/* Set by columns_choose(). */
	char *name;
	char *path; /* as JSON, or NULL if the name alone finds the field */
} Seen;

typedef struct Columns
{
	MemoryContext context;
	HTAB *groups;	/* the fields by their folded names */
	List *in_order; /* the same groups, as they first appeared */
	int field_count;
	int rows;
	bool has_more; /* there were too many fields to keep track of */
	bool has_nul;
	bool has_foreign_name; /* one that the database's encoding cannot hold */
} Columns;

extern Columns *columns_create(void);

/* Takes in a row of the reader's document.  Of a `padded` row, only names and schemas are trusted.
 */
extern void columns_add_row(Columns *columns, const Reader *reader, const Event *event,
							const Value *row, bool padded);

/* Takes in a value that is a column by itself, in a Seen that starts as zeros. */
extern void columns_add_whole(Seen *seen, const Reader *reader, const Value *value);

/* Makes a field part of the primary key, whether or not the rows have it. */
extern Seen *columns_add_key(Columns *columns, const Outline *field, bool is_in_record_key);

/* Returns a Seen for each column, and sets *left_out to how many fields got none. */
extern List *columns_choose(Columns *columns, Sample *sample, int *left_out);

/* A column that no field has, under a name that is still free.  Call it after columns_choose(). */
extern Seen *columns_invent(Columns *columns, const char *name, Oid type, const char *path);

#endif
