/*
 * outbox.c
 *		The table in which records wait for their publisher to send them to Kafka.
 *
 * A transaction does not talk to Kafka.  It inserts its records here, so that they commit or roll
 * back with its other changes, and publisher.c sends them afterwards.
 *
 * A row holds several records for one topic, in the format of packed.c.  Normally each call writes
 * its own rows.  While a worker runs a batch, many calls share rows, and the last row stays in
 * memory until it is full or the batch is done.  Only calls outside any subtransaction add to that
 * row or write it, since a rollback could not undo just some of its records.  A call inside a
 * subtransaction writes its own rows.
 *
 * Rows are sent in the order of their ids, and a row takes its id only after its last record is
 * added.  So if transaction A waits for B's lock and then produces a record, that record is sent
 * after B's records, even if A began its row first.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/genam.h"
#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/transam.h"
#include "access/xact.h"
#include "catalog/indexing.h"
#include "commands/sequence.h"
#include "libpq/pqformat.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/failure.h"
#include "common/internal.h"
#include "output/outbox.h"
#include "output/packed.h"
#include "output/publisher_state.h"
#include "runtime/wakeup.h"
#include "stream/changes.h"

typedef enum Column
{
	COLUMN_ID,
	COLUMN_CREATED_AT,
	COLUMN_PUBLISHER,
	COLUMN_OWNER,
	COLUMN_STREAM,
	COLUMN_COUNT,
	COLUMN_TOPIC,
	COLUMN_RECORDS,
	COLUMNS
} Column;

typedef struct RowScan
{
	Relation table;
	Relation index;
	Snapshot snapshot;
	SysScanDesc scan;
	HeapTuple tuple;
	Datum values[COLUMNS];
} RowScan;

typedef struct NewRow
{
	int64 id; /* 0 while it takes more records */
	TimestampTz created_at;
	int32 publisher;
	Oid owner;
	char topic[TOPIC_NAME_SIZE];
	int count;
	StringInfoData records;
} NewRow;

/* The following three are reset at the end of each transaction. */
static bool packing = false;
static NewRow unwritten; /* the shared row; unused while its count is 0 */
static struct
{
	SubTransactionId subtransaction; /* its rollback could undo creating the publisher */
	Oid role;
	NameData server;
	int32 publisher;
} last_used;

static int row_bytes = PACKED_ROW_BYTES; /* see packed_compress() */
static int32 my_stream = 0;
static int64 allowed_delay = 0;
static int64 last_own_id = 0;
static List *own_publishers = NIL;

void
outbox_work_for(int32 stream)
{
	my_stream = stream;
}

void
outbox_allow_delay(int64 delay)
{
	allowed_delay = delay;
}

static void
at_transaction_end(XactEvent event, void *unused)
{
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
		return;
	packing = false;
	unwritten.count = 0;
	last_used.subtransaction = InvalidSubTransactionId;
}

void
outbox_install(void)
{
	RegisterXactCallback(at_transaction_end, NULL);
}

void
outbox_wake_publisher(int32 publisher, int64 bytes)
{
	wakeup_at_commit(task_key(TASK_PUBLISHER, publisher), allowed_delay, bytes);
}

/* The current user's publisher for the server.  The answer is cached within a subtransaction. */
static int32
find_publisher(const char *server)
{
	if (last_used.subtransaction != GetCurrentSubTransactionId() || last_used.role != GetUserId() ||
		strcmp(NameStr(last_used.server), server) != 0)
	{
		last_used.publisher = publisher_state_find(server, GetUserId());
		last_used.subtransaction = GetCurrentSubTransactionId();
		last_used.role = GetUserId();
		namestrcpy(&last_used.server, server);
	}
	return last_used.publisher;
}

/* Starts an empty row, whose buffer is allocated in the current memory context. */
static void
begin_row(NewRow *row, int32 publisher, const char *topic)
{
	*row =
		(NewRow){.created_at = GetCurrentTimestamp(), .publisher = publisher, .owner = GetUserId()};
	if (strlcpy(row->topic, topic, sizeof(row->topic)) >= sizeof(row->topic))
		elog(ERROR, "a topic's name is too long");
	pq_begintypsend(&row->records);
}

/* Gives the row its id, which fixes its place in the order.  It then takes no more records. */
static void
close_row(NewRow *row)
{
	if (row->count == 0 || row->id != 0)
		return;

	/* outbox_raise_floor() relies on a transaction having its xid before it takes a row id. */
	(void) GetCurrentTransactionId();
	row->id = nextval_internal(get_relname_relid("outbox_id_seq", internal_schema()), false);
	last_own_id = row->id;
	if (!list_member_int(own_publishers, row->publisher))
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		own_publishers = lappend_int(own_publishers, row->publisher);
		MemoryContextSwitchTo(caller);
	}
}

