/*
 * dialect.c
 *		Works out whether sampled text is CSV, with which delimiter, and what its cells are called.
 *
 * Text is CSV if a delimiter splits nine lines in ten into the same number of cells.  A header line
 * is told from data by its cells: they all differ, and none is empty or starts as a number does.
 * Where the data is like that too, only a line that starts every record counts as a header.
 */
#include "postgres.h"

#include "nodes/bitmapset.h"

#include "api/infer/dialect.h"
#include "format/reader.h"

#define DELIMITERS ",;\t|"

/* Lines with more cells are not counted. */
#define MAX_CELLS 1600

/* What one delimiter makes of the sample. */
typedef struct Split
{
	FormatOptions *options;
	MemoryContext context;
	int lines;
	int lines_with[MAX_CELLS + 1]; /* by their number of cells */
	int cells;					   /* the commonest number */

	int data_lines;			/* those that cannot be a header */
	int headed;				/* records that start with a possible header, and have more lines */
	int repeats;			/* records that start with `header` */
	char *header;			/* the first possible header, as a JSON array */
	bool has_other_headers; /* some record starts with a different possible header */
	bool has_other_names;	/* a line that starts no record could be a header too */
	bool header_is_first;	/* `header` starts the first record of a partition */
	Bitmapset *partitions;	/* those that a record has come from */
} Split;

/* The cells as a JSON array, or NULL if they cannot be the names in a header line. */
static char *
as_names(const Value *line)
{
	StringInfoData names;

	initStringInfo(&names);
	value_foreach (cell, line)
	{
		Span name = convert_trim(cell->bytes, cell->kind == VALUE_NULL ? 0 : (int) cell->size);
		char *json = name.size > 0 && !strchr("0123456789+-.", name.bytes[0])
						 ? sample_json_string(name.bytes, name.size)
						 : NULL;

		if (!json || strstr(names.data, json))
			return NULL;
		appendStringInfo(&names, "%s%s", names.len > 0 ? ", " : "", json);
	}
	return psprintf("[%s]", names.data);
}

static void
split_record(void *argument, const Record *record)
{
	Split *split = argument;
	Reader *reader = reader_create(split->options, RECORD_VALUE, FORMAT_CSV, NULL);
	bool starts_partition = !bms_is_member(record->partition, split->partitions);
	MemoryContext caller = MemoryContextSwitchTo(split->context);
	bool is_headed = false;
	const Value *line;

	split->partitions = bms_add_member(split->partitions, record->partition);
	MemoryContextSwitchTo(caller);
	(void) reader_open(reader, record);
	for (int number = 0; (line = reader_next(reader)); number++)
	{
		char *names = line->size <= MAX_CELLS ? as_names(line) : NULL;

		split->lines++;
		if (line->size <= MAX_CELLS &&
			++split->lines_with[line->size] > split->lines_with[split->cells])
			split->cells = (int) line->size;

		split->data_lines += !names;
		split->headed += is_headed && number == 1;
		is_headed = names != NULL;
		if (names && number == 0 && !split->header)
			split->header = MemoryContextStrdup(split->context, names);
		if (names && number == 0 && strcmp(names, split->header) == 0)
		{
			split->repeats++;
			split->header_is_first |= starts_partition;
		}
		else if (names && number > 0)
			split->has_other_names = true;
		else if (names)
			split->has_other_headers = true;
	}
}

/* The delimiter that gives the most cells, among those that split the lines evenly.  Or NULL. */
static Split *
find_split(const Sample *sample, bool is_known)
{
	int count = list_length(sample->values);
	Split *best = NULL;

	for (const char *delimiter = DELIMITERS; *delimiter; delimiter++)
	{
		Split *split = palloc0(sizeof(Split));
		int tolerated = is_known ? count : count / 10;
		bool is_even;

		split->options = sample_options(sample, "csv", "none", true);
		split->options->csv.delimiter = *delimiter;
		split->context = CurrentMemoryContext;
		is_even =
			sample_try_each(sample->values, split_record, split, tolerated, NULL) <= tolerated &&
			split->lines_with[split->cells] >= split->lines - split->lines / (is_known ? 2 : 10);
		if ((is_known && !best) || (is_even && split->cells > (best ? best->cells : 1)))
			best = split;
	}
	return best;
}

bool
dialect_detect(Sample *sample, bool is_known)
{
	Split *split = find_split(sample, is_known);
	int count = list_length(sample->values);
	bool stands_out;
	StringInfoData names;

	if (!split)
		return false;
	if (split->options->csv.delimiter != ',')
		sample_add_option(sample, "delimiter",
						  sample_json_string(&split->options->csv.delimiter, 1));

	stands_out = split->data_lines > 0 && !split->has_other_names;
	if (split->headed == count && (stands_out || (count > 1 && split->repeats == count)))
	{
		sample_add_option(sample, "header", "true");
		sample_note(sample, "The first line of each record is taken for a header line.");
		return true;
	}
	if (stands_out && split->header_is_first && !split->has_other_headers)
	{
		sample_add_option(sample, "header", "\"skip\"");
		sample_add_option(sample, "columns", split->header);
		sample_note(sample, "The first line is taken for a header line, and is not loaded.");
		return true;
	}

	initStringInfo(&names);
	for (int i = 1; i <= Max(split->cells, 1); i++)
		appendStringInfo(&names, "%s\"column_%d\"", i > 1 ? ", " : "", i);
	sample_add_option(sample, "columns", psprintf("[%s]", names.data));
	sample_note(sample, "No header line was found. Rename the columns in both statements.");
	return true;
}
