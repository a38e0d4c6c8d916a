/*
 * internal.c
 *		Queries on the extension's own tables, which no user has rights on.
 *
 * Our code runs as whoever called it, or as a stream's owner, and neither may touch the schema
 * kafkastream_internal.  So each query switches to the extension's owner for its duration, as a
 * SECURITY DEFINER function would.  It also pins search_path, so that a caller cannot slip in an
 * operator of their own.  A typical use is:
 *
 *		static Statement query = {"SELECT name FROM " INTERNAL_SCHEMA ".stream WHERE id = $1",
 *		                          {INT4OID}};
 *		Rows rows = internal_run(&query, ARG_INT(id));
 *		char *name = rows.count > 0 ? internal_string(&rows, 0, 0) : NULL;
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heaptoast.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_namespace.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "common/internal.h"
#include "common/version.h"

/* Those that have a plan. */
static Statement *kept_statements = NULL;

/* The owner of the internal schema, which the syscache has, unlike the owner in pg_extension. */
static Oid
extension_owner(void)
{
	HeapTuple tuple = SearchSysCache1(NAMESPACENAME, CStringGetDatum(INTERNAL_SCHEMA));
	Oid owner;

	if (!HeapTupleIsValid(tuple))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("extension \"kafkastream\" is not installed in this database"));
	owner = ((Form_pg_namespace) GETSTRUCT(tuple))->nspowner;
	ReleaseSysCache(tuple);
	return owner;
}

/* Changes a setting until the current GUC nest level ends. */
static void
pin_setting(const char *name, const char *value)
{
	(void) set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
							 false);
}

/*
 * Copies a row together with any values that are stored out of line.  Reading those later would
 * need a snapshot, which the caller may not have.
 */
static HeapTuple
copy_detoasted(HeapTuple tuple, TupleDesc desc)
{
	return HeapTupleHasExternal(tuple) ? toast_flatten_tuple(tuple, desc) : heap_copytuple(tuple);
}

void
internal_free_plans(void)
{
	Assert(!IsTransactionState());
	for (; kept_statements; kept_statements = kept_statements->next_kept)
	{
		SPI_freeplan(kept_statements->plan);
		kept_statements->plan = NULL;
	}
}

/* Runs the query within an SPI connection, and copies its rows to `result_context`. */
static Rows
execute(Statement *query, const NullableDatum *arguments, MemoryContext result_context)
{
	Datum values[STATEMENT_MAX_ARGUMENTS];
	char nulls[STATEMENT_MAX_ARGUMENTS];
	SPIPlanPtr plan = query->plan;
	Rows rows = {0};
	int count = 0;
	int result;

	Assert(ActiveSnapshotSet());
	for (; count < STATEMENT_MAX_ARGUMENTS && OidIsValid(query->types[count]); count++)
	{
		values[count] = arguments[count].value;
		nulls[count] = arguments[count].isnull ? 'n' : ' ';
	}

	if (!plan)
	{
		plan = SPI_prepare_cursor(query->sql, count, query->types, CURSOR_OPT_GENERIC_PLAN);
		if (!plan)
			elog(ERROR, "could not prepare a query: %s", SPI_result_code_string(SPI_result));
		if (!query->once && SPI_keepplan(plan) == 0)
		{
			query->plan = plan;
			query->next_kept = kept_statements;
			kept_statements = query;
		}
	}

	result = SPI_execute_snapshot(plan, values, nulls, GetActiveSnapshot(), InvalidSnapshot, false,
								  true, 0);
	if (result < 0)
		elog(ERROR, "could not run a query: %s", SPI_result_code_string(result));

	rows.count = SPI_processed;
	if (SPI_tuptable)
	{
		MemoryContext before = MemoryContextSwitchTo(result_context);

		rows.desc = CreateTupleDescCopy(SPI_tuptable->tupdesc);
		rows.tuples = palloc_extended((rows.count + 1) * sizeof(HeapTuple), MCXT_ALLOC_HUGE);
		for (uint64 i = 0; i < rows.count; i++)
			rows.tuples[i] = copy_detoasted(SPI_tuptable->vals[i], rows.desc);
		MemoryContextSwitchTo(before);
	}
	return rows;
}

