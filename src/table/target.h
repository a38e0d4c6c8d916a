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

/* A column of the key by which an upsert finds rows, and how the key's index compares it. */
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
	TupleDesc desc;
	bool upsert;

	/* A Target outlives its transaction, so these two are set only while the table is in use. */
	Progress *progress;
	Relation relation;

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
	CHANGE_TRUNCATE,
	CHANGE_NONE /* a record, such as a heartbeat, that changes nothing */
} ChangeKind;

/*
 * One change to one row.  The arrays have an element for each of the table's attributes.  A column
 * for which the record has no field is not `present`, and is marked as null.
 */
typedef struct Change
{
	ChangeKind kind;
	const Record *record;
	Datum *values;
	bool *nulls;
	bool *present;
	Datum *old_values;
	const char *unsent; /* for CHANGE_UPDATE, the name of a column that was not sent */
} Change;

/*
 * The keys of the rows that wait to be written together.  Only hashes are kept, since mistaking a
 * new key for a waiting one just makes us write the waiting rows sooner.
 */
typedef struct KeySet
{
	uint32 hashes[2048];
} KeySet;

/*
 * Opens the stream's target.  Raises an error, with a hint, unless the relation can take the
 * stream's records.  The caller closes target->relation.
 */
extern Target *table_target_open(const Stream *stream, const FormatOptions *options);

/* Whether a write sets this column of a row that exists. */
extern bool table_target_updates(const Target *target, const bool *present, int column);

/* Whether two rows have equal keys, by the operators of the key's index. */
extern bool table_target_same_key(Target *target, const Datum *a, const Datum *b);

/*
 * Returns the set's slot for the change's key.  The slot holds 0 if the set lacks the key, and the
 * caller can then add the key by storing *hash there.
 */
extern uint32 *table_target_find_key(const Target *target, KeySet *set, const Change *change,
									 uint32 *hash);

/* Raises the error for a CHANGE_UPDATE that finds no row. */
extern _Noreturn void table_target_refuse_unsent(const char *column);

#endif
