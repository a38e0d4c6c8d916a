/*
 * definition.h
 *		Checks that a stream's definition can run, before it is stored.
 */
#ifndef KAFKASTREAM_API_DEFINITION_H
#define KAFKASTREAM_API_DEFINITION_H

#include "api/call.h"

/*
 * Raises an error for a definition that cannot run.  Otherwise stores in the row which objects the
 * definition uses, and returns the definition.  `before` is NULL for a new stream.
 */
extern Stream *definition_check(const Call *call, const Stream *before, StreamRow *row);

#endif
