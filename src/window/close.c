/*
 * close.c
 *		Closes the windows that the watermark has passed.
 *
 * One transaction lists the windows that are due, inserts the view's rows for them into the result
 * table, forwards those rows, and deletes the chunks that no open window needs.  Our caller stores
 * how far we got in the same transaction, so each window is closed exactly once.
 *
 * After an outage, a million windows can be due, and we do not know what the query costs.  So we
 * close them in the order of their ends, in steps of 1, 8, 64 and so on, each with one statement.
 * The transaction ends once it has done enough or taken long enough, and the next goes on from
 * there.  A step ends at a point in time, so it never splits the sessions that end at one instant.
 *
 * A step after the first runs in a subtransaction.  If it fails or exceeds the stream's timeout, we
 * commit the steps before it and let the next transaction start small again.  So all windows before
 * a failing one get closed, and the error that finally comes out names that window alone.  The
 * exception is a deferred constraint of the result table, which fails all of a transaction's steps.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xact.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "common/clock.h"
#include "common/internal.h"
#include "runtime/user_code.h"
#include "stream/changes.h"
#include "stream/table_name.h"
#include "table/target.h"
#include "time/watermark_call.h"
#include "window/close.h"
#include "window/forward.h"
#include "window/statement.h"
#include "window/view.h"

/* A statement or a transaction has done enough at any of these.  One window may have more rows. */
#define MOST_WINDOWS 10000
#define MOST_ROWS 500000
#define MOST_CHUNKS 100000 /* that were looked at for the end of a session */

#define MOST_TIME MILLISECONDS(250)
#define STEP_GROWTH 8

/* One transaction. */
typedef struct Closing
{
	const Stream *stream;
	Oid view;
	int64 closed_windows;
	int64 closed_rows;

	/* The current step. */
	int step_size;
	Store *store;
	WindowList due;
} Closing;

/* close_windows() takes a lock on the view that conflicts with this one. */
TimestampTz
close_hold_off(const Stream *stream, Oid view)
{
	Snapshot snapshot;
	TimestampTz reached;

	LockRelationOid(view, ShareLock);
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	reached = watermark_call_reached_in(stream->id, changes_partition(stream->id), snapshot);
	UnregisterSnapshot(snapshot);
	return reached;
}

/* Locks the result table, and checks it as any stream's target is checked. */
static Oid
lock_result_table(const Stream *stream)
{
	static const TargetOptions options = {.all = {.mode = TARGET_INSERT}};
	Oid table = stream_find_table(stream->target, RowExclusiveLock, true);

	if (!OidIsValid(table))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("result table %s does not exist", stream->target),
				errhint("Create it again, or give its new name to alter_stream() as \"target\"."));
	relation_close(
		table_target_open(&(TargetSetup){.stream = stream, .options = &options}, table)->relation,
		NoLock);
	return table;
}

static char *
list_columns(const Stream *stream, Oid table, TupleDesc columns)
{
	StringInfoData list;

	initStringInfo(&list);
	for (int i = 0; i < columns->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(columns, i);
		const char *name = quote_identifier(NameStr(column->attname));

		if (get_attnum(table, NameStr(column->attname)) <= 0)
			ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
					errmsg("result table %s has no column %s", stream->target, name),
					errhint("Run ALTER TABLE %s ADD %s %s.", stream->target, name,
							format_type_with_typemod(column->atttypid, column->atttypmod)));
		appendStringInfo(&list, "%s%s", i > 0 ? ", " : "", name);
	}
	return list.data;
}

/* With forward_to, the statement also returns the rows.  RETURNING would lose a trigger's. */
static void
write_results(const Stream *stream, Oid view, const WindowList *windows)
{
	Oid table = lock_result_table(stream);
	Relation relation = relation_open(view, AccessShareLock);
	TupleDesc columns = CreateTupleDescCopy(RelationGetDescr(relation));
	char *insert = psprintf("INSERT INTO %s (%s)", stream_quote_table(table),
							list_columns(stream, table, columns));
	char *sql = stream->forward_to ? psprintf("WITH result AS MATERIALIZED (TABLE %s), "
											  "written AS (%s TABLE result) TABLE result",
											  stream_quote_table(view), insert)
								   : psprintf("%s TABLE %s", insert, stream_quote_table(view));
	Forwarder *forwarder = stream->forward_to ? forward_create(stream, columns) : NULL;
	Query *query =
		parse_analyze_fixedparams(linitial(raw_parser(sql, RAW_PARSE_DEFAULT)), sql, NULL, 0, NULL);

	relation_close(relation, NoLock);
	statement_run(query, stream->id, windows, forwarder ? forward_row : NULL, forwarder);
	if (forwarder)
		forward_flush(forwarder);
}

void
close_check(const Stream *stream, Oid view)
{
	write_results(stream, view, &(WindowList){0});
}

