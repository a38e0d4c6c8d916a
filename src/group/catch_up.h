/*
 * catch_up.h
 *		The part of catch_up() that waits for the other servers of a group.
 */
#ifndef KAFKASTREAM_GROUP_CATCH_UP_H
#define KAFKASTREAM_GROUP_CATCH_UP_H

#include "stream/stream.h"

typedef struct GroupWait GroupWait;

/* NULL for a stream in no group.  The result lasts as long as the current memory context. */
extern GroupWait *catch_up_group_begin(const Stream *stream);

/*
 * Whether the group has committed all that its topic held at the beginning, and no partition is on
 * its way to or from this server.  Never waits.  `left` is set to a number of offsets, or -1.
 */
extern bool catch_up_group_is_done(GroupWait *wait, int64 *left);

#endif