static HeapTuple
form_row(const NewRow *row, Datum records, TupleDesc desc)
{
	bool nulls[COLUMNS] = {false};
	Datum values[COLUMNS] = {[COLUMN_ID] = Int64GetDatum(row->id),
							 [COLUMN_CREATED_AT] = TimestampTzGetDatum(row->created_at),
							 [COLUMN_PUBLISHER] = Int32GetDatum(row->publisher),
							 [COLUMN_OWNER] = ObjectIdGetDatum(row->owner),
							 [COLUMN_STREAM] = Int32GetDatum(my_stream),
							 [COLUMN_COUNT] = Int32GetDatum(row->count),
							 [COLUMN_TOPIC] = CStringGetTextDatum(row->topic),
							 [COLUMN_RECORDS] = records};

	return heap_form_tuple(desc, values, nulls);
}

/* Inserts the row unless it is empty, and leaves it empty. */
static void
write_row(NewRow *row)
{
	Relation table;
	HeapTuple tuple;
	Datum records;

	if (row->count == 0)
		return;
	close_row(row);
	table = table_open(get_relname_relid("outbox", internal_schema()), RowExclusiveLock);
	records = packed_compress(pq_endtypsend(&row->records), &row_bytes);
	tuple = form_row(row, records, RelationGetDescr(table));
	CatalogTupleInsert(table, tuple);
	table_close(table, NoLock);
	outbox_wake_publisher(row->publisher, row->records.len - VARHDRSZ);
	heap_freetuple(tuple);
	if (DatumGetPointer(records) != row->records.data)
		pfree(DatumGetPointer(records));
	pfree(row->records.data);
	row->count = 0;
	CommandCounterIncrement();
}

/* Adds the records to the shared row if that is allowed, and otherwise to rows of their own. */
static void
insert_rows(const char *server, const char *topic, int32 partition, const Record *const *records,
			int count)
{
	int32 publisher = find_publisher(server);
	NewRow own = {0};
	NewRow *row = packing && !IsSubTransaction() ? &unwritten : &own;

	/* Earlier records, which are still in the shared row, must get the lower id. */
	if (row == &own)
		close_row(&unwritten);
	if (row->count > 0 && (row->id != 0 || row->publisher != publisher ||
						   row->owner != GetUserId() || strcmp(row->topic, topic) != 0))
		write_row(row);

	for (int i = 0; i < count; i++)
	{
		RecordBytes bytes = packed_bytes_of(records[i]);
		bool is_full =
			row->count > 0 && row->records.len + packed_size(&bytes, partition) > row_bytes;

		if (is_full)
			write_row(row);
		if (row->count == 0)
		{
			MemoryContext caller = MemoryContextSwitchTo(CurTransactionContext);

			begin_row(row, publisher, topic);
			MemoryContextSwitchTo(caller);

			/* After one full row, expect another, and save copying it as it grows. */
			if (is_full)
				enlargeStringInfo(&row->records, row_bytes);
		}
		packed_append(&row->records, &bytes, partition);
		row->count++;
	}
	write_row(&own);
}

void
outbox_begin_packing(void)
{
	Assert(IsTransactionState() && !IsSubTransaction());
	packing = true;
}

void
outbox_end_packing(void)
{
	packing = false;
	write_row(&unwritten);
}

HeapTuple
outbox_unwritten_row(TupleDesc desc)
{
	if (desc->natts != COLUMNS)
		elog(ERROR, "not the outbox's row type");
	close_row(&unwritten);
	return unwritten.count > 0
			   ? form_row(&unwritten, PointerGetDatum(pq_endtypsend(&unwritten.records)), desc)
			   : NULL;
}

void
outbox_append(const char *server, const char *topic, int32 partition, const Record *const *records,
			  int count)
{
	Assert(IsTransactionState());

	/* In a group, output goes to the journal, to be sent with the offsets. */
	if (changes_sink && changes_sink->output)
		changes_sink->output(server, topic, partition, records, count);
	else
		insert_rows(server, topic, partition, records, count);
}

/*
 * Ids commit out of order, so having read row 100 does not mean that row 99 will never appear.  We
 * therefore raise the floor in two steps.  First we remember the last id read and the next xid.
 * Any transaction that holds a lower id has a lower xid.  Once a later snapshot shows that all
 * those transactions have ended, the floor can rise to the remembered id, or to the first row that
 * remains.
 */
