/*
 * group.h
 *		How the processes of a stream in a group tell each other that its assignment has changed.
 */
#ifndef KAFKASTREAM_GROUP_GROUP_H
#define KAFKASTREAM_GROUP_GROUP_H

#include "runtime/task.h"
#include "stream/stream.h"

/* Has the stream's process of that kind look at the table, and starts it if need be. */
extern void group_notify(TaskKind kind, const Stream *stream);

/*
 * Whether the stream's member stands behind the table.  If not, what it says is left from an
 * earlier member, and those partitions may be another server's.
 */
extern bool group_assignment_is_valid(int32 stream);

/* For the member.  Taking its word back evicts the consumer and its workers. */
extern void group_set_assignment_valid(Task *member, bool assignment_is_valid);

/* For the member and the restorer: reads the stream, and leaves if it is gone or another role's. */
extern Stream *group_read_stream(Task *task);

/*
 * Adds what the member and the restorer have to say to the consumer's status, and returns how much
 * of a restore is done, from 0 to 1.  Needs task_lock().
 */
extern double group_merge_status(int32 stream, TaskStatus *status);

#endif
