/*
 * survey.c
 *		Reads a sample as a stream would, and counts what decides the table's design.
 *
 * Maxwell and Canal send the changes of all tables to one topic by default.  One table cannot hold
 * them all, so a first pass finds the source table with the most events, and we survey only that.
 */
#include "postgres.h"

#include "api/infer/survey.h"
#include "format/names.h"
#include "format/row_key.h"
#include "format/rows.h"

#define MAX_TABLES 1000

typedef struct Pass
{
	Survey *survey;
	MemoryContext context;
	bool reads_keys;
	bool has_odd_key; /* some row has no key, or one with other fields than the first row's */

	/* For the current record. */
	Reader *reader;
	const Record *record;
	int rows;
	bool has_non_row;
} Pass;

static Reader *
open_reader(const Survey *survey)
{
	Reader *reader = reader_create(survey->options, RECORD_VALUE, survey->options->format, NULL);

	reader->takes_several = true;
	return reader;
}

/* A string field in the database's encoding, or NULL. */
static char *
text_field(const Value *object, const char *name)
{
	const Value *field = value_member(object, name);
	text *converted = field && value_is_text(field)
						  ? record_bytes_to_text(field->bytes, (int) field->size)
						  : NULL;

	return converted ? text_to_cstring(converted) : NULL;
}

/* The table that an event is about, or NULL if it names none or there are too many. */
static SourceTable *
find_table(const Pass *pass, const Event *event)
{
	Survey *survey = pass->survey;
	char *database = text_field(event->whole, "database");
	char *name = text_field(event->whole, "table");
	MemoryContext caller;
	SourceTable *table;
	ListCell *cell;

	if (!database || !name)
		return NULL;
	foreach (cell, survey->tables)
	{
		table = lfirst(cell);
		if (strcmp(table->name, name) == 0 && strcmp(table->database, database) == 0)
			return table;
	}
	if (list_length(survey->tables) == MAX_TABLES)
		return NULL;
	caller = MemoryContextSwitchTo(pass->context);
	table = palloc(sizeof(SourceTable));
	*table = (SourceTable){pstrdup(database), pstrdup(name)};
	survey->tables = lappend(survey->tables, table);
	MemoryContextSwitchTo(caller);
	return table;
}

static void
count_event(void *argument, const Event *event)
{
	SourceTable *table = find_table(argument, event);

	if (table)
		table->events++;
}

static void
count_tables(void *argument, const Record *record)
{
	rows_visit(open_reader(((Pass *) argument)->survey), record, true, count_event, argument);
}

static void
choose_table(Pass *pass, const Sample *sample)
{
	Survey *survey = pass->survey;
	ListCell *cell;

	(void) sample_try_each(sample->values, count_tables, pass, PG_INT32_MAX, NULL);
	if (list_length(survey->tables) < 2)
		return;
	foreach (cell, survey->tables)
	{
		const SourceTable *table = lfirst(cell);

		if (!survey->table || table->events > survey->table->events)
			survey->table = table;
	}
}

static Outline *
find_key_field(List *key, Span name)
{
	ListCell *cell;

	foreach (cell, key)
	{
		if (names_equal(((Outline *) lfirst(cell))->name, name))
			return lfirst(cell);
	}
	return NULL;
}

static void
survey_key(Pass *pass, const Event *event)
{
	Survey *survey = pass->survey;
	List *fields = row_key_outline(survey->options, pass->record, event);
	bool is_first = survey->key == NIL;
	MemoryContext caller = MemoryContextSwitchTo(pass->context);
	ListCell *cell;

	pass->has_odd_key = fields == NIL || list_length(fields) > INDEX_MAX_KEYS ||
						(!is_first && list_length(fields) != list_length(survey->key));
	foreach (cell, pass->has_odd_key ? NIL : fields)
	{
		const Outline *field = lfirst(cell);
		Outline *kept = find_key_field(survey->key, field->name);

		if (!kept && is_first)
		{
			kept = palloc(sizeof(Outline));
			*kept =
				(Outline){{memcpy(palloc(field->name.size), field->name.bytes, field->name.size),
						   field->name.size},
						  .is_declared = field->is_declared};
			survey->key = lappend(survey->key, kept);
		}
		if (kept)
			kept->type = outline_common_type(kept->type, field->type);
		pass->has_odd_key |= !kept;
	}
	MemoryContextSwitchTo(caller);
}

static void
survey_event(void *argument, const Event *event)
{
	Pass *pass = argument;
	Survey *survey = pass->survey;
	const Value *row = rows_of_event(event);

	if (survey->table && find_table(pass, event) != survey->table)
		return;
	if (event->kind == EVENT_TRUNCATE)
	{
		survey->truncates++;
		return;
	}
	pass->rows++;
	survey->is_mongodb |= event->is_mongodb;
	survey->has_schema |= outline_schema_id(pass->reader) != 0 && !event->is_mongodb;
	if (pass->reads_keys && !pass->has_odd_key)
		survey_key(pass, event);

	if (row && row->kind == VALUE_OBJECT && row->logical == LOGICAL_NONE)
		columns_add_row(survey->columns, pass->reader, event, row,
						event->kind == EVENT_DELETE && event->before_may_be_padded &&
							pass->record->key);
	else if (row && (row != pass->reader->source.document.values || row->kind != VALUE_ARRAY))
		pass->has_non_row = true;
}

static void
survey_record(void *argument, const Record *record)
{
	Pass *pass = argument;
	Survey *survey = pass->survey;
	const Value *value;

	pass->reader = open_reader(survey);
	pass->record = record;
	pass->rows = 0;
	pass->has_non_row = false;
	if (!reader_open(pass->reader, record))
	{
		survey->tombstones++;
		return;
	}
	if (!(value = reader_next(pass->reader)))
		return;
	columns_add_whole(&survey->whole, pass->reader, value);
	survey->lists += value->kind == VALUE_ARRAY;
	survey->empty_lists += value->kind == VALUE_ARRAY && value->size == 0;
	survey->with_lines += pass->reader->rest.size > 0;

	rows_visit(pass->reader, record, true, survey_event, pass);
	survey->with_several_rows += pass->rows > 1;
	survey->not_rows += pass->has_non_row;
}

Survey *
survey_sample(const Sample *sample)
{
	Survey *survey = palloc0(sizeof(Survey));
	Pass pass = {survey, CurrentMemoryContext};

	survey->options = sample_options(sample, sample->format, sample->envelope, false);
	survey->columns = columns_create();
	if (survey->options->envelope == ENVELOPE_MAXWELL ||
		survey->options->envelope == ENVELOPE_CANAL)
		choose_table(&pass, sample);

	/* Keys that no format reads must not make their records unreadable. */
	pass.reads_keys = sample->key_format || sample->keys == NIL;
	survey->unreadable =
		sample_try_each(sample->records, survey_record, &pass, PG_INT32_MAX, &survey->failure);
	if (pass.has_odd_key)
		survey->key = NIL;
	return survey;
}
