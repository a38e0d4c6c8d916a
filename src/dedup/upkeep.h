/*
 * upkeep.h
 *		The share of the purger's work that a worker does between its batches.
 */
#ifndef KAFKASTREAM_DEDUP_UPKEEP_H
#define KAFKASTREAM_DEDUP_UPKEEP_H

/* This process has offered that many ids to the store. */
extern void dedup_upkeep_count(int32 store, int ids);

/*
 * While the first returns true, call the second in a transaction of its own.  That transaction
 * blocks other claims, so it should do nothing else, and commit asynchronously.
 */
extern bool dedup_upkeep_is_due(void);
extern void dedup_upkeep_step(void);

#endif
