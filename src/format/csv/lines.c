/*
 * lines.c
 *		A CSV record's lines as objects, their cells named by a header line or by position.
 *
 * csv.c splits a record into lines and cells.  This file names the cells, so that the rest of the
 * code can treat a line as it does a JSON object: under the header line "id,name", the line "1,a"
 * becomes {"id": 1, "name": "a"}.  Without a header line, the names come from the option "columns",
 * or else from the table.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "format/csv/lines.h"
#include "format/names.h"

/* The delimiters that a hint may suggest. */
#define DELIMITERS ",;\t|"

struct Lines
{
	const FormatOptions *options;
	const Fields *fields;
	Header header;
	const Value *fixed_names; /* an array; a null in it leaves a cell out */

	Document document;
	Span text;
	const Value *names;
	uint32 needed; /* cells in a line: one for each name, less a header line's padding */
	const Value *next;
};

/* The names of the columns that a record can fill, in the table's order. */
static const Value *
names_of_columns(const Fields *fields)
{
	Value *names = palloc0((fields->desc->natts + 1) * sizeof(Value));

	for (int i = 0; i < fields->desc->natts; i++)
	{
		const Column *column = &fields->columns[i];

		if (column->converter)
			names[++names->size] = (Value){.kind = VALUE_STRING,
										   .span = 1,
										   .size = strlen(column->name),
										   .bytes = column->name};
	}
	names->kind = VALUE_ARRAY;
	names->span = names->size + 1;
	return names;
}

Lines *
lines_create(const FormatOptions *options, RecordField field, const Fields *fields)
{
	Lines *lines = palloc0(sizeof(Lines));

	lines->options = options;
	lines->fields = fields;
	lines->document.allocator = convert_allocator();
	if (field == RECORD_VALUE)
	{
		lines->header = options->header;
		lines->fixed_names = options->columns;
	}
	if (!lines->fixed_names && fields)
		lines->fixed_names = names_of_columns(fields);
	return lines;
}

/* A hint that names the delimiter that the text seems to have, or else `otherwise`. */
static const char *
delimiter_hint(const Lines *lines, Span text, const char *otherwise)
{
	static const char candidates[] = DELIMITERS;
	int counts[sizeof(candidates)] = {0};
	int best = 0;

	for (int i = 0; i < Min(text.size, 4096); i++)
	{
		const char *found = strchr(candidates, text.bytes[i]);

		if (found && *found && ++counts[found - candidates] > counts[best])
			best = (int) (found - candidates);
	}
	if (counts[best] == 0 || candidates[best] == lines->options->csv.delimiter)
		return otherwise;
	return psprintf("If the cells are separated by \"%1$s\", set \"delimiter\": \"%1$s\" in "
					"format_options. %2$s",
					candidates[best] == '\t' ? "\\t" : pnstrdup(&candidates[best], 1), otherwise);
}

static bool
is_empty(const Value *cell)
{
	return cell->kind == VALUE_NULL || convert_trim(cell->bytes, (int) cell->size).size == 0;
}

/* Whether the line is padding, such as ",,".  Among rows, one that spells out its nulls is not. */
static bool
is_padding(const Value *line, bool among_rows)
{
	value_foreach (cell, line)
	{
		if (!is_empty(cell) || (among_rows && cell->kind == VALUE_NULL && cell->size > 0))
			return false;
	}
	return true;
}

/* Whether the line names the same cells as `names`, in the same order. */
static bool
repeats_names(const Lines *lines, const Value *line)
{
	const Value *names = lines->names;
	bool any = false;

	for (uint32 i = 1; i <= lines->needed; i++)
	{
		if (names[i].kind == VALUE_NULL)
			continue;
		if (i > line->size || !fields_alike(&line[i], &names[i]))
			return false;
		any = true;
	}
	return any;
}

/* Whether every cell names a column, in whatever order.  One cell alone is too weak a sign. */
static bool
names_columns(const Lines *lines, const Value *line)
{
	int count = 0;

	value_foreach (cell, line)
	{
		if (cell->kind == VALUE_NULL)
			continue;
		if (!lines->fields || fields_find(lines->fields, cell->bytes, cell->size) < 0)
			return false;
		count++;
	}
	return count > 1;
}

/* Whether a header's cell holds several names, of which one would fill a column. */
static bool
hides_column(const Lines *lines, Span cell)
{
	int start = 0;

	for (int i = 0; i <= cell.size; i++)
	{
		if (i < cell.size && (cell.bytes[i] == '\0' || !strchr(DELIMITERS, cell.bytes[i])))
			continue;
		CHECK_FOR_INTERRUPTS();
		if (fields_reads(lines->fields, convert_trim(cell.bytes + start, i - start)))
			return true;
		start = i + 1;
	}
	return false;
}

/* With the wrong delimiter, "a;b" is one cell, and its lines would fill no column. */
static void
check_header(const Lines *lines, const Value *line)
{
	const Value *hiding = NULL;

	if (!lines->fields)
		return;
	value_foreach (cell, line)
	{
		CHECK_FOR_INTERRUPTS();
		if (cell->kind == VALUE_NULL)
			continue;
		if (fields_reads(lines->fields, span_of_value(cell)))
			return;
		if (!hiding && hides_column(lines, span_of_value(cell)))
			hiding = cell;
	}
	if (hiding)
		ereport(ERROR, errcode(ERRCODE_BAD_COPY_FILE_FORMAT),
				errmsg("the header line names no column, but its cell \"%s\" holds several names",
					   convert_printable(hiding->bytes, hiding->size)),
				errhint("%s", delimiter_hint(lines, span_of_value(hiding),
											 "Otherwise map the cell with \"paths\".")));
}

