/*
 * csv.c
 *		CSV text to a document: an array of lines, each an array of cells.
 *
 * This is RFC 4180 with what people add to it: any line ending, spaces around a quoted cell, and a
 * bare quote inside an unquoted one, as in 5" disk.
 */
#include "format/csv/csv.h"

typedef struct Parser
{
	Document *document;
	const CsvDialect *dialect;
	const char *start;
	const char *at;
	const char *end;
	char *unquoted; /* the free part of the scratch space; NULL until a cell needs it */
} Parser;

static bool
fail(Parser *parser, const char *error)
{
	parser->document->error_offset = parser->at - parser->start;
	return value_fail(parser->document, error);
}

static inline bool
is_line_end(char c)
{
	return c == '\n' || c == '\r';
}

static inline bool
is_blank(const Parser *parser, char c)
{
	return (c == ' ' || c == '\t') && c != parser->dialect->delimiter;
}

static inline bool
ends_cell(const Parser *parser, const char *at)
{
	return at == parser->end || *at == parser->dialect->delimiter || is_line_end(*at);
}

static const char *
skip_blanks(const Parser *parser, const char *at)
{
	while (at < parser->end && is_blank(parser, *at))
		at++;
	return at;
}

static void
undouble_quotes(Parser *parser, Value *cell)
{
	char *out;

	if (!parser->unquoted)
		parser->unquoted = value_scratch(parser->document, parser->end - parser->start);
	out = parser->unquoted;
	for (uint32_t i = 0; i < cell->size; i += 1 + (cell->bytes[i] == parser->dialect->quote))
		*out++ = cell->bytes[i];
	cell->bytes = parser->unquoted;
	cell->size = (uint32_t) (out - parser->unquoted);
	parser->unquoted = out;
}

static bool
read_quoted(Parser *parser, const char *at, Value *cell)
{
	char quote = parser->dialect->quote;
	bool doubled = false;

	for (cell->bytes = at;; at += 2, doubled = true)
	{
		at = memchr(at, quote, parser->end - at);
		if (!at)
			return fail(parser, "a quoted cell is never closed");
		if (at + 1 == parser->end || at[1] != quote)
			break;
	}
	cell->size = (uint32_t) (at - cell->bytes);
	if (doubled)
		undouble_quotes(parser, cell);

	parser->at = skip_blanks(parser, at + 1);
	return ends_cell(parser, parser->at) ||
		   fail(parser, "something other than the delimiter follows a closing quote");
}

static bool
read_cell(Parser *parser)
{
	const CsvDialect *dialect = parser->dialect;
	const char *first = skip_blanks(parser, parser->at);
	const char *last = first;
	Value *cell = value_append(parser->document, NULL, 0);

	if (!cell)
		return false;
	cell->kind = VALUE_CELL;
	if (first < parser->end && *first == dialect->quote)
		return read_quoted(parser, first + 1, cell);

	cell->bytes = dialect->trim ? first : parser->at;
	while (!ends_cell(parser, last))
		last++;
	parser->at = last;
	while (dialect->trim && last > first && is_blank(parser, last[-1]))
		last--;
	cell->size = (uint32_t) (last - cell->bytes);
	if (cell->size == 0 || (dialect->null && value_equals(cell, dialect->null)))
		cell->kind = VALUE_NULL;
	return true;
}

static bool
read_line(Parser *parser)
{
	Document *document = parser->document;
	uint32_t index = document->count;
	Value *line = value_append(document, NULL, 0);

	if (!line)
		return false;
	line->kind = VALUE_ARRAY;
	line->span = 0;
	for (;; parser->at++)
	{
		const char *cell = parser->at;

		if (!read_cell(parser))
			return false;
		document->error_offset = cell - parser->start;
		if (!value_check_text(document, cell, parser->at - cell))
			return false;
		if (parser->at == parser->end || is_line_end(*parser->at))
			break;
	}
	line = &document->values[index];
	line->span = document->count - index;
	line->size = line->span - 1;
	return true;
}

bool
csv_parse(Document *document, const CsvDialect *dialect, const char *bytes, size_t size)
{
	Parser parser = {document, dialect, bytes, bytes, bytes + size, NULL};

	value_reset(document);
	if (!value_append(document, NULL, 0))
		return false;
	document->values[0].kind = VALUE_ARRAY;
	document->values[0].span = 0;

	for (;;)
	{
		const char *first = skip_blanks(&parser, parser.at);

		if (first == parser.end)
			break;
		if (is_line_end(*first))
			parser.at = first + 1;
		else if (read_line(&parser))
			document->values[0].size++;
		else
			return false;
	}
	document->values[0].span = document->count;
	return true;
}
