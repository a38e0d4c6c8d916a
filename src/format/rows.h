/*
 * rows.h
 *		The rows that a record holds, for code that has no table to match them with.
 */
#ifndef KAFKASTREAM_FORMAT_ROWS_H
#define KAFKASTREAM_FORMAT_ROWS_H

#include "format/convert/fields.h"
#include "format/event.h"
#include "format/reader.h"

/*
 * The array whose elements stand in for the value, or NULL if the value stands for itself.  Without
 * the option "rows", that is the value if it is an array and the caller `splits_arrays`.
 */
extern const Value *rows_find_list(Source *source, const Value *value, bool splits_arrays);

typedef void (*RowsCallback)(void *argument, const Event *event);

/*
 * Calls back for each event of the record, except EVENT_NONE.  A plain row is an EVENT_WRITE, and a
 * tombstone gives no call.  An error names the field that the reader was at.
 */
extern void rows_visit(Reader *reader, const Record *record, bool splits_arrays,
					   RowsCallback callback, void *argument);

/* The row that an event writes, or else the one that it deletes.  NULL if it has neither. */
static inline const Value *
rows_of_event(const Event *event)
{
	return event->kind == EVENT_WRITE ? event->after : event->before;
}

/*
 * Sets whether the reader takes several objects from one record, and returns whether an array is to
 * be split into rows.  A table that keeps the whole value gets one row, unless "rows" is set.
 */
extern bool rows_choose_splitting(Reader *reader, const Fields *fields, bool keeps_value);

#endif
