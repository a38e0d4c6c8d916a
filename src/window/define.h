/*
 * define.h
 *		What defining or dropping a stream does if the stream is a window.
 */
#ifndef KAFKASTREAM_WINDOW_DEFINE_H
#define KAFKASTREAM_WINDOW_DEFINE_H

#include "stream/stream.h"

/* The relation of the composite or table type that the caller has named. */
extern Oid window_find_row_type(const char *name);

/*
 * Checks a definition's window settings, and creates or replaces the view.  Unless the row has a
 * target, also creates the result table and stores its name.  `before` is NULL for a new stream.
 * `has_queries` says that the call has given row_type or a query, whose names are then looked up.
 * The caller must be allowed to act as the owner.  For other streams, it only checks.
 */
extern void window_define(const Stream *before, StreamRow *row, bool has_queries);

/* Drops the view, if the stream has one.  The stored rows go with the stream's other state. */
extern void window_drop(const Stream *stream);

#endif
