/*
 * group.h
 *		How the processes of a stream in a group tell each other that its assignment has changed.
 */
#ifndef KAFKASTREAM_GROUP_GROUP_H
#define KAFKASTREAM_GROUP_GROUP_H

#include "runtime/task.h"
#include "stream/stream.h"

/* Has the stream's process of that kind read the assignment table, and starts it if need be. */
extern void group_notify(TaskKind kind, const Stream *stream);

/*
 * Whether the assignment table is that of a running member.  If not, the rows were left by an
 * earlier member, and their partitions may belong to another server.
 */
extern bool group_assignment_is_valid(int32 stream);

/* For the member.  Changing the flag from true to false evicts the consumer and its workers. */
extern void group_set_assignment_valid(Task *member, bool assignment_is_valid);

/* For the member and the restorer: reads the stream, and exits if it is gone or has a new owner. */
extern Stream *group_read_stream(Task *task);

/*
 * Adds the state and errors of the member and the restorer to the consumer's status.  Returns how
 * much of a restore is done, from 0 to 1.  Needs task_lock().
 */
extern double group_merge_status(int32 stream, TaskStatus *status);

#endif
