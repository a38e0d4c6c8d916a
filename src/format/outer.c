/*
 * outer.c
 *		The columns whose paths lead out of the row: to the key, a header or the change event.
 *
 *	["$key"], ["$key", "id"]	the record's key as key_format reads it, or a field of that key
 *	["$headers", "trace"]		the last header of that name; further steps read it as JSON
 *	["$event", "op"]			a field of the change event, or of the value that "rows" splits
 *
 * The key and the headers are documents apart from the value, so each has a Source of its own.  An
 * error then names the field in the right document.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "format/embedded.h"
#include "format/names.h"
#include "format/outer.h"
#include "format/reader.h"

struct OuterPaths
{
	const Fields *fields;
	List *columns[ORIGINS]; /* the columns that read from each origin */
	Reader *key_reader;
	Source headers;

	/* What the "$event" paths lead to, for each of those columns, in the value with this serial. */
	List *found;
	uint64 found_in;
	MemoryContext found_context;
};

static const Value null = {.kind = VALUE_NULL, .span = 1};

OuterPaths *
outer_create(const FormatOptions *options, const Fields *fields)
{
	OuterPaths *outer = NULL;

	for (int i = 0; i < fields->desc->natts; i++)
	{
		Origin origin = fields->columns[i].origin;

		if (origin == ORIGIN_ROW)
			continue;
		if (!outer)
			outer = palloc0(sizeof(OuterPaths));
		outer->columns[origin] = lappend_int(outer->columns[origin], i);
	}
	if (!outer)
		return NULL;

	outer->fields = fields;
	outer->found_context =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream paths", ALLOCSET_SMALL_SIZES);
	outer->key_reader = reader_create(options, RECORD_KEY, options->key_format, NULL);
	outer->key_reader->refuses_nul = true;
	outer->headers.options = options;
	outer->headers.field = RECORD_HEADERS;
	outer->headers.document.allocator = convert_allocator();
	return outer;
}

static bool
is_wanted(OuterRow row, int column)
{
	return !row.wanted || row.wanted[column];
}

static void
fill(const OuterPaths *outer, Source *source, OuterRow row, int index, const Value *value)
{
	const Column *column = &outer->fields->columns[index];

	if (!value)
		return;
	if (source->options->json_null && value_is_text(value) &&
		value_equals(value, source->options->json_null))
		value = &null;
	if (column->is_key)
		fields_check_key(column, source, value);
	row.values[index] = convert_value(column->converter, source, value, &row.nulls[index]);
	row.present[index] = true;
}

/* Follows a column's steps, after the first `skipped`. */
static const Value *
follow(const Column *column, Source *source, const Value *start, int skipped)
{
	Steps steps = {column->steps.first + skipped, column->steps.count - skipped};

	return paths_find(source, start, steps, column->converter->column.parse_json == true);
}

static Value
as_bytes(const char *bytes, int size)
{
	return (Value){.kind = VALUE_BYTES, .span = 1, .size = size, .bytes = bytes};
}

/* The key is parsed only if a column needs more than its bytes. */
static void
fill_from_key(OuterPaths *outer, const Record *record, OuterRow row)
{
	Reader *reader = outer->key_reader;
	const Value *key = NULL;
	ListCell *cell;

	foreach (cell, outer->columns[ORIGIN_KEY])
	{
		int index = lfirst_int(cell);
		const Column *column = &outer->fields->columns[index];
		bool is_text = record->key && reader->format == FORMAT_TEXT;

		if (!is_wanted(row, index))
			continue;
		if (is_text && column->steps.count > 0)
			ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
					errmsg("a path leads into the key, but key_format 'text' has no fields"),
					errhint("Set key_format to 'json', 'avro' or 'protobuf'."));
		if (is_text && column->converter->type == BYTEAOID)
		{
			Value bytes = as_bytes(VARDATA(record->key), (int) VARSIZE(record->key) - VARHDRSZ);

			fill(outer, &reader->source, row, index, &bytes);
			continue;
		}
		if (!key && (!reader_open(reader, record) || !(key = reader_next(reader))))
			key = &null;
		fill(outer, &reader->source, row, index, follow(column, &reader->source, key, 0));
	}
}

static Value *
append(Document *document, const char *name, uint32 name_size)
{
	Value *value = value_append(document, name, name_size);

	if (!value)
		convert_refuse_limit(document);
	return value;
}

static bool
is_plain_text(const char *bytes, int size)
{
	Document scratch = {0};

	return value_check_text(&scratch, bytes, size) && !scratch.has_nul;
}

/*
 * Builds the document {"$headers": {name: value, ...}}, and returns the inner object.  A value is
 * text without a type if it can be, and otherwise bytes.
 */
