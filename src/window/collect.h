/*
 * collect.h
 *		Stores a batch's records for the windows that they belong to.
 */
#ifndef KAFKASTREAM_WINDOW_COLLECT_H
#define KAFKASTREAM_WINDOW_COLLECT_H

#include "stream/stage.h"
#include "window/view.h"

typedef struct Collector Collector;

/* It can be kept for later transactions until the catalog changes.  So must `view`. */
extern Collector *collect_create(const StageSetup *setup, const WindowView *view);

/* Raises an error if pre_aggregate cannot be planned, or the owner lacks a right that it needs. */
extern void collect_check(const Collector *collector);

/* No record is added to a window that ends at `closed` or before, whatever its cutoff is. */
extern void collect_run(Collector *collector, StageBatch *batch, TimestampTz closed);

/* While pre_aggregate runs: the rows of the part with that key.  NULL if there is no such part. */
extern const bytea *collect_find_pack(const bytea *key);

/* Decodes the record, with no other effect. */
extern void collect_decode(Collector *collector, const Record *record);

#endif
