/*
 * change.c
 *		What a record asks of the target: rows to write, delete or move.
 *
 * A ChangeReader decodes each record into Changes, and passes them to a callback.  It never touches
 * the table.  A record is taken apart in three steps:
 *
 *	record -> values	several for CSV lines, JSON lines, an array, or the option "rows"
 *	value -> events		by the envelope (format/event.c); a plain row is one write
 *	event -> changes	by the mode, in this file
 *
 * An upsert applies each event: for example, an update of the key becomes a move and then a write.
 * Any other mode appends one row for each event, which makes a history table.
 *
 * change_row.c fills a change's columns, and change_key.c completes its key from the record's key.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "format/row_key.h"
#include "format/rows.h"
#include "stream/table_name.h"
#include "table/change.h"
#include "table/change_key.h"
#include "table/path_check.h"

struct ChangeReader
{
	Target *target;
	const FormatOptions *options;
	ChangeCallback apply;
	void *argument;
	MemoryContext record_context; /* reset after each record */
	MemoryContext value_context;  /* reset after each of a record's values */
	MemoryContext event_context;  /* reset after each further event of a value */

	RowReader *rows;
	KeyReader *keys;
	bool splits_arrays; /* a value that is an array is a list of values */
	bool in_callback;	/* an error now is not about the record's fields */
	bool has_emitted;	/* for the current record */

	Change change;
	Change old; /* the key that a row had before an update or a delete */
};

static void
allocate_change(Change *change, int count)
{
	change->values = palloc0(count * sizeof(Datum));
	change->nulls = palloc(count * sizeof(bool));
	change->present = palloc(count * sizeof(bool));
}

ChangeReader *
table_change_create(Target *target, const FormatSettings *settings, const FormatOptions *options,
					ChangeCallback apply, void *argument)
{
	ChangeReader *changes = palloc0(sizeof(ChangeReader));
	RowReader *rows = table_row_create(target, settings, options);

	changes->target = target;
	changes->options = options;
	changes->apply = apply;
	changes->argument = argument;
	changes->record_context =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream record", ALLOCSET_DEFAULT_SIZES);
	changes->value_context =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream row", ALLOCSET_DEFAULT_SIZES);
	changes->rows = rows;
	changes->keys = table_record_key_create(rows);
	allocate_change(&changes->change, target->desc->natts);
	allocate_change(&changes->old, target->desc->natts);
	changes->change.old_values = changes->old.old_values = changes->old.values;
	if (!stream_is_routed(target->stream))
		table_path_check_single(target, options, rows->fields);
	if (rows->reader)
		changes->splits_arrays =
			rows_choose_splitting(rows->reader, rows->fields, rows->keeps_value);
	return changes;
}

/* Passes a change on.  The callback may blame an earlier record while it flushes. */
static void
emit(ChangeReader *changes, Change *change, ChangeKind kind)
{
	change->kind = kind;
	changes->in_callback = true;
	changes->apply(changes->argument, change);
	changes->in_callback = false;
	changes->has_emitted = true;
	changes->target->progress->culprit = change->record;
}

/*
 * Events about different rows arrive in the source's order only from a topic with one partition.
 * No record can prove that, so the user states it.  A record from another partition disproves it.
 */
static void
check_single_partition(const ChangeReader *changes)
{
	if (changes->options->single_partition && changes->change.record->partition != 0)
		ereport(ERROR, errcode(ERRCODE_KS_RETRY_FOREVER),
				errmsg("the record is from partition %d, but \"single_partition\" is set",
					   changes->change.record->partition),
				errhint("Remove that option from format_options."));
}

static void
read_truncate(ChangeReader *changes)
{
	/* Setting it aside would leave the table with rows that the source no longer has. */
	if (!changes->options->single_partition)
		ereport(
			ERROR,
			errcode(changes->target->stream->on_error == ON_ERROR_STOP ? ERRCODE_KS_BAD_RECORD
																	   : ERRCODE_KS_RETRY_FOREVER),
			errmsg("a truncate event cannot be applied in order with the other records"),
			errdetail(
				"Records with other keys or in other partitions may be ahead of it or behind."),
			errhint("For a topic with one partition, use ordering => 'partition' with "
					"\"single_partition\": true in format_options, and seek back to this record. "
					"Otherwise empty the table and load it again from after the event."));
	emit(changes, &changes->change, CHANGE_TRUNCATE);
}

/*
 * Debezium sends a change of key as a delete and a create, and the create lacks the large values
 * that did not change.  So the row is first moved to the key that the delete's header announces.
 */
