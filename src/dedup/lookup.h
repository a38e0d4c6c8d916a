/*
 * lookup.h
 *		Lets a query that asks dedup_state for one id use the index on its hash.
 */
#ifndef KAFKASTREAM_DEDUP_LOOKUP_H
#define KAFKASTREAM_DEDUP_LOOKUP_H

extern void dedup_lookup_install_hook(void);

#endif
