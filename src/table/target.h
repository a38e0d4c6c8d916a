/*
 * target.h
 *		What we know of a stream's target table, and the changes that records make to it.
 */
#ifndef KAFKASTREAM_TABLE_TARGET_H
#define KAFKASTREAM_TABLE_TARGET_H

#include "utils/rel.h"

#include "stream/stage.h"
#include "table/key.h"
#include "table/target_options.h"

/* The settings that all of a stream's tables share. */
typedef struct TargetSetup
{
	const Stream *stream;
	const FormatSettings *format_settings;
	const FormatOptions *format;
	const TargetOptions *options;
	struct Unmapped *unmapped; /* NULL if fields that fill no column are not counted */
} TargetSetup;

typedef struct Target
{
	const Stream *stream;
	const TableOptions *options;
	struct Unmapped *unmapped;
	Oid oid;
	TupleDesc desc;
	bool upsert;
	bool is_keyless; /* the mode is 'upsert', but the table has no key, so it only takes inserts */
	bool checks_bounds; /* it is a partition, and each row must be checked to belong in it */

	/* The table that the stream names, whose defaults count: this one, or one that it is a
	 * partition of. */
	const struct Target *root;

	/* A Target outlives its transaction, so these two are set only while the table is in use. */
	Progress *progress;
	Relation relation;

	/* The index that "key" names; or else, for an upsert, the primary key; or else NULL. */
	UniqueKey *key;
	bool *is_key;

	/* The columns that every change must fill: those of `key` for an upsert, and otherwise none. */
	const KeyColumn *keys;
	int key_count;

	/*
	 * The UniqueKey by which a new row is compared with those that exist.  That is `key` if there
	 * is one, and otherwise, in mode 'insert_ignore', each unique index.  If one of those indexes
	 * is not a UniqueKey, only ON CONFLICT can find the conflicts, and `needs_on_conflict` is set.
	 */
	List *arbiters;
	bool needs_on_conflict;

	/* The columns that the options of these names give, from 0; or -1. */
	int version;
	int deleted_at;
	Oid version_less; /* the operator */
	FmgrInfo version_is_less;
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
 * Raises an error if the table's owner is not one that the stream has accepted.  Call it before
 * anything that can run the table's code, which includes planning a statement.
 */
extern void table_target_check_owner(const Stream *stream, Relation table);

/*
 * Opens a table that the caller has locked.  Raises an error, with a hint, unless it can take the
 * stream's records.  The caller closes target->relation.
 */
extern Target *table_target_open(const TargetSetup *setup, Oid table);

/*
 * Describes an open partition of `root` that has its columns in the same positions.  `key_index` is
 * the partition's index for root->key.  The result is for the current batch only.
 */
extern Target *table_target_for_partition(const Target *root, Relation partition, Oid key_index);

/* Whether a write sets this column of a row that exists. */
extern bool table_target_updates(const Target *target, const bool *present, int column);

/* Whether two rows have equal keys, by the operators of the key's index. */
extern bool table_target_same_key(Target *target, const Datum *a, const Datum *b);

/* Raises the error for a keyless table that gets a record with a key. */
extern _Noreturn void table_target_refuse_keyless(const Target *target);

/* Raises the error for a CHANGE_UPDATE that finds no row. */
extern _Noreturn void table_target_refuse_unsent(const char *column);

#endif
