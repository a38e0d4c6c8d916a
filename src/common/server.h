/*
 * server.h
 *		A cluster's or an HTTP service's options, from its foreign server and a role's user mapping.
 */
#ifndef KAFKASTREAM_COMMON_SERVER_H
#define KAFKASTREAM_COMMON_SERVER_H

#include "nodes/pg_list.h"

/*
 * Returns the server's options and then the user mapping's, as a list of DefElem.  Raises an error
 * unless the role may use the server.
 */
extern List *server_options(const char *name, Oid role);

/*
 * Which user mapping the role uses: the role itself if it has or needs its own, and InvalidOid for
 * the PUBLIC mapping or none.  Raises the same errors as server_options().
 */
extern Oid server_mapping(const char *name, Oid role);

/* Like server_options(), for a result of server_mapping().  Checks no privilege. */
extern List *server_mapping_options(const char *name, Oid mapping);

/* Like server_options(), for a server of the wrapper kafkastream_http. */
extern List *server_http_options(const char *name, Oid role);

#endif
