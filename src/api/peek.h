/*
 * peek.h
 *		Reads some of a topic's records from the caller's session, with no stream.
 */
#ifndef KAFKASTREAM_API_PEEK_H
#define KAFKASTREAM_API_PEEK_H

#include "nodes/pg_list.h"

/*
 * Returns a list of Record, from both ends of every partition.  It has at most `max_records`, or
 * one for each partition if that is more.  `options` are those of server_options().
 */
extern List *peek_sample(const char *server, List *options, char *name, int max_records,
						 int *partition_count);

#endif
