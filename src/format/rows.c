/*
 * rows.c
 *		The rows that a record holds, for code that has no table to match them with.
 *
 * A record can hold several values, a value can be a list, and each element can be a change event
 * with several rows.  table/change.c takes the same steps while it fills a table's columns.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "format/convert/paths.h"
#include "format/embedded.h"
#include "format/rows.h"

typedef struct Visit
{
	Reader *reader;
	const Record *record;
	RowsCallback callback;
	void *argument;
} Visit;

bool
rows_choose_splitting(Reader *reader, const Fields *fields, bool keeps_value)
{
	reader->takes_several =
		reader->source.options->rows || (!keeps_value && !fields->takes_whole_value);
	return !keeps_value && !fields_takes_array(fields);
}

const Value *
rows_find_list(Source *source, const Value *value, bool splits_arrays)
{
	const Value *path = source->options->rows;
	bool parses_strings;
	const Value *list;

	if (!path)
		return splits_arrays && value->kind == VALUE_ARRAY && value->size > 0 ? value : NULL;

	parses_strings = options_for_column(source->options, NULL).parse_json == true;
	list = paths_find(source, value, paths_steps(path), parses_strings);
	if (list && list->kind == VALUE_STRING && parses_strings)
		list = embedded_parse(source, list);

	/* Go, for one, writes an empty list as null.  A null has no elements either. */
	if (list && (list->kind == VALUE_ARRAY || list->kind == VALUE_NULL))
		return list;
	convert_point_at(source, list);
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			list ? errmsg("the value is not an array of rows")
				 : errmsg("the record has nothing at the path of \"rows\""),
			errhint("Check \"rows\" in format_options."));
}

static void
visit_events(const Visit *visit, const Value *value, const Value *whole)
{
	Event event = event_first(&visit->reader->source, visit->record, value);

	if (!options_has_change_events(visit->reader->source.options))
		event.whole = whole;
	do
	{
		CHECK_FOR_INTERRUPTS();
		if (event.kind != EVENT_NONE)
			visit->callback(visit->argument, &event);
	} while (event_next(&event));
}

static void
visit_values(const Visit *visit, bool splits_arrays)
{
	const Value *value;

	while ((value = reader_next(visit->reader)))
	{
		const Value *list = rows_find_list(&visit->reader->source, value, splits_arrays);

		if (!list)
			visit_events(visit, value, value);
		else
		{
			value_foreach (element, list)
				visit_events(visit, element, value);
		}
	}
}

void
rows_visit(Reader *reader, const Record *record, bool splits_arrays, RowsCallback callback,
		   void *argument)
{
	MemoryContext caller = CurrentMemoryContext;

	PG_TRY();
	{
		if (reader_open(reader, record))
			visit_values(&(Visit){reader, record, callback, argument}, splits_arrays);
	}
	PG_CATCH();
	{
		convert_rethrow(&reader->source, caller);
	}
	PG_END_TRY();
}
