/*
 * dependencies.h
 *		Lists in a stream's definition which functions and tables it has accepted.
 */
#ifndef KAFKASTREAM_DEPENDENCIES_H
#define KAFKASTREAM_DEPENDENCIES_H

#include "stream/accepted.h"
#include "stream/access.h"

/* Accepts a function or table that the caller has just named. */
extern void dependencies_accept(StreamRow *row, Oid object);

/* The same for the schema of a routed target, and its tables. */
extern void dependencies_accept_schema(StreamRow *row, Oid schema);

/* Accepts what a newly given expression uses.  Call it within access_become_owner(). */
extern void dependencies_accept_expression(StreamRow *row, Dependency which);

/*
 * Raises an error unless all that the stream uses is accepted.  Then lists those objects and their
 * owners in the row, in place of any others, and stores the processor's signature.
 */
extern void dependencies_store(StreamRow *row);

#endif