static void
read_delete(ChangeReader *changes, const Event *event)
{
	table_row_read_key(changes->rows, &changes->old, event, event->before);
	table_record_key_of_delete(changes->keys, &changes->old, event);
	if (changes->options->single_partition &&
		table_record_key_announced(changes->keys, &changes->change))
	{
		int version = changes->target->version;

		/* A delete that is too old to remove the row must not move it either. */
		if (version >= 0)
		{
			changes->change.values[version] = changes->old.values[version];
			changes->change.nulls[version] = changes->old.nulls[version];
		}
		emit(changes, &changes->change, CHANGE_MOVE);
	}
	emit(changes, &changes->old, CHANGE_DELETE);
}

/* Whether an update changed the row's key.  If so, changes->old holds the former key. */
static bool
changes_key(ChangeReader *changes, const Event *event)
{
	Target *target = changes->target;
	Change *old = &changes->old;

	table_row_read_key(changes->rows, old, event, event->before);
	for (int i = 0; event->before_omits == OMISSION_UNCHANGED && i < target->key_count; i++)
	{
		int column = target->keys[i].column;

		if (!old->present[column])
		{
			old->values[column] = changes->change.values[column];
			old->nulls[column] = false;
		}
	}
	return table_record_key_missing(target, old) < 0 &&
		   !table_target_same_key(target, old->values, changes->change.values);
}

/*
 * With output_nulls=false, Maxwell leaves a NULL out of the row.  An update to NULL then shows only
 * in "old", which lists the columns that changed.  Call this just after reading the old row's key.
 */
static void
clear_columns_left_out(ChangeReader *changes)
{
	const Fields *fields = changes->rows->fields;
	Change *change = &changes->change;

	for (int i = 0; i < fields->desc->natts; i++)
	{
		if (fields->matched[i] && !change->present[i])
			table_row_fill(change, fields, &changes->rows->reader->source, i, NULL);
	}
}

static void
read_write(ChangeReader *changes, const Event *event)
{
	Change *change = &changes->change;

	table_row_read(changes->rows, change, event, event->after);
	if (event->is_mongodb)
		table_record_key_check_document(changes->keys, event->after);
	if (table_record_key_missing(changes->target, change) >= 0)
		table_record_key_require(changes->keys, change, event);
	if (event->before)
	{
		bool moves = changes_key(changes, event);

		if (changes->options->envelope == ENVELOPE_MAXWELL)
			clear_columns_left_out(changes);
		if (moves)
			emit(changes, change, CHANGE_MOVE);
	}
	emit(changes, change, change->unsent ? CHANGE_UPDATE : CHANGE_WRITE);
}

/* Whether a history table's row would show anything of an event that has no row. */
static bool
shows_event(const RowReader *rows, const Change *change)
{
	for (int i = 0; i < rows->target->desc->natts; i++)
	{
		if (change->present[i] && rows->fields->columns[i].origin != ORIGIN_ROW)
			return true;
	}
	return rows->keeps_value;
}

/* Appends a row for a change event.  A delete gives the old row, or else what its key holds. */
static void
append_history(ChangeReader *changes, const Event *event)
{
	Change *change = &changes->change;
	const Value *row = rows_of_event(event);
	bool has_key;

	table_row_read(changes->rows, change, event, row);
	if (change->unsent)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("the change event does not hold the value of column \"%s\"", change->unsent),
				errhint("Set the connector's capture.mode to change_streams_update_full."));
	has_key = (!row || event->after_omits == OMISSION_UNCHANGED) && event->kind != EVENT_TRUNCATE &&
			  changes->rows->fields->reads_row &&
			  table_record_key_fill(changes->keys, change, event);
	if (!row && !has_key && !shows_event(changes->rows, change))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("the %s holds no row, and fills no column",
					   event->kind == EVENT_TRUNCATE ? "truncate event" : "delete"),
				errhint("Add a column with a path that starts with \"$event\" or \"$key\" in "
						"\"paths\" in format_options, or a column kafka_value."));
	emit(changes, change, CHANGE_WRITE);
}

/* Refuses all but an insert from a source that has no key either. */
static void
check_keyless(const ChangeReader *changes, const Event *event)
{
	if (row_key_outline(changes->options, changes->change.record, event) != NIL)
		table_target_refuse_keyless(changes->target);
	if (event->kind == EVENT_WRITE && event->is_insert)
		return;
	ereport(ERROR, errcode(ERRCODE_KS_BAD_RECORD),
			errmsg("table \"%s\" has no primary key, so it can take only inserts",
				   get_rel_name(changes->target->oid)),
			event->kind == EVENT_WRITE && changes->options->envelope == ENVELOPE_FLATTENED
				? errdetail("A flattened record is an insert only if its \"__op\" says so. "
							"ExtractNewRecordState writes that with add.fields=op.")
				: errdetail("The record is %s, and nothing identifies its row.",
							event->kind == EVENT_WRITE ? "an update" : "a delete"),
			errhint("Give the source table a primary key, or name its unique columns in Debezium's "
					"message.key.columns. Add that primary key to this table too, and then retry "
					"the record."));
}

