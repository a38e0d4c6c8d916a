/*
 * evolve.h
 *		Creates and alters a target's tables, so that they can take a record.
 */
#ifndef KAFKASTREAM_TABLE_EVOLVE_H
#define KAFKASTREAM_TABLE_EVOLVE_H

#include "table/target.h"

/*
 * For a stream that is being defined.  If the table of that name is missing, and the stream may
 * create it, returns the qualified name that it will have.  Otherwise returns NULL.
 */
extern char *table_evolve_name_future_target(const Stream *stream, const char *name);

/* The name of a stream's one table, which need not exist. */
extern RangeVar *table_evolve_target_name(const Stream *stream);

/*
 * No table of the stream evolves until the transaction ends.  A worker's batch calls this first,
 * because a processor or an expression may lock the target too.
 */
extern void table_evolve_hold_off(const Stream *stream);

/*
 * For a record whose table does not exist.  Raises ERRCODE_KS_MUST_EVOLVE, or the reason why the
 * table cannot be created.  Returns if the record has no row, as a heartbeat or a tombstone.
 * `table` is NULL if routing has already found that.
 */
extern void table_evolve_check_missing(const TargetSetup *setup, const RangeVar *table,
									   const Record *record);

/* Makes whatever change the record needs, in the current transaction. */
extern void table_evolve_in_place(const TargetSetup *setup, const Record *record);

/* The same, for a worker whose transaction does nothing else.  It waits for the running batches. */
extern void table_evolve_between_batches(const Stream *stream, const Record *record);

#endif