void
outbox_raise_floor(OutboxFloor *floor, Snapshot snapshot, int64 first, int64 last)
{
	/* Wait until every transaction that could still add a row below next_id has ended. */
	if (TransactionIdIsValid(floor->next_xid) &&
		TransactionIdPrecedes(snapshot->xmin, floor->next_xid))
		return;
	floor->id = Min(floor->next_id, first);
	floor->next_id = last;
	floor->next_xid = ReadNextTransactionId();
}

/* Starts an index scan of the publisher's rows with ids from `first` to `last`, inclusive. */
static void
begin_scan(RowScan *scan, int32 publisher, Snapshot snapshot, int64 first, int64 last,
		   LOCKMODE lock)
{
	ScanKeyData keys[3];

	Assert(IsTransactionState());
	ScanKeyInit(&keys[0], COLUMN_PUBLISHER + 1, BTEqualStrategyNumber, F_INT4EQ,
				Int32GetDatum(publisher));
	ScanKeyInit(&keys[1], COLUMN_ID + 1, BTGreaterEqualStrategyNumber, F_INT8GE,
				Int64GetDatum(first));
	ScanKeyInit(&keys[2], COLUMN_ID + 1, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(last));
	scan->table = table_open(internal_table("outbox"), lock);
	scan->index = index_open(internal_table("outbox_pkey"), AccessShareLock);
	scan->snapshot = RegisterSnapshot(snapshot);
	scan->scan = systable_beginscan_ordered(scan->table, scan->index, scan->snapshot, 3, keys);
}

/* Scans the range that spans `ids`, which must not be empty.  next_row() skips the gaps. */
static void
begin_scan_of(RowScan *scan, int32 publisher, Snapshot snapshot, const OffsetSet *ids)
{
	begin_scan(scan, publisher, snapshot, ids->ranges[0].start, ids->ranges[ids->count - 1].end - 1,
			   RowExclusiveLock);
}

/* Reads the next row into scan->values.  If `only` is not NULL, skips rows that are not in it. */
static bool
next_row(RowScan *scan, ScanDirection direction, const OffsetSet *only)
{
	while ((scan->tuple = systable_getnext_ordered(scan->scan, direction)))
	{
		bool nulls[COLUMNS];
		int64 id;

		CHECK_FOR_INTERRUPTS();
		heap_deform_tuple(scan->tuple, RelationGetDescr(scan->table), scan->values, nulls);
		id = DatumGetInt64(scan->values[COLUMN_ID]);
		if (!only || offsets_next_missing(only, id) != id)
			return true;
	}
	return false;
}

static void
end_scan(RowScan *scan)
{
	systable_endscan_ordered(scan->scan);
	UnregisterSnapshot(scan->snapshot);
	index_close(scan->index, NoLock);
	table_close(scan->table, NoLock);
}

List *
outbox_read(int32 publisher, Snapshot snapshot, int64 floor, int64 max_bytes, const OffsetSet *only)
{
	List *rows = NIL;
	RowScan scan;

	if (only)
		begin_scan_of(&scan, publisher, snapshot, only);
	else
		begin_scan(&scan, publisher, snapshot, floor, PG_INT64_MAX, RowExclusiveLock);
	while (max_bytes > 0 && next_row(&scan, ForwardScanDirection, only))
	{
		OutboxRow *row = palloc(sizeof(OutboxRow));

		row->id = DatumGetInt64(scan.values[COLUMN_ID]);
		row->topic = TextDatumGetCString(scan.values[COLUMN_TOPIC]);
		row->count = DatumGetInt32(scan.values[COLUMN_COUNT]);
		row->records = DatumGetByteaPCopy(scan.values[COLUMN_RECORDS]);
		rows = lappend(rows, row);

		/* Large records count twice, so that a batch still fits a transaction on a slow link. */
		max_bytes -= Max(packed_cost(row->records, row->count), 2 * (int64) VARSIZE(row->records));
	}
	end_scan(&scan);
	return rows;
}

int64
outbox_delete(int32 publisher, const OffsetSet *ids, int64 *records)
{
	int64 bytes = 0;
	RowScan scan;

	Assert(ActiveSnapshotSet());
	*records = 0;
	begin_scan_of(&scan, publisher, GetActiveSnapshot(), ids);
	while (next_row(&scan, ForwardScanDirection, ids))
	{
		bytes += (int64) toast_raw_datum_size(scan.values[COLUMN_RECORDS]) - VARHDRSZ;
		*records += DatumGetInt32(scan.values[COLUMN_COUNT]);
		simple_heap_delete(scan.table, &scan.tuple->t_self);
	}
	end_scan(&scan);
	CommandCounterIncrement();
	return bytes;
}

