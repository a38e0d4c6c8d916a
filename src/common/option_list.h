/*
 * option_list.h
 *		An option in a list of DefElems, such as a foreign server's or a statement's.
 */
#ifndef KAFKASTREAM_COMMON_OPTION_LIST_H
#define KAFKASTREAM_COMMON_OPTION_LIST_H

#include "nodes/pg_list.h"

/* NULL if it has none.  Of two the later counts, so that a user mapping overrides its server. */
extern const char *option_list_value(List *options, const char *name);

#endif