static const Value *
read_headers(Source *source, const Record *record)
{
	Document *document = &source->document;
	RecordHeader header;
	uint32 cursor = 0;

	value_reset(document);
	append(document, NULL, 0)->kind = VALUE_OBJECT;
	append(document, "$headers", strlen("$headers"))->kind = VALUE_OBJECT;
	while (record_next_header(record, &cursor, &header))
	{
		Value *value;

		CHECK_FOR_INTERRUPTS();
		if (!is_plain_text(header.name, header.name_size))
			continue;
		value = append(document, header.name, header.name_size);
		if (!header.value)
			continue;
		value->kind = is_plain_text(header.value, header.value_size) ? VALUE_CELL : VALUE_BYTES;
		value->bytes = header.value;
		value->size = header.value_size;
	}
	document->values[0].size = 1;
	document->values[0].span = document->count;
	document->values[1].size = document->count - 2;
	document->values[1].span = document->count - 1;
	source->text_needs_care = GetDatabaseEncoding() != PG_UTF8;
	return &document->values[1];
}

/* Kafka lets a header's name repeat, and the last one counts.  An exact name comes first. */
static const Value *
find_header(const Value *headers, const Value *step)
{
	const Value *exact = NULL;
	const Value *alike = NULL;

	value_foreach (header, headers)
	{
		if (names_equal(names_of_field(header), span_of_value(step)))
			exact = header;
		else if (names_alike(names_of_field(header), span_of_value(step)))
			alike = header;
	}
	return exact ? exact : alike;
}

static void
fill_from_headers(OuterPaths *outer, const Record *record, OuterRow row)
{
	Source *source = &outer->headers;
	const Value *headers = read_headers(source, record);
	ListCell *cell;

	foreach (cell, outer->columns[ORIGIN_HEADERS])
	{
		int index = lfirst_int(cell);
		const Column *column = &outer->fields->columns[index];
		const Value *value = headers;
		Value bytes;

		if (!is_wanted(row, index) ||
			(column->steps.count > 0 && !(value = find_header(headers, column->steps.first))))
			continue;
		source->current = value;
		if (column->steps.count > 1 && value->kind != VALUE_NULL)
			value = follow(column, source, embedded_parse(source, value), 1);
		else if (value->kind == VALUE_CELL && column->converter->type == BYTEAOID)
		{
			bytes = as_bytes(value->bytes, (int) value->size);
			value = &bytes;
		}
		fill(outer, source, row, index, value);
	}
	source->current = NULL;
}

/* Runs one of the two functions above, and blames an error on a field of `source`. */
static void
fill_from(void (*function)(OuterPaths *, const Record *, OuterRow), Source *source,
		  OuterPaths *outer, const Record *record, OuterRow row)
{
	MemoryContext caller = CurrentMemoryContext;

	PG_TRY();
	{
		function(outer, record, row);
	}
	PG_CATCH();
	{
		convert_rethrow(source, caller);
	}
	PG_END_TRY();
}

/*
 * Follows the path of the nth "$event" column.  All rows of a record usually share its whole value,
 * and a path can parse a large string.  So for that value we follow each path only once.
 */
static const Value *
follow_in_event(OuterPaths *outer, int nth, Source *source, const Value *event)
{
	const Column *columns = outer->fields->columns;
	List *indexes = outer->columns[ORIGIN_EVENT];

	if (event != source->document.values || !source->options->rows)
		return follow(&columns[list_nth_int(indexes, nth)], source, event, 0);
	if (outer->found_in != source->serial)
	{
		MemoryContext caller = MemoryContextSwitchTo(outer->found_context);
		ListCell *cell;

		MemoryContextReset(outer->found_context);
		outer->found = NIL;
		foreach (cell, indexes)
			outer->found =
				lappend(outer->found,
						unconstify(Value *, follow(&columns[lfirst_int(cell)], source, event, 0)));
		outer->found_in = source->serial;
		MemoryContextSwitchTo(caller);
	}
	return list_nth(outer->found, nth);
}

void
outer_fill(OuterPaths *outer, const Record *record, Source *source, const Value *event,
		   OuterRow row)
{
	ListCell *cell;

	if (outer->columns[ORIGIN_KEY] != NIL)
		fill_from(fill_from_key, &outer->key_reader->source, outer, record, row);
	if (outer->columns[ORIGIN_HEADERS] != NIL)
		fill_from(fill_from_headers, &outer->headers, outer, record, row);
	foreach (cell, outer->columns[ORIGIN_EVENT])
	{
		int index = lfirst_int(cell);

		if (event && is_wanted(row, index))
			fill(outer, source, row, index,
				 follow_in_event(outer, foreach_current_index(cell), source, event));
	}
}
