/*
 * csv.h
 *		CSV text to a document: an array of lines, each an array of cells.
 */
#ifndef KAFKASTREAM_FORMAT_CSV_CSV_H
#define KAFKASTREAM_FORMAT_CSV_CSV_H

#include "format/value.h"

typedef struct CsvDialect
{
	char delimiter;
	char quote;
	bool trim;		  /* drop the spaces around a cell that has no quotes */
	const char *null; /* without quotes this is NULL, as an empty cell is; may be NULL */
} CsvDialect;

/* Leaves out blank lines. */
extern bool csv_parse(Document *document, const CsvDialect *dialect, const char *bytes,
					  size_t size);

#endif
