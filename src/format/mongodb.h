/*
 * mongodb.h
 *		The documents that Debezium's MongoDB connector sends as strings of extended JSON.
 */
#ifndef KAFKASTREAM_FORMAT_MONGODB_H
#define KAFKASTREAM_FORMAT_MONGODB_H

#include "format/event.h"

/*
 * Rewrites the source's document so that the event's "before" and "after" are objects, and points
 * the event at them.  The new values point into the current memory context.
 */
extern void mongodb_expand_event(Source *source, Event *event);

/*
 * Whether a record's key can only be MongoDB's.  A tombstone has no event to say where it is from.
 * `has_id_column` says that the table's key is called _id, which is a further sign.
 */
extern bool mongodb_is_key(const Value *key, bool has_id_column);

/* Rewrites the key {"id": "<extended JSON>"} as {"_id": <its value>}.  Leaves other keys alone. */
extern void mongodb_expand_key(Source *source);

#endif
