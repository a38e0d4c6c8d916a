/*
 * version.h
 *		Keeps the library away from tables that another version of it laid out.
 */
#ifndef KAFKASTREAM_COMMON_VERSION_H
#define KAFKASTREAM_COMMON_VERSION_H

#include "common/failure.h"

/* Whether this database has the extension at another version.  If so, `failure` says what to do. */
extern bool version_differs(Failure *failure);

/* Raises that failure.  Otherwise the version stays as it is until the transaction ends. */
extern void version_require(void);

/* Before ALTER EXTENSION UPDATE: waits out those who have required the version, and bars others. */
extern void version_prepare_update(void);

#endif
