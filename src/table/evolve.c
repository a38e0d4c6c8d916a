/*
 * evolve.c
 *		Creates and alters a target's tables, so that they can take a record.
 *
 * A batch must not run DDL.  Other batches hold locks on the table, so two that both needed a
 * column would deadlock, and a rollback would undo the change.  A record that needs a change
 * therefore fails, with ERRCODE_KS_MUST_EVOLVE.  Its worker commits the records before it, and
 * then:
 *
 *	1. takes the stream's evolve lock.  Each batch shares that lock, so this waits for the running
 *	   batches, and keeps new ones from starting;
 *	2. reads the record again, since another worker may have made the change by now;
 *	3. runs one CREATE TABLE or ALTER TABLE as the stream's owner, logs it, and commits;
 *	4. goes on with its batch.
 *
 * While ALTER TABLE waits for a lock, every query on the table waits behind it.  After step 1 only
 * other sessions can be in its way, so we give it a short lock_timeout, and try again later.
 *
 * needs.c says which columns a table lacks, and new_table.c what a new table looks like.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "executor/spi.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/regproc.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"

#include "common/compat.h"
#include "format/decoder.h"
#include "runtime/background.h"
#include "stream/table_name.h"
#include "table/evolve.h"
#include "table/lock.h"
#include "table/needs.h"
#include "table/new_table.h"
#include "table/route.h"

#define DDL_LOCK_TIMEOUT "250ms"

/* PostgreSQL rewrites at least this much of a table and its indexes in a second, on a slow disk. */
#define REWRITE_BYTES_A_SECOND (4.0 * 1024 * 1024)

char *
table_evolve_name_future_target(const Stream *stream, const char *name)
{
	RangeVar *table = makeRangeVarFromNameList(compat_parse_name(name));
	Oid schema;

	if (!table_options_creates_tables(stream) || OidIsValid(RangeVarGetRelid(table, NoLock, true)))
		return NULL;
	schema = RangeVarGetCreationNamespace(table);
	return isAnyTempNamespace(schema) ? NULL : stream_qualify_name(schema, table->relname);
}

RangeVar *
table_evolve_target_name(const Stream *stream)
{
	return makeRangeVarFromNameList(compat_parse_name(stream->target));
}

void
table_evolve_hold_off(const Stream *stream)
{
	if (stream->target_options)
		(void) table_lock_stream(stream, TABLE_LOCK_EVOLVE, ShareLock, true);
}

void
table_evolve_check_missing(const TargetSetup *setup, const RangeVar *table, const Record *record)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream evolve", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	if (table && table_new_statement(setup, table, record))
		ereport(ERROR, errcode(ERRCODE_KS_MUST_EVOLVE),
				errmsg("table \"%s\" must be created for the record", table->relname));
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

static void
append_clauses(StringInfo statement, List *columns, const char *verb, const char *before_type)
{
	ListCell *cell;

	foreach (cell, columns)
	{
		const NeededColumn *column = lfirst(cell);

		appendStringInfo(statement, "%s %s COLUMN %s %s%s", statement->len > 0 ? "," : "", verb,
						 quote_identifier(column->name), before_type,
						 format_type_with_typemod(column->type, -1));
		if (OidIsValid(column->collation))
			appendStringInfo(statement, " COLLATE %s", generate_collation_name(column->collation));
	}
}

/*
 * Nobody can read a table while it is rewritten, and one record must not bring that about for
 * hours.  Cancelling the statement at a deadline would be worse, since each retry would lock the
 * table again.  So we start only a rewrite that should end within the stream's timeout.
 */
static void
check_rewrite(const Stream *stream, Oid table, List *widened, const char *statement)
{
	bool rewrites = false;
	int64 size = 0;
	ListCell *cell;

	foreach (cell, widened)
		rewrites |= ((const NeededColumn *) lfirst(cell))->rewrites;
	if (!rewrites)
		return;
	foreach (cell, find_all_inheritors(table, AccessShareLock, NULL))
		size += DatumGetInt64(
			DirectFunctionCall1(pg_total_relation_size, ObjectIdGetDatum(lfirst_oid(cell))));
	if ((double) size > REWRITE_BYTES_A_SECOND * (double) stream->timeout / USECS_PER_SEC)
		ereport(ERROR, errcode(ERRCODE_KS_RETRY_FOREVER),
				errmsg("table \"%s\" is too large for \"evolve\" to rewrite within the stream's "
					   "\"timeout\"",
					   get_rel_name(table)),
				errhint("The stream goes on once you have run %s. That locks the table while it "
						"runs, so choose the time.",
						statement));
}

