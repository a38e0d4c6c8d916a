/*
 * option_list.h
 *		An option in a list of DefElems, such as a foreign server's or a statement's.
 */
#ifndef KAFKASTREAM_COMMON_OPTION_LIST_H
#define KAFKASTREAM_COMMON_OPTION_LIST_H

#include "nodes/pg_list.h"

/*
 * Returns the option's value, or NULL.  If the list has the option twice, the later counts, so that
 * a user mapping overrides its server.
 */
extern const char *option_list_value(List *options, const char *name);

/* The same for an option that librdkafka has checked to be an integer. */
extern int option_list_int(List *options, const char *name, int otherwise);

#endif
