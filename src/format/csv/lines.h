/*
 * lines.h
 *		A CSV record's lines as objects, their cells named by a header line or by position.
 */
#ifndef KAFKASTREAM_FORMAT_CSV_LINES_H
#define KAFKASTREAM_FORMAT_CSV_LINES_H

#include "format/convert/fields.h"

typedef struct Lines Lines;

/* `fields` are the columns to be filled.  With none, and no names, a line stays an array. */
extern Lines *lines_create(const FormatOptions *options, RecordField field, const Fields *fields);

extern void lines_open(Lines *lines, Span text);

/* Puts the next line into `document`.  Returns false after the last. */
extern bool lines_next(Lines *lines, Document *document);

#endif