/* Takes the cells' names from the first line that is not empty. */
static void
take_header(Lines *lines)
{
	const Value *root = lines->document.values;
	const Value *end = root + root->span;
	const Value *line = lines->next;

	while (line + line->span < end && is_padding(line, false))
		line += line->span;
	value_foreach (cell, line)
	{
		Span name = convert_trim(cell->bytes, cell->kind == VALUE_NULL ? 0 : (int) cell->size);

		cell->bytes = name.bytes;
		cell->size = name.size;
		cell->kind = name.size ? VALUE_CELL : VALUE_NULL;
	}
	check_header(lines, line);
	lines->names = line;
	lines->needed = line->size;
	while (lines->needed > 0 && line[lines->needed].kind == VALUE_NULL)
		lines->needed--;
	lines->next = line + line->span;

	/* If a file was sent a line a record, taking each line for a header would drop every line. */
	if (lines->next == end && !names_columns(lines, line))
		ereport(
			ERROR, errcode(ERRCODE_BAD_COPY_FILE_FORMAT),
			errmsg("the record has one line, but \"header\" says that a header line comes first"),
			errhint("For records of one line each, set \"header\": \"skip\" in format_options, "
					"and \"columns\" if their order is not the table's."));
}

void
lines_open(Lines *lines, Span text)
{
	Document *document = &lines->document;
	CsvDialect dialect = lines->options->csv;

	/* Excel's way to state the delimiter. */
	if (text.size > 5 && memcmp(text.bytes, "sep=", 4) == 0 && !IS_HIGHBIT_SET(text.bytes[4]) &&
		(text.bytes[5] == '\r' || text.bytes[5] == '\n'))
	{
		dialect.delimiter = text.bytes[4];
		text = (Span){text.bytes + 5, text.size - 5};
	}
	lines->text = text;
	if (!csv_parse(document, &dialect, text.bytes, text.size))
	{
		const Value *cell = &document->values[document->count - 1];
		const Value *line = cell;

		if (document->over_limit)
			convert_refuse_limit(document);
		while (line->kind != VALUE_ARRAY)
			line--;
		ereport(ERROR, errcode(ERRCODE_BAD_COPY_FILE_FORMAT),
				errmsg("invalid CSV at byte %zu, in cell %d of row %d: %s",
					   document->error_offset + 1, (int) (cell - line),
					   (int) document->values->size + 1, document->error),
				errhint("%s", delimiter_hint(lines, lines->text,
											 "Check \"quote\" and \"encoding\" in "
											 "format_options.")));
	}
	if (document->values->size == 0)
		ereport(ERROR, errcode(ERRCODE_BAD_COPY_FILE_FORMAT),
				errmsg("invalid CSV: there is no line"));

	lines->names = lines->fixed_names;
	lines->needed = lines->names ? lines->names->size : 0;
	lines->next = document->values + 1;
	if (lines->header == HEADER_FIRST_LINE)
		take_header(lines);
}

/* Whether to pass over the line.  A header line is never loaded as data. */
static bool
is_skipped(const Lines *lines, const Value *line)
{
	bool repeats;

	if (lines->document.values->size > 1 && is_padding(line, true))
		return true;

	/* Under a header of one column, a line that repeats that name is as likely to be a value. */
	if (!lines->names || (lines->header == HEADER_FIRST_LINE && lines->needed == 1))
		return false;

	repeats = repeats_names(lines, line);
	if (repeats && lines->header != HEADER_NONE)
		return true;
	if (repeats || (lines->header != HEADER_FIRST_LINE && names_columns(lines, line)))
		ereport(
			ERROR, errcode(ERRCODE_BAD_COPY_FILE_FORMAT),
			errmsg("a CSV line holds the names of columns, not data"),
			errhint("Set \"header\" in format_options: true if every record starts with such a "
					"line, or \"skip\", with \"columns\" in that line's order, if only some do."));
	return false;
}

/* Spreadsheets pad lines with empty cells, but a cell too few or too many shifts the others. */
static void
check_cell_count(const Lines *lines, const Value *line)
{
	uint32 count = line->size;
	uint32 expected = Min(Max(count, lines->needed), lines->names->size);

	while (count > expected && is_empty(&line[count]))
		count--;
	if (count != expected)
		ereport(ERROR, errcode(ERRCODE_BAD_COPY_FILE_FORMAT),
				errmsg_plural("a CSV line has %u cell, not %u", "a CSV line has %u cells, not %u",
							  line->size, line->size, expected),
				errhint("%s", delimiter_hint(lines, lines->text,
											 "Check \"columns\" and \"header\" in "
											 "format_options, and that a cell is quoted if it "
											 "holds the delimiter.")));
}

bool
lines_next(Lines *lines, Document *document)
{
	const Value *root = lines->document.values;
	const Value *names = lines->names;
	const Value *line;

	do
	{
		CHECK_FOR_INTERRUPTS();
		if ((line = lines->next) == root + root->span)
			return false;
		lines->next += line->span;
	} while (is_skipped(lines, line));
	if (names)
		check_cell_count(lines, line);

	/* These appends cannot fail: the line comes from a document that held more. */
	value_reset(document);
	document->has_nul = lines->document.has_nul;
	value_append(document, NULL, 0)->kind = names ? VALUE_OBJECT : VALUE_ARRAY;
	for (uint32 i = 1; i <= line->size && (!names || i <= names->size); i++)
	{
		Value *cell;

		if (names && names[i].kind == VALUE_NULL)
			continue;
		cell = value_append(document, names ? names[i].bytes : NULL, names ? names[i].size : 0);
		cell->kind = line[i].kind;
		cell->bytes = line[i].bytes;
		cell->size = line[i].size;
	}
	document->values->span = document->count;
	document->values->size = document->count - 1;
	return true;
}
