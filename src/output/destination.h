/*
 * destination.h
 *		Asks Kafka whether an output topic has a partition.
 */
#ifndef KAFKASTREAM_OUTPUT_DESTINATION_H
#define KAFKASTREAM_OUTPUT_DESTINATION_H

#include "nodes/pg_list.h"

/* Asks with a new client.  With `missing_ok`, a topic that does not exist gives 0. */
extern int destination_count_partitions(const char *server, List *options, const char *topic,
										bool missing_ok);

/* Raises an error unless the topic has that partition.  Asks as the current user, if it must. */
extern void destination_check_partition(const char *server, const char *topic, int32 partition);

#endif
