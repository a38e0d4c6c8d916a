/*
 * route.h
 *		Which table of a routed target's schema a record goes to.
 */
#ifndef KAFKASTREAM_TABLE_ROUTE_H
#define KAFKASTREAM_TABLE_ROUTE_H

#include "format/convert/convert.h"
#include "table/target.h"

typedef struct Router Router;

/* The router lives in the current memory context, and can be kept for later transactions. */
extern Router *table_route_create(const TargetSetup *setup);

/* Starts a batch.  The current memory context must last for the batch. */
extern void table_route_begin(Router *router);

/*
 * Returns the record's table, with RowExclusiveLock held.  If there is none but "evolve" may create
 * it, returns InvalidOid and sets *missing to its name.  For a record that needs none, such as a
 * heartbeat, it returns InvalidOid and sets *missing to NULL.  Otherwise raises an error.
 */
extern Oid table_route_find(Router *router, const Record *record, RangeVar **missing);

typedef struct SchemaTable
{
	Oid oid;
	char *name;
	Span folded; /* the name, as names_fold() gives it */
} SchemaTable;

/* A list of the SchemaTable that the stream's records could name.  They are not locked. */
extern List *table_route_list_tables(const Stream *stream);

#endif
