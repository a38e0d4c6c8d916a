/*
 * key.c
 *		A unique index by which rows are found, and how it compares them.
 *
 * Keys are compared with the index's own operators and collations.  So a citext key finds its row
 * whatever its case, just as ON CONFLICT would.
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_am.h"
#include "common/hashfn.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "table/key.h"

StaticAssertDecl(lengthof(((KeySet *) NULL)->hashes) >= 2 * TABLE_RUN_ROWS, "KeySet is too small");

static void
read_column(KeyColumn *column, Relation index, int position, TupleDesc desc)
{
	Oid type = index->rd_opcintype[position];
	TypeCacheEntry *cached;

	column->column = index->rd_index->indkey.values[position] - 1;
	column->collation = index->rd_indcollation[position];
	column->equality =
		get_opfamily_member(index->rd_opfamily[position], type, type, BTEqualStrategyNumber);
	fmgr_info(get_opcode(column->equality), &column->equal);

	/* The type's hash function is of use only if it agrees with the index on what is equal. */
	cached = lookup_type_cache(TupleDescAttr(desc, column->column)->atttypid,
							   TYPECACHE_EQ_OPR | TYPECACHE_HASH_PROC_FINFO);
	if (cached->eq_opr == column->equality && OidIsValid(cached->hash_proc))
		column->hash = &cached->hash_proc_finfo;
}

UniqueKey *
table_key_read(Relation index, TupleDesc desc)
{
	int count = IndexRelationGetNumberOfKeyAttributes(index);
	UniqueKey *key;

	if (!index->rd_index->indisunique || !index->rd_index->indimmediate ||
		!index->rd_index->indisvalid || index->rd_rel->relam != BTREE_AM_OID ||
		RelationGetIndexExpressions(index) != NIL || RelationGetIndexPredicate(index) != NIL)
		return NULL;

	key = palloc0(offsetof(UniqueKey, columns) + count * sizeof(KeyColumn));
	key->index = RelationGetRelid(index);
	key->count = count;
	for (int i = 0; i < count; i++)
		read_column(&key->columns[i], index, i, desc);
	return key;
}

bool
table_key_equal(UniqueKey *key, const Datum *a, const Datum *b)
{
	for (KeyColumn *each = key->columns; each < key->columns + key->count; each++)
	{
		if (!DatumGetBool(
				FunctionCall2Coll(&each->equal, each->collation, a[each->column], b[each->column])))
			return false;
	}
	return true;
}

uint32 *
table_key_find(const UniqueKey *key, KeySet *set, const Datum *values, uint32 *hash)
{
	*hash = 0;
	for (const KeyColumn *each = key->columns; each < key->columns + key->count; each++)
	{
		if (each->hash)
			*hash = hash_combine(*hash, DatumGetUInt32(FunctionCall1Coll(
											each->hash, each->collation, values[each->column])));
	}

	/* The top bit is set because 0 marks an empty slot. */
	*hash |= (uint32) 1 << 31;
	for (uint32 at = *hash;; at++)
	{
		uint32 *slot = &set->hashes[at % lengthof(set->hashes)];

		if (*slot == 0 || *slot == *hash)
			return slot;
	}
}