Rows
internal_run_array(Statement *query, const NullableDatum *arguments)
{
	MemoryContext caller_context = CurrentMemoryContext;
	Oid user;
	int security;
	int level;
	Rows rows;

	Assert(IsTransactionState());
	version_require();

	/* On an error, the abort of the transaction or subtransaction undoes all of this. */
	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(extension_owner(),
						   security | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
	level = NewGUCNestLevel();
	pin_setting("search_path", "pg_catalog, pg_temp");

	/* Plans made while a table is tiny must not scan it once dead rows have made it large. */
	pin_setting("enable_seqscan", "off");
	pin_setting("jit", "off");

	PushActiveSnapshot(GetLatestSnapshot());
	SPI_connect();
	rows = execute(query, arguments, caller_context);
	SPI_finish();
	PopActiveSnapshot();

	AtEOXact_GUC(false, level);
	SetUserIdAndSecContext(user, security);
	return rows;
}

Rows
internal_look_up(const char *table, const char *index, ScanKey keys, int count)
{
	Oid schema = internal_schema();
	Relation relation = table_open(get_relname_relid(table, schema), AccessShareLock);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	SysScanDesc scan =
		systable_beginscan(relation, get_relname_relid(index, schema), true, snapshot, count, keys);
	HeapTuple tuple = systable_getnext(scan);
	Rows rows = {tuple != NULL, CreateTupleDescCopy(RelationGetDescr(relation)),
				 palloc(sizeof(HeapTuple))};

	rows.tuples[0] = heap_copytuple(tuple);
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(relation, NoLock);
	return rows;
}

NullableDatum
internal_offsets(const OffsetSet *set)
{
	bytea *bytes = palloc(VARHDRSZ + set->count * OFFSETS_MAX_RANGE_BYTES);
	OffsetCodec codec = {.cursor = (uint8 *) VARDATA(bytes)};

	for (size_t i = 0; i < set->count; i++)
		offsets_write(&codec, 0, set->ranges[i]);
	SET_VARSIZE(bytes, (char *) codec.cursor - (char *) bytes);
	return ARG(PointerGetDatum(bytes));
}

void
internal_read_offsets(Datum stored, OffsetSet *set)
{
	bytea *bytes = DatumGetByteaPP(stored);
	OffsetCodec codec = {.cursor = (uint8 *) VARDATA_ANY(bytes)};
	OffsetRange range;
	int32 partition;

	codec.limit = codec.cursor + VARSIZE_ANY_EXHDR(bytes);
	while (offsets_read(&codec, &partition, &range))
		offsets_add(set, range.start, range.end);
	if (codec.cursor != codec.limit)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("a stored set of offsets is malformed"));
}

List *
internal_integers(const Rows *rows)
{
	List *integers = NIL;

	for (uint64 i = 0; i < rows->count; i++)
		integers = lappend_int(integers, DatumGetInt32(internal_value(rows, i, 0)));
	return integers;
}

NullableDatum
internal_text(const char *string)
{
	return string ? ARG(CStringGetTextDatum(string)) : ARG_NULL;
}

NullableDatum
internal_bigints(const int64 *values, int count)
{
	Datum *datums = palloc((count + 1) * sizeof(Datum));

	for (int i = 0; i < count; i++)
		datums[i] = Int64GetDatum(values[i]);
	return ARG(PointerGetDatum(
		construct_array(datums, count, INT8OID, sizeof(int64), FLOAT8PASSBYVAL, TYPALIGN_DOUBLE)));
}

NullableDatum
internal_numbers(List *integers)
{
	int64 *values = palloc((list_length(integers) + 1) * sizeof(int64));

	for (int i = 0; i < list_length(integers); i++)
		values[i] = list_nth_int(integers, i);
	return internal_bigints(values, list_length(integers));
}

Datum
internal_value(const Rows *rows, uint64 row, int column)
{
	bool isnull;
	Datum value = heap_getattr(rows->tuples[row], column + 1, rows->desc, &isnull);

	return isnull ? 0 : value;
}

bool
internal_is_null(const Rows *rows, uint64 row, int column)
{
	return heap_attisnull(rows->tuples[row], column + 1, rows->desc);
}

char *
internal_string(const Rows *rows, uint64 row, int column)
{
	Datum value = internal_value(rows, row, column);

	return value ? TextDatumGetCString(value) : NULL;
}

void
internal_write_failure(const Failure *failure, NullableDatum *columns)
{
	for (int i = 0; i < FAILURE_COLUMNS; i++)
		columns[i] = ARG_NULL;
	if (!failure)
		return;

	columns[0] = ARG_TEXT(failure->message);
	columns[1] = ARG_TEXT(unpack_sql_state(failure->sqlstate));
	if (failure->has_record)
	{
		columns[2] = ARG_TEXT(failure->record.topic);
		columns[3] = ARG_INT(failure->record.partition);
		columns[4] = ARG_BIGINT(failure->record.offset);
	}
	columns[5] = ARG_INT(failure->attempts);
}

void
internal_read_failure(const Rows *rows, uint64 row, int first_column, Failure *failure)
{
	const char *message = internal_string(rows, row, first_column);
	const char *code = internal_string(rows, row, first_column + 1);
	const char *topic = internal_string(rows, row, first_column + 2);

	memset(failure, 0, sizeof(Failure));
	failure->kind = FAILURE_FINAL;
	if (message)
		strlcpy(failure->message, message, sizeof(failure->message));
	if (code && strlen(code) == 5)
		failure->sqlstate = MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4]);
	if (topic)
		failure_name_record(failure, topic,
							DatumGetInt32(internal_value(rows, row, first_column + 3)),
							DatumGetInt64(internal_value(rows, row, first_column + 4)));
	failure->attempts = DatumGetInt32(internal_value(rows, row, first_column + 5));
}

Oid
internal_table(const char *name)
{
	/* Without the extension, a schema of that name is somebody's imitation. */
	if (!OidIsValid(get_extension_oid("kafkastream", true)))
		return InvalidOid;
	return get_relname_relid(name, internal_schema());
}

Oid
internal_schema(void)
{
	version_require();
	return get_namespace_oid(INTERNAL_SCHEMA, false);
}
