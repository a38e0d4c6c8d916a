/*
 * refresh.h
 *		Keeps comparing the stream's positions with the cluster's metadata.
 */
#ifndef KAFKASTREAM_CONSUMER_REFRESH_H
#define KAFKASTREAM_CONSUMER_REFRESH_H

#include "consumer/consumer.h"

extern struct Refresh *refresh_create(const Consumer *consumer);
extern void refresh_run(Consumer *consumer);

/* Asks for the metadata again at once. */
extern void refresh_soon(Consumer *consumer);

/* Whether the cluster answers, and is the one that the positions are for. */
extern bool refresh_trusts_cluster(const Consumer *consumer);

/* Whether metadata has been applied, or has turned out not to be had. */
extern bool refresh_has_settled(const Consumer *consumer);

/* Whether the cluster or a topic is out of reach. */
extern bool refresh_has_trouble(const Consumer *consumer);

#endif
