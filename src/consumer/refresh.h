/*
 * refresh.h
 *		Keeps comparing the stream's positions with what the cluster holds.
 */
#ifndef KAFKASTREAM_CONSUMER_REFRESH_H
#define KAFKASTREAM_CONSUMER_REFRESH_H

#include "consumer/consumer.h"

/* Under the fence, after partitions_load(). */
extern void refresh_load(void);

extern void refresh_run(void);

/* Has a new survey start now. */
extern void refresh_soon(void);

/* Whether the cluster answers, and is the one that the positions are for. */
extern bool refresh_trusts_cluster(void);

/* Whether a survey has been applied, or has shown that there is none to be had. */
extern bool refresh_has_settled(void);

/* Whether the cluster or a topic is out of reach. */
extern bool refresh_has_trouble(void);

#endif
