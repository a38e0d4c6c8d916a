/*
 * view.h
 *		The view NAME_open, which is also where a window's queries are kept.
 */
#ifndef KAFKASTREAM_WINDOW_VIEW_H
#define KAFKASTREAM_WINDOW_VIEW_H

#include "nodes/parsenodes.h"

#include "stream/stream.h"

#define VIEW_SUFFIX "_open"

/* The columns of a query here are the window's start and end, and then the user's. */
#define VIEW_OWN_COLUMNS 2

/* What the view's query says of a window.  It is in the current memory context. */
typedef struct WindowView
{
	Query *pre_aggregate;	  /* or NULL */
	TupleDesc record_columns; /* of row_type, when the window was defined */
	TupleDesc stored_columns; /* the same, or those of pre_aggregate */
} WindowView;

/*
 * Parses the stream's queries, with the current user's rights and search_path, and returns the
 * view's query.  `row_type` is the descriptor of the stream's row_type.
 */
extern Query *view_compose(const Stream *stream, TupleDesc row_type);

extern WindowView view_describe(Query *query);

/* The stream's view, whatever it is called now, locked for reading; or InvalidOid. */
extern Oid view_find(const Stream *stream);

/* As view_find(), but raises an error unless the view exists and is the owner's. */
extern Oid view_require(const Stream *stream);

extern WindowView view_read(Oid view);

/* The call of open_windows() in `query`, if it is the query of the stream's view; or else NULL. */
extern RangeTblEntry *view_windows_entry(const Query *query, int32 stream);

/* The columns that a query returns. */
extern TupleDesc view_result_columns(const Query *query);

#endif
