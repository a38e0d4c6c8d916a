/*
 * row_key.h
 *		Which columns make up the key of the table that a record comes from.
 */
#ifndef KAFKASTREAM_FORMAT_ROW_KEY_H
#define KAFKASTREAM_FORMAT_ROW_KEY_H

#include "format/event.h"
#include "format/outline.h"

/*
 * An Outline of each column of the source's key, or NIL if the source has no key.  `event` is one
 * of the record's events.  A type is InvalidOid if only the event's row can tell it.
 *
 * A key that is a single value, such as the text "a1", gives one column named kafka_key.
 */
extern List *row_key_outline(const FormatOptions *options, const Record *record,
							 const Event *event);

#endif
