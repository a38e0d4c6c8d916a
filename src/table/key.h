/*
 * key.h
 *		A unique index by which rows are found, and how it compares them.
 */
#ifndef KAFKASTREAM_TABLE_KEY_H
#define KAFKASTREAM_TABLE_KEY_H

#include "fmgr.h"
#include "utils/relcache.h"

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

typedef struct UniqueKey
{
	Oid index;
	int count;
	KeyColumn columns[FLEXIBLE_ARRAY_MEMBER];
} UniqueKey;

/*
 * The keys of the rows that wait to be written together.  Only hashes are kept, since mistaking a
 * new key for a waiting one just makes us write the waiting rows sooner.
 */
typedef struct KeySet
{
	uint32 hashes[2048];
} KeySet;

/*
 * Returns NULL unless the index is a valid, unique B-tree on plain columns that covers all rows
 * and is not deferrable.  `desc` is its table's.
 */
extern UniqueKey *table_key_read(Relation index, TupleDesc desc);

/* In these two, the arrays have an element for each attribute, and no column of the key is null. */
extern bool table_key_equal(UniqueKey *key, const Datum *a, const Datum *b);

/*
 * Returns the set's slot for the row's key.  The slot holds 0 if the set lacks the key, and the
 * caller can then add the key by storing *hash there.
 */
extern uint32 *table_key_find(const UniqueKey *key, KeySet *set, const Datum *values, uint32 *hash);

#endif