static void
read_event(ChangeReader *changes, const Event *event)
{
	if (event->kind == EVENT_NONE)
		return;
	if (changes->target->is_keyless && event->kind == EVENT_TRUNCATE)
	{
		check_single_partition(changes);
		read_truncate(changes);
		return;
	}
	if (changes->target->is_keyless)
		check_keyless(changes, event);
	if (!changes->target->upsert)
	{
		append_history(changes, event);
		return;
	}

	check_single_partition(changes);
	if (event->kind == EVENT_TRUNCATE)
		read_truncate(changes);
	else if (event->kind == EVENT_DELETE)
		read_delete(changes, event);
	else
		read_write(changes, event);
}

/* `whole` is where a plain row's "$event" paths start. */
static void
read_value(ChangeReader *changes, const Value *value, const Value *whole)
{
	MemoryContext caller;
	Event event;

	if (!options_has_change_events(changes->options))
	{
		event = (Event){EVENT_WRITE, .whole = whole, .after = value};
		read_write(changes, &event);
		return;
	}

	event = event_first(&changes->rows->reader->source, changes->change.record, value);
	read_event(changes, &event);
	if (event.remaining == 0)
		return;
	if (!changes->event_context)
		changes->event_context = AllocSetContextCreate(GetMemoryChunkContext(changes),
													   "kafkastream event", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(changes->event_context);
	while (event_next(&event))
	{
		CHECK_FOR_INTERRUPTS();
		read_event(changes, &event);
		MemoryContextReset(changes->event_context);
	}
	MemoryContextSwitchTo(caller);
}

static void
read_tombstone(ChangeReader *changes)
{
	const FormatOptions *options = changes->options;
	RowReader *rows = changes->rows;
	Change *change = &changes->change;
	Event event = {EVENT_DELETE};

	/* Except under 'flattened', a delete event comes first, and the tombstone only repeats it. */
	bool repeats = options_has_change_events(options) && options->envelope != ENVELOPE_FLATTENED;

	if (options->ignore_tombstones || (repeats && changes->target->upsert && !change->record->key))
		return;
	if (changes->target->is_keyless && (change->record->key || !repeats))
		check_keyless(changes, &event);
	if (changes->target->upsert)
	{
		table_row_read_key(rows, change, &event, NULL);
		if (!repeats)
			table_record_key_require(changes->keys, change, &event);
		else if (table_record_key_missing(changes->target, change) >= 0)
			(void) table_record_key_fill(changes->keys, change, &event);

		/* If the target's key is not the source's, only the event's old row could find the row. */
		emit(changes, change,
			 table_record_key_missing(changes->target, change) < 0 ? CHANGE_DELETE : CHANGE_NONE);
	}
	else if (repeats)
		emit(changes, change, CHANGE_NONE);
	else if (options_has_change_events(options))
		append_history(changes, &event);
	else if (rows->keeps_value || !rows->reader)
	{
		table_row_read(rows, change, &event, NULL);
		emit(changes, change, CHANGE_WRITE);
	}
	else
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("the record is a tombstone, and has no value to insert"),
				errhint("Use mode 'upsert' to delete the row, or set \"tombstones\": \"ignore\" in "
						"format_options."));
}

static void
read_record(ChangeReader *changes, const Record *record)
{
	Reader *reader = changes->rows->reader;
	const Value *value;

	if (reader ? !reader_open(reader, record) : !record->value)
	{
		read_tombstone(changes);
		return;
	}
	if (!reader)
	{
		read_write(changes, &(Event){EVENT_WRITE});
		return;
	}

	changes->has_emitted = false;
	while ((value = reader_next(reader)))
	{
		const Value *list = rows_find_list(&reader->source, value, changes->splits_arrays);

		MemoryContextSwitchTo(changes->value_context);
		if (!list)
			read_value(changes, value, value);
		else
		{
			value_foreach (element, list)
			{
				CHECK_FOR_INTERRUPTS();
				read_value(changes, element, value);
				MemoryContextReset(changes->value_context);
			}
		}
		MemoryContextSwitchTo(changes->record_context);
		MemoryContextReset(changes->value_context);
	}

	/* A record that holds only a CSV header line still goes on to the later stages. */
	if (!changes->has_emitted && reader->format != FORMAT_CSV)
		emit(changes, &changes->change, CHANGE_NONE);
}

void
table_change_read(ChangeReader *changes, const Record *record)
{
	MemoryContext caller = CurrentMemoryContext;

	CHECK_FOR_INTERRUPTS();
	changes->in_callback = false;
	changes->target->progress->culprit = record;
	changes->change.record = changes->old.record = record;
	PG_TRY();
	{
		MemoryContextSwitchTo(changes->record_context);
		read_record(changes, record);
		MemoryContextReset(changes->record_context);
	}
	PG_CATCH();
	{
		if (changes->rows->reader && !changes->in_callback)
			convert_rethrow(&changes->rows->reader->source, caller);
		PG_RE_THROW();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
}
