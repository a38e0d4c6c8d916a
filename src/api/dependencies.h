/*
 * dependencies.h
 *		Notes in a stream's definition which processor and tables it has accepted.
 */
#ifndef KAFKASTREAM_DEPENDENCIES_H
#define KAFKASTREAM_DEPENDENCIES_H

#include "stream/accepted.h"
#include "stream/access.h"

/* For a function or table that the caller has just named. */
extern void dependencies_accept(StreamRow *row, Oid object);

/* For an expression that the caller has just given.  Call it within access_become_owner(). */
extern void dependencies_accept_expression(StreamRow *row, Dependency which);

/*
 * Raises an error unless all that the stream uses is accepted.  Then notes those objects and their
 * owners, and forgets any others.
 */
extern void dependencies_store(StreamRow *row);

#endif
