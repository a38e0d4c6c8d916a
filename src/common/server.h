/*
 * server.h
 *		A cluster's options, from its foreign server and a role's user mapping.
 */
#ifndef KAFKASTREAM_COMMON_SERVER_H
#define KAFKASTREAM_COMMON_SERVER_H

#include "nodes/pg_list.h"

/* A list of DefElem, the mapping's last.  Raises an error unless the role may use the server. */
extern List *server_options(const char *name, Oid role);

/* The role if it has or needs a user mapping of its own, or else InvalidOid.  Raises the same
 * errors. */
extern Oid server_mapping(const char *name, Oid role);

/* The options with such a mapping's, checking no privilege. */
extern List *server_mapping_options(const char *name, Oid mapping);

#endif
