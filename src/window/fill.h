/*
 * fill.h
 *		Turns records into rows of a window's row_type.
 */
#ifndef KAFKASTREAM_WINDOW_FILL_H
#define KAFKASTREAM_WINDOW_FILL_H

#include "stream/stage.h"

typedef struct Filler Filler;

/* The values are good only during the call. */
typedef void (*FillCallback)(void *argument, const Record *record, const Datum *values,
							 const bool *nulls);

/* Locks the stream's row_type and returns its relation.  Raises an error if there is none. */
extern Oid fill_lock_row_type(const Stream *stream);

/*
 * The rows will have `columns`, which row_type must still have too.  The filler can be kept for
 * later transactions until the catalog changes.
 */
extern Filler *fill_create(const StageSetup *setup, TupleDesc columns);

/* Calls back for each row, and marks the records that hold none as filtered. */
extern void fill_run(Filler *filler, StageBatch *batch, FillCallback callback, void *argument);

/* Decodes the record, with no other effect. */
extern void fill_decode(Filler *filler, const Record *record);

#endif
