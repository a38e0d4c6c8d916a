/*
 * direct.h
 *		Finding and inserting orders without a statement, which would take twice as long.
 */
#ifndef KAFKASTREAM_ORDERS_DIRECT_H
#define KAFKASTREAM_ORDERS_DIRECT_H

#include "database.h"

typedef struct Finder Finder;

/* It sees what a statement would see, if one began now.  The caller is connected to SPI. */
extern Finder *finder_begin(void);
extern void finder_end(Finder *finder);

/* Reads a copy of the order into `row`, if there is one, and gives its ctid and xmin. */
extern bool finder_find(Finder *finder, const text *root_id, const text *child_id, RowType *row,
						ItemPointer address, Datum *version);

typedef struct Inserter Inserter;

/*
 * Returns NULL if the table has triggers, rules or the like, or the executor a permission hook,
 * which only a statement heeds.  A Finder has checked that the table keeps its own rows.
 */
extern Inserter *inserter_begin(void);
extern void inserter_add(Inserter *inserter, const RowType *row);
extern void inserter_end(Inserter *inserter);

#endif
