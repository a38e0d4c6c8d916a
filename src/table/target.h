/*
 * target.h
 *		What we know of a stream's target table, and the changes that records make to it.
 */
#ifndef KAFKASTREAM_TABLE_TARGET_H
#define KAFKASTREAM_TABLE_TARGET_H

#include "utils/rel.h"

#include "format/options.h"
#include "stream/stage.h"
#include "stream/stream.h"

/* The most rows that wait to be written together. */
#define TABLE_RUN_ROWS 1000

typedef struct KeyColumn
{
	int column; /* from 0 */
	Oid equality;
	Oid collation;
	FmgrInfo equal;
	FmgrInfo *hash; /* NULL if the type has none */
} KeyColumn;

typedef struct Target
{
	const Stream *stream;
	Oid oid;
	Progress *progress; /* this and the next are set only while the table is in use */
	Relation relation;
	TupleDesc desc;
	bool upsert;

	/* The primary key, for an upsert. */
	Oid key_index;
	int key_count;
	KeyColumn keys[INDEX_MAX_KEYS];
	bool *is_key;
} Target;

typedef enum ChangeKind
{
	CHANGE_WRITE,  /* insert, or upsert */
	CHANGE_UPDATE, /* a row that must exist, since some of its values were not sent */
	CHANGE_DELETE,
	CHANGE_MOVE, /* the row at `old_values` goes under the key in `values` */
	CHANGE_TRUNCATE
} ChangeKind;

/* The arrays have an element for each attribute.  One that is not present is null. */
typedef struct Change
{
	ChangeKind kind;
	const Record *record;
	Datum *values;
	bool *nulls;
	bool *present;
	Datum *old_values;
	const char *unsent; /* for CHANGE_UPDATE, the name of such a column */
} Change;

/* The keys of the rows that wait, by hash: a false match only ends a run early. */
typedef struct KeySet
{
	uint32 hashes[2048];
} KeySet;

/* Raises an error, with a hint, unless the relation can take the stream's records.  The caller
 * closes it. */
extern Target *table_target_open(const Stream *stream, const FormatOptions *options);

/* Whether a write sets this column of a row that exists. */
extern bool table_target_updates(const Target *target, const bool *present, int column);

extern bool table_target_same_key(Target *target, const Datum *a, const Datum *b);

/* The slot for the change's key: 0 there means that the set lacks it, and *hash would add it. */
extern uint32 *table_target_find_key(const Target *target, KeySet *set, const Change *change,
									 uint32 *hash);

/* For a CHANGE_UPDATE that finds no row. */
extern _Noreturn void table_target_refuse_unsent(const char *column);

#endif
