/*
 * reconcile.h
 *		Keeps comparing the stream's positions with what the cluster holds.
 */
#ifndef KAFKASTREAM_CONSUMER_RECONCILE_H
#define KAFKASTREAM_CONSUMER_RECONCILE_H

#include "consumer/consumer.h"

/* Under the fence, after partitions_load(). */
extern void reconcile_load(void);

extern void reconcile_run(void);

/* Has a new survey start now. */
extern void reconcile_soon(void);

/* Whether the cluster answers, and is the one that the positions are for. */
extern bool reconcile_trusts_cluster(void);

/* Whether a survey has been applied, or has shown that there is none to be had. */
extern bool reconcile_has_settled(void);

/* Whether the cluster or a topic is out of reach. */
extern bool reconcile_has_trouble(void);

#endif
