/*
 * version.h
 *		Keeps the library away from tables that another version of it laid out.
 */
#ifndef KAFKASTREAM_COMMON_VERSION_H
#define KAFKASTREAM_COMMON_VERSION_H

#include "common/failure.h"

/* Whether this database has the extension at another version.  If so, `failure` says what to do. */
extern bool version_differs(Failure *failure);

/* Raises an error if the versions differ.  Otherwise they cannot change in this transaction. */
extern void version_require(void);

/*
 * Call it before ALTER EXTENSION UPDATE.  Waits for the transactions that have called
 * version_require(), and blocks new callers until this transaction ends.
 */
extern void version_prepare_update(void);

#endif