void
outbox_set_aside(int32 publisher, const OutboxRow *row, const char *const *errors)
{
	static Statement copy = {"INSERT INTO kafkastream_internal.undelivered "
							 "(created_at, publisher_id, owner, stream_id, topic, records, error) "
							 "SELECT created_at, publisher_id, owner, stream_id, topic, $3, $4 "
							 "FROM kafkastream_internal.outbox WHERE publisher_id = $1 AND id = $2",
							 {INT4OID, INT8OID, BYTEAOID, TEXTOID}};
	static Statement shorten = {"UPDATE kafkastream_internal.outbox SET count = $3, records = $4 "
								"WHERE publisher_id = $1 AND id = $2",
								{INT4OID, INT8OID, INT4OID, BYTEAOID}};
	bytea **taken = palloc(row->count * sizeof(bytea *));
	bytea *kept = packed_take_out(row->records, errors, taken);
	int count = 0;

	for (int i = 0; i < row->count; i++)
	{
		if (taken[i])
			(void) internal_run(&copy, ARG_INT(publisher), ARG_BIGINT(row->id),
								ARG(PointerGetDatum(taken[i])), ARG_TEXT(errors[i]));
		else
			count++;
	}
	if (count < row->count)
		(void) internal_run(&shorten, ARG_INT(publisher), ARG_BIGINT(row->id), ARG_INT(count),
							ARG(PointerGetDatum(kept)));
}

static int64
first_number(Rows rows)
{
	return internal_is_null(&rows, 0, 0) ? 0 : DatumGetInt64(internal_value(&rows, 0, 0));
}

int64
outbox_bytes(int32 publisher)
{
	static Statement query = {"SELECT sum(octet_length(records)) FROM kafkastream_internal.outbox "
							  "WHERE publisher_id = $1",
							  {INT4OID}};

	return first_number(internal_run(&query, ARG_INT(publisher)));
}

List *
outbox_streams_refused(int32 publisher, int64 bytes)
{
	static Statement query = {
		"SELECT stream_id FROM kafkastream_internal.undelivered "
		"WHERE publisher_id = $1 GROUP BY 1 HAVING sum(octet_length(records)) > $2",
		{INT4OID, INT8OID}};
	Rows rows = internal_run(&query, ARG_INT(publisher), ARG_BIGINT(bytes));

	return internal_integers(&rows);
}

/*
 * We scan the index directly.  A query's cached plan might date from when the outbox was empty, and
 * read the whole backlog.
 */
int64
outbox_last_row(int32 publisher, int32 stream, int64 id)
{
	int64 found = 0;
	RowScan scan;

	begin_scan(&scan, publisher, GetLatestSnapshot(), 0, id, AccessShareLock);
	while (found == 0 && next_row(&scan, BackwardScanDirection, NULL))
	{
		if (stream == 0 || stream == DatumGetInt32(scan.values[COLUMN_STREAM]))
			found = DatumGetInt64(scan.values[COLUMN_ID]);
	}
	end_scan(&scan);
	return found;
}

int64
outbox_last_id(void)
{
	static Statement query = {"SELECT last_value FROM kafkastream_internal.outbox_id_seq"};

	return first_number(internal_run_array(&query, NULL));
}

int64
outbox_last_own_id(void)
{
	return last_own_id;
}

bool
outbox_has_used(int32 publisher)
{
	return list_member_int(own_publishers, publisher);
}

void
outbox_discard(int32 publisher)
{
	static Statement query = {"DELETE FROM kafkastream_internal.outbox WHERE publisher_id = $1",
							  {INT4OID}};

	(void) internal_run(&query, ARG_INT(publisher));
}

#define TAKE_UNDELIVERED \
	"DELETE FROM kafkastream_internal.undelivered " \
	"WHERE publisher_id = $1 AND pg_has_role($2, owner, 'USAGE')"

static int64
run_on_undelivered(Statement *query, int32 publisher)
{
	/* A retry takes row ids, so it needs its xid first.  See outbox_raise_floor(). */
	(void) GetCurrentTransactionId();
	return (int64) internal_run(query, ARG_INT(publisher), ARG(ObjectIdGetDatum(GetUserId())))
		.count;
}

int64
outbox_retry_undelivered(int32 publisher)
{
	static Statement query = {
		"WITH taken AS (" TAKE_UNDELIVERED " RETURNING *) "
		"INSERT INTO kafkastream_internal.outbox "
		"(created_at, publisher_id, owner, stream_id, count, topic, records) "
		"SELECT created_at, publisher_id, owner, stream_id, 1, topic, records "
		"FROM taken ORDER BY id",
		{INT4OID, OIDOID}};

	return run_on_undelivered(&query, publisher);
}

int64
outbox_discard_undelivered(int32 publisher)
{
	static Statement query = {TAKE_UNDELIVERED, {INT4OID, OIDOID}};

	return run_on_undelivered(&query, publisher);
}
