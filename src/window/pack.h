/*
 * pack.h
 *		The form in which a window's rows are stored, many to a value.
 */
#ifndef KAFKASTREAM_WINDOW_PACK_H
#define KAFKASTREAM_WINDOW_PACK_H

#include "access/tupdesc.h"
#include "lib/stringinfo.h"
#include "utils/tuplestore.h"

typedef struct Packer Packer;
typedef struct Unpacker Unpacker;

extern Packer *pack_create(TupleDesc columns);

/* The columns as they are stored, all of built-in types. */
extern TupleDesc pack_columns(const Packer *packer);

/* Appends one row to `rows`.  Leaves memory in the current context. */
extern void pack_row(Packer *packer, StringInfo rows, const Datum *values, const bool *nulls);

/*
 * Makes a pack of the rows from rows->cursor on, and moves the cursor past them.  It takes as many
 * as fit in `most` bytes, but at least one, and sets *count to their number.
 */
extern bytea *pack_take(const Packer *packer, StringInfo rows, int most, int *count);

/* The value's text in UTF-8, with dates, intervals and floats in forms that any session reads. */
extern char *pack_text_form(FmgrInfo *output, Datum value);

/* The unpacker keeps its buffers in the current memory context. */
extern Unpacker *pack_create_unpacker(TupleDesc columns);

/* Adds the rows of a pack, which must not be toasted, to `store`. */
extern void pack_unpack(Unpacker *unpacker, const bytea *pack, Tuplestorestate *store);

#endif
