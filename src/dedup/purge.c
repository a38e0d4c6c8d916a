/*
 * purge.c
 *		Deletes dedup entries in bulk, when they expire or a seek goes back over their records.
 *
 * Claims ignore an expired entry, so deleting it only frees space and can happen at any time.
 * After a seek backward, the entries must go at once, or the records would be dropped as
 * duplicates.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/internal.h"
#include "dedup/purge.h"
#include "dedup/shard.h"

void
dedup_purge_rewound(int32 store, const int64 *ordinals, const int64 *offsets, int count)
{
	/*
	 * The offsets are looked up in arrays, not joined, so no plan can read the store twice.
	 * Entries from before a topic was replaced stay, since their offsets are those of the old
	 * topic.
	 */
	static Statement query = {
		"DELETE FROM kafkastream_internal.dedup d WHERE store_id = $1 "
		"AND \"offset\" >= $3[array_position($2, ordinal::bigint)] AND first_seen >= ("
		"SELECT p.replaced_at FROM kafkastream_internal.position p "
		"JOIN kafkastream_internal.dedup_store s ON s.stream_id = p.stream_id "
		"WHERE s.id = $1 AND p.ordinal = d.ordinal)",
		{INT4OID, INT8ARRAYOID, INT8ARRAYOID}};

	(void) internal_run(&query, ARG_INT(store), internal_bigints(ordinals, count),
						internal_bigints(offsets, count));
}

/* dedup_purge_expired() for one shard.  Skips entries that another transaction is deleting. */
static TimestampTz
purge_shard(const DedupShard *shard, int32 store, Snapshot snapshot, TimestampTz from,
			TimestampTz before, int limit)
{
	IndexScanDesc scan =
		compat_index_beginscan(shard->table, dedup_shard_index(shard, COLUMN_STORE), snapshot, 2);
	TupleTableSlot *found = table_slot_create(shard->table, NULL);
	TimestampTz first_left = DT_NOEND;
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], 1, BTEqualStrategyNumber, F_INT4EQ, Int32GetDatum(store));
	ScanKeyInit(&keys[1], 2, BTGreaterEqualStrategyNumber, F_TIMESTAMPTZ_GE,
				TimestampTzGetDatum(from));
	index_rescan(scan, keys, 2, NULL, 0);
	while (index_getnext_slot(scan, ForwardScanDirection, found))
	{
		bool isnull;
		TimestampTz expires_at =
			DatumGetTimestampTz(slot_getattr(found, COLUMN_EXPIRES_AT + 1, &isnull));

		CHECK_FOR_INTERRUPTS();
		if (expires_at >= before || limit == 0)
		{
			first_left = expires_at;
			break;
		}
		limit -= dedup_shard_delete(shard, &found->tts_tid, false);
	}
	ExecDropSingleTupleTableSlot(found);
	index_endscan(scan);
	return first_left;
}

TimestampTz
dedup_purge_expired(int32 store, TimestampTz from, TimestampTz before, int limit)
{
	Snapshot snapshot = RegisterSnapshot(GetTransactionSnapshot());
	TimestampTz first_left = DT_NOEND;

	Assert(IsTransactionState());
	for (int number = 0; number < DEDUP_SHARDS; number++)
	{
		DedupShard shard = dedup_shard_open(number, RowExclusiveLock);
		TimestampTz left =
			purge_shard(&shard, store, snapshot, from, before, limit / DEDUP_SHARDS + 1);

		first_left = Min(first_left, left);
		dedup_shard_close(&shard);
	}
	UnregisterSnapshot(snapshot);
	return first_left;
}