/* The statement that makes a locked table fit for the record, or NULL. */
static char *
alter_statement(const TargetSetup *setup, Oid oid, const Record *record)
{
	const char *name = get_rel_name(oid);
	const TableOptions *options = table_options_for(setup->options, name);
	StringInfoData clauses;
	Relation table;
	TupleDesc desc;
	Needs *needs;
	char *statement;

	if (options->evolve == EVOLVE_NONE)
		return NULL;
	table = relation_open(oid, NoLock);
	table_target_check_owner(setup->stream, table);
	desc = CreateTupleDescCopyConstr(RelationGetDescr(table));
	relation_close(table, NoLock);

	needs = table_needs_create_alone(name, options, setup->format, desc);
	table_needs_visit(needs, record, table_needs_add_event, needs);
	initStringInfo(&clauses);
	append_clauses(&clauses, needs->widened, "ALTER", "TYPE ");
	append_clauses(&clauses, needs->added, "ADD", "");
	if (clauses.len == 0)
		return NULL;
	statement = psprintf("ALTER TABLE %s%s", stream_quote_table(oid), clauses.data);
	check_rewrite(setup->stream, oid, needs->widened, statement);
	return statement;
}

/* For PG_CATCH.  Says what to do about the errors that DDL is most likely to meet. */
static _Noreturn void
explain_error(MemoryContext context, const char *awaited)
{
	ErrorData *error;

	MemoryContextSwitchTo(context);
	error = CopyErrorData();
	FlushErrorState();

	/* A statement that fails must not pass for a bad record. */
	if (decoder_may_raise(error->sqlerrcode))
		error->sqlerrcode = ERRCODE_KS_RETRY_FOREVER;
	if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE)
	{
		error->message = psprintf("\"evolve\" waits for %s", awaited);
		error->hint = "The stream goes on by itself when that transaction ends.";
	}
	else if (!error->hint)
		error->hint = "Remove the cause or change the table yourself, and the stream goes on. Or "
					  "set \"evolve\": \"none\" in target_options.";
	ReThrowError(error);
}

static void
run_statement(const Stream *stream, const char *statement)
{
	MemoryContext context = CurrentMemoryContext;

	PG_TRY();
	{
		SPI_connect();
		if (SPI_execute(statement, false, 0) != SPI_OK_UTILITY)
			elog(ERROR, "could not run %s", statement);
		SPI_finish();
	}
	PG_CATCH();
	{
		explain_error(context, "another session to stop using the table");
	}
	PG_END_TRY();
	CommandCounterIncrement();
	ereport(LOG,
			errmsg("kafkastream stream \"%s\" evolves its target: %s", stream->name, statement),
			errhidestmt(true), errhidecontext(true));
}

void
table_evolve_in_place(const TargetSetup *setup, const Record *record)
{
	const Stream *stream = setup->stream;
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream evolve", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	TargetSetup own = {stream, .options = setup->options};
	RangeVar *missing = NULL;
	const char *statement = NULL;
	Oid table;

	/* Our readers go with this context, so the batch's readers must not count on them. */
	own.format_settings = options_unshared(setup->format_settings);
	own.format = options_parse(own.format_settings);
	if (stream_is_routed(stream))
	{
		Router *router = table_route_create(&own);

		table_route_begin(router);
		table = table_route_find(router, record, &missing);
	}
	else
	{
		missing = table_evolve_target_name(stream);
		table = stream_find_table(stream->target, RowExclusiveLock,
								  own.options->all.evolve == EVOLVE_TABLES);
	}

	if (OidIsValid(table))
		statement = alter_statement(&own, table, record);
	else if (missing)
		statement = table_new_statement(&own, missing, record);
	if (statement)
		run_statement(stream, statement);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

/* A batch can wait for a user's lock without end, and all other batches would wait behind us. */
static void
wait_for_batches(const Stream *stream)
{
	MemoryContext context = CurrentMemoryContext;
	int milliseconds = (int) Min(stream->timeout / 1000 + 1, PG_INT32_MAX);

	background_set_locally("lock_timeout", psprintf("%d", milliseconds));
	PG_TRY();
	{
		(void) table_lock_stream(stream, TABLE_LOCK_EVOLVE, ExclusiveLock, true);
	}
	PG_CATCH();
	{
		explain_error(context, "a batch that has run for longer than the stream's \"timeout\"");
	}
	PG_END_TRY();
}

void
table_evolve_between_batches(const Stream *stream, const Record *record)
{
	TargetSetup setup = {stream};

	wait_for_batches(stream);
	AcceptInvalidationMessages();
	background_set_locally("lock_timeout", DDL_LOCK_TIMEOUT);

	PushActiveSnapshot(GetTransactionSnapshot());
	setup.format_settings = stream_format(stream);
	setup.options = table_options_parse(stream, options_parse(setup.format_settings));
	table_evolve_in_place(&setup, record);
	PopActiveSnapshot();
}
