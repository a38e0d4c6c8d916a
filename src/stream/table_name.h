/*
 * table_name.h
 *		The names of tables and of routed targets, as streams and the changelog store them.
 */
#ifndef KAFKASTREAM_STREAM_TABLE_NAME_H
#define KAFKASTREAM_STREAM_TABLE_NAME_H

#include "storage/lockdefs.h"

#include "stream/stream.h"

/* Convert between a table and its qualified name, as streams and the changelog store it. */
extern char *stream_table_name(Oid table);
extern char *stream_qualify_name(Oid schema, const char *table);
extern Oid stream_find_table(const char *name, LOCKMODE lock, bool missing_ok);

/* The qualified name for use in a statement, where keywords need quotes too. */
extern char *stream_quote_table(Oid table);

/* Whether the target is a whole schema, so that each record picks its table. */
extern bool stream_is_routed(const Stream *stream);

/* The schema of a routed stream's target.  Raises an error if it does not exist. */
extern Oid stream_target_schema(const Stream *stream);

/*
 * For a target of the form SCHEMA.*, returns the schema, which must exist.  For any other target,
 * returns InvalidOid.  stream_schema_target() is the reverse, and gives the form that is stored.
 */
extern Oid stream_find_schema(const char *target);
extern char *stream_schema_target(Oid schema);

#endif