/* Error context callback. */
static void
name_windows(void *argument)
{
	const WindowList *due = argument;
	char *first = pstrdup(timestamptz_to_str(DatumGetTimestampTz(due->ends[0])));

	if (due->count == 1)
		errcontext("closing the window that ends at %s", first);
	else
		errcontext("closing %d windows that end from %s to %s", due->count, first,
				   timestamptz_to_str(DatumGetTimestampTz(due->ends[due->count - 1])));
}

static void
close_due(Closing *closing)
{
	ErrorContextCallback callback = {error_context_stack, name_windows, &closing->due};

	if (closing->due.count == 0)
		return;
	error_context_stack = &callback;
	write_results(closing->stream, closing->view, &closing->due);
	error_context_stack = callback.previous;
	closing->closed_windows += closing->due.count;
	closing->closed_rows += closing->due.row_count;
	closing->due = (WindowList){0};
}

static bool
is_enough(int64 windows, int64 rows)
{
	return windows >= MOST_WINDOWS || rows >= MOST_ROWS;
}

static bool
step_is_full(const Closing *closing)
{
	return closing->due.count >= closing->step_size ||
		   is_enough(closing->closed_windows + closing->due.count,
					 closing->closed_rows + closing->due.row_count);
}

/* A fixed window is due once the watermark has reached its end. */
static void
close_fixed_windows(Closing *closing, Advance *advance)
{
	TimestampTz reached = advance->from;
	TimestampTz until = advance->to;
	ChunkScan *scan;
	Window window;

	advance->next = DT_NOEND;
	while (find_fixed_window(closing->store, closing->stream, reached, until, &window))
	{
		if (window.end > until)
		{
			advance->next = window.end;
			advance->to = Min(advance->to, window.end - 1);
			break;
		}
		statement_add_window(&closing->due, &window);
		reached = window.end;
		if (step_is_full(closing))
			until = reached;
	}
	close_due(closing);

	scan = store_scan_by_time(closing->store, advance->from, advance->to);
	while (store_next(scan, ForwardScanDirection))
		store_delete(scan);
}

/* A session is due once the watermark is past its end, since a record at its end would join it. */
static void
close_sessions(Closing *closing, Advance *advance)
{
	ChunkScan *scan = store_scan_by_time(closing->store, advance->from, DT_NOEND);
	MemoryContext list_context =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream sessions", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(list_context);
	TimestampTz reached = advance->from;
	const Chunk *chunk;

	advance->next = DT_NOEND;
	for (int64 seen = 0; (chunk = store_next(scan, ForwardScanDirection)); seen++)
	{
		TimestampTz end = chunk->extent.last_at;

		if (end >= advance->to || (end > reached && (step_is_full(closing) || seen >= MOST_CHUNKS)))
		{
			advance->next = end + 1;
			advance->to = Min(advance->to, end);
			break;
		}
		reached = end;
		if (find_ends_session(closing->store, closing->stream, chunk))
		{
			Window session = find_session(closing->store, closing->stream, chunk, true);

			statement_add_window(&closing->due, &session);
		}
		if (is_enough(closing->due.count, closing->due.row_count))
		{
			close_due(closing);
			MemoryContextReset(list_context);
		}
	}
	close_due(closing);
	MemoryContextSwitchTo(caller);
}

static void
take_step(Closing *closing, Advance *step)
{
	CommandCounterIncrement();
	PushActiveSnapshot(GetLatestSnapshot());
	closing->store =
		store_open(closing->stream->id, step->partition, GetActiveSnapshot(), RowExclusiveLock);
	if (closing->stream->gap > 0)
		close_sessions(closing, step);
	else
		close_fixed_windows(closing, step);
	store_close(closing->store);
	PopActiveSnapshot();
	CommandCounterIncrement();
}

/* Returns false if the step has failed, and has been rolled back.  A user's cancel is passed on. */
static bool
try_step(Closing *closing, Advance *step)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		take_step(closing, step);
		ReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;

	if (error && error->sqlerrcode == ERRCODE_QUERY_CANCELED && !user_code_forgive_timeout())
		ReThrowError(error);
	return !error;
}

void
close_windows(const Stream *stream, Oid view, Advance *advance)
{
	Closing closing = {stream, view, .step_size = 1};
	TimestampTz goal = advance->to;
	Instant started_at;

	LockRelationOid(view, RowExclusiveLock);
	started_at = clock_now();
	take_step(&closing, advance);
	while (advance->to < goal && closing.step_size < MOST_WINDOWS &&
		   !is_enough(closing.closed_windows, closing.closed_rows) &&
		   clock_now() - started_at < MOST_TIME)
	{
		Advance step = {advance->to, goal, .partition = advance->partition};

		closing.step_size *= STEP_GROWTH;
		if (!try_step(&closing, &step))
			break;
		advance->to = step.to;
		advance->next = step.next;
	}
}
