/*
 * direct.h
 *		Finding and inserting orders without a statement, which would take twice as long.
 */
#ifndef KAFKASTREAM_ORDERS_DIRECT_H
#define KAFKASTREAM_ORDERS_DIRECT_H

#include "database.h"

typedef struct Finder Finder;

/* The Finder sees what a statement starting now would see.  SPI must be connected. */
extern Finder *finder_begin(void);
extern void finder_end(Finder *finder);

/* Reads a copy of the order into `row`, if there is one, and gives its ctid and xmin. */
extern bool finder_find(Finder *finder, const text *root_id, const text *child_id, RowType *row,
						ItemPointer address, Datum *version);

typedef struct Inserter Inserter;

/*
 * Returns NULL if the caller must use an INSERT statement, for example because the table has
 * triggers or rules, or the executor has a permission hook.  The caller must have begun a Finder
 * first, which checks that no other extension has taken over the table.
 */
extern Inserter *inserter_begin(void);
extern void inserter_add(Inserter *inserter, const RowType *row);
extern void inserter_end(Inserter *inserter);

#endif
