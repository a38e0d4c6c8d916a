/*
 * handover.h
 *		Claims the partitions that the group assigns, and gives up those that it revokes.
 */
#ifndef KAFKASTREAM_GROUP_HANDOVER_H
#define KAFKASTREAM_GROUP_HANDOVER_H

#include "nodes/pg_list.h"

/* These take lists of partition numbers. */
extern void handover_claim(List *partitions);
extern void handover_begin(List *partitions);

/* Moves a handover on.  Returns whether one is still under way. */
extern bool handover_run(void);

/* Nothing is added to the journal once this has returned. */
extern void handover_stop_work(void);

/* Stops work, and deletes every partition's state, published or not. */
extern void handover_discard_all(void);

#endif
