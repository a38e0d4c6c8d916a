/*
 * target.c
 *		What we know of a stream's target table, and the changes that records make to it.
 *
 * Whatever would make every record fail, such as an upsert into a table without a key, is found
 * here, when the table is opened.  The error then names the table and is not blamed on a record.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/relation.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/pg_am.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "rewrite/rewriteHandler.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "common/choice.h"
#include "stream/accepted.h"
#include "table/target.h"

StaticAssertDecl(lengthof(((KeySet *) NULL)->hashes) >= 2 * TABLE_RUN_ROWS, "KeySet is too small");

static bool
is_upsert(const Stream *stream, const FormatOptions *options)
{
	bool debezium = options->envelope == ENVELOPE_DEBEZIUM;

	if (!stream->mode)
		return debezium;
	if (choice_find("mode", stream->mode, CHOICES("insert", "upsert")) == 1)
		return true;
	if (debezium)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("envelope 'debezium' cannot be used with mode 'insert'"),
			errhint("Leave mode out. To keep a log of change events, use envelope 'connect' and "
					"columns named op, before and after."));
	return false;
}

static _Noreturn void
refuse(const Target *target, const char *reason, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("cannot %s \"%s\": %s", target->upsert ? "upsert into" : "insert into",
				   RelationGetRelationName(target->relation), reason),
			errhint("%s", hint));
}

/* Refuses a relation whose rows would not commit with the batch, or that ON CONFLICT refuses. */
static void
check_kind(const Target *target)
{
	Relation relation = target->relation;
	char kind = relation->rd_rel->relkind;

	if (kind == RELKIND_FOREIGN_TABLE)
		refuse(target, "a foreign table does not commit together with the stream's position",
			   "Use a local table, or write to it from a processor, where a write can repeat.");
	if ((kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE && kind != RELKIND_VIEW) ||
		IsSystemRelation(relation))
		refuse(target, "it is not a user's table or view", "Name a table as the target.");
	if (relation->rd_rel->relpersistence == RELPERSISTENCE_TEMP)
		refuse(target, "it is temporary",
			   "Workers have their own sessions. Use a permanent table.");
	if (kind == RELKIND_VIEW &&
		!(relation_is_updatable(RelationGetRelid(relation), NIL, true, NULL) & (1 << CMD_INSERT)))
		refuse(target, "the view takes no inserts",
			   "Name a table as the target, or give the view an INSTEAD OF INSERT trigger.");

	for (int i = 0; target->upsert && kind != RELKIND_VIEW && relation->rd_rules &&
					i < relation->rd_rules->numLocks;
		 i++)
	{
		if (relation->rd_rules->rules[i]->event != CMD_DELETE)
			refuse(target, "it has rules", "Use triggers instead, or mode 'insert'.");
	}
}

static void
read_key_column(Target *target, Relation index, int position)
{
	KeyColumn *key = &target->keys[position];
	Oid type = index->rd_opcintype[position];
	Form_pg_attribute attribute;
	TypeCacheEntry *cached;

	key->column = index->rd_index->indkey.values[position] - 1;
	attribute = TupleDescAttr(target->desc, key->column);
	if (attribute->attgenerated)
		refuse(target, "its primary key has a generated column",
			   "Make the key of columns that the records fill.");
	target->is_key[key->column] = true;

	key->collation = index->rd_indcollation[position];
	key->equality =
		get_opfamily_member(index->rd_opfamily[position], type, type, BTEqualStrategyNumber);
	fmgr_info(get_opcode(key->equality), &key->equal);

	/* The type's hash function is of use only if it agrees with the index on what is equal. */
	cached = lookup_type_cache(attribute->atttypid, TYPECACHE_EQ_OPR | TYPECACHE_HASH_PROC_FINFO);
	if (cached->eq_opr == key->equality && OidIsValid(cached->hash_proc))
		key->hash = &cached->hash_proc_finfo;
}

static void
read_key(Target *target)
{
	const char *hint = "Add a primary key that is not deferrable, or use mode 'insert'.";
	Relation index;

	list_free(RelationGetIndexList(target->relation));
	target->key_index = target->relation->rd_pkindex;
	if (!OidIsValid(target->key_index))
		refuse(target, "it has no primary key to find rows by", hint);

	index = index_open(target->key_index, AccessShareLock);
	if (!index->rd_index->indimmediate || index->rd_rel->relam != BTREE_AM_OID)
		refuse(target, "its primary key is deferrable or temporal", hint);
	target->key_count = IndexRelationGetNumberOfKeyAttributes(index);
	for (int i = 0; i < target->key_count; i++)
		read_key_column(target, index, i);
	index_close(index, AccessShareLock);
}

Target *
table_target_open(const Stream *stream, const FormatOptions *options)
{
	Target *target = palloc0(sizeof(Target));

	Assert(IsTransactionState());
	target->stream = stream;
	target->upsert = is_upsert(stream, options);
	target->relation =
		relation_open(stream_find_table(stream->target, AccessShareLock, false), NoLock);
	target->oid = RelationGetRelid(target->relation);
	accepted_check(stream, DEPENDENCY_TARGET, stream->target, RelationGetRelid(target->relation),
				   target->relation->rd_rel->relowner);

	/* Our lock admits some forms of ALTER TABLE, which replace the relation's own descriptor. */
	target->desc = CreateTupleDescCopyConstr(RelationGetDescr(target->relation));
	target->is_key = palloc0(target->desc->natts * sizeof(bool));
	check_kind(target);
	if (target->upsert)
	{
		read_key(target);

		/* Left until a row changes, a publication's refusal would be blamed on the record. */
		CheckCmdReplicaIdentity(target->relation, CMD_UPDATE);
		CheckCmdReplicaIdentity(target->relation, CMD_DELETE);
	}
	return target;
}

/* UPDATE refuses to set an identity that is always generated, even to the value it has. */
bool
table_target_updates(const Target *target, const bool *present, int column)
{
	return present[column] && !target->is_key[column] &&
		   TupleDescAttr(target->desc, column)->attidentity != ATTRIBUTE_IDENTITY_ALWAYS;
}

bool
table_target_same_key(Target *target, const Datum *a, const Datum *b)
{
	for (KeyColumn *key = target->keys; key < target->keys + target->key_count; key++)
	{
		if (!DatumGetBool(
				FunctionCall2Coll(&key->equal, key->collation, a[key->column], b[key->column])))
			return false;
	}
	return true;
}

uint32 *
table_target_find_key(const Target *target, KeySet *set, const Change *change, uint32 *hash)
{
	*hash = 0;
	for (const KeyColumn *key = target->keys; key < target->keys + target->key_count; key++)
	{
		if (key->hash)
			*hash =
				hash_combine(*hash, DatumGetUInt32(FunctionCall1Coll(key->hash, key->collation,
																	 change->values[key->column])));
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

void
table_target_refuse_unsent(const char *column)
{
	ereport(
		ERROR, errcode(ERRCODE_DATA_EXCEPTION),
		errmsg("Debezium did not send the value of column \"%s\", and the target has no row "
			   "with this key to keep it from",
			   column),
		errdetail("The row's earlier events were not loaded, or its primary key changed."),
		errhint("Set REPLICA IDENTITY FULL on the source table. For a topic with one partition, "
				"ordering => 'partition' with \"single_partition\": true in format_options also "
				"carries a row over to its new key."));
}
