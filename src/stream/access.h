/*
 * access.h
 *		Who may operate a stream, and running with the rights of its owner.
 */
#ifndef KAFKASTREAM_STREAM_ACCESS_H
#define KAFKASTREAM_STREAM_ACCESS_H

#include "stream/stream.h"

/* Whether the current user has the rights of that role, and so may operate what it owns. */
extern bool access_operates(Oid owner);

/* These find a stream by name, and raise an error unless the current user may operate it. */
extern StreamRow *access_find_row(const char *name, bool lock, bool missing_ok);
extern Stream *access_stream(const char *name);

/* What access_become_owner() has changed. */
typedef struct SavedSession
{
	Oid user;
	int security;
	int guc_level;
} SavedSession;

/*
 * A stream's code runs as its owner, with its search_path.  Consumers and workers are connected
 * that way.  Any other session puts such code between these two calls; an abort restores it too.
 */
extern SavedSession access_become_owner(const Stream *stream);
extern void access_restore_session(const SavedSession *saved);

/* The value of the setting search_path under which the stream's code runs. */
extern char *access_search_path(const Stream *stream);

#endif
