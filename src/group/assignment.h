/*
 * assignment.h
 *		The partitions that a stream's group has given this server, and how far each has got.
 *
 *		RESTORING	the member has claimed it; the restorer is to bring its state
 *		RESTORED	the state is here; the consumer is to take it up
 *		RUNNING		the consumer has
 *		LEAVING		the member wants it back; the consumer is to let its batches end
 *		RELEASED	nothing more is done for it; the member is to publish and forget it
 *
 * Whoever changes several rows goes in the order of their partitions, and takes the stream's fence
 * first if at all.  Lists of partitions are of their numbers, in that order.
 */
#ifndef KAFKASTREAM_GROUP_ASSIGNMENT_H
#define KAFKASTREAM_GROUP_ASSIGNMENT_H

#include "nodes/pg_list.h"

#include "schedule/offsets.h"

typedef enum AssignmentState
{
	ASSIGNMENT_RESTORING,
	ASSIGNMENT_RESTORED,
	ASSIGNMENT_RUNNING,
	ASSIGNMENT_LEAVING,
	ASSIGNMENT_RELEASED
} AssignmentState;

typedef struct Assignment
{
	MemoryContextCallback on_reset;
	int32 partition;
	int64 epoch; /* tells one claim from the next */
	AssignmentState state;

	/* As Kafka has them. */
	int64 next_offset; /* -1 while none of its state is here */
	OffsetSet done;
	char *topic_id;
	char *note;
} Assignment;

/* Lists of Assignment, in order, that last as long as the current memory context. */
extern List *assignment_list(int32 stream);
extern List *assignment_list_some(int32 stream, List *partitions);

/* Lists of partition numbers. */
extern List *assignment_partitions(int32 stream, AssignmentState state);
extern List *assignment_all_partitions(int32 stream);

/* A partition that was released keeps what it knew, for the restorer to judge. */
extern void assignment_claim(int32 stream, List *partitions, int64 epoch);

/* Returns false unless it was in state `from`, and of that epoch. */
extern bool assignment_move(int32 stream, const Assignment *assignment, AssignmentState from,
							AssignmentState to);

/* Asks for them back.  With `fenced`, no consumer is to be waited for. */
extern void assignment_withdraw(int32 stream, List *partitions, bool fenced);

extern void assignment_save_position(int32 stream, const Assignment *assignment);

/* Changes nothing, but gives the transaction something to commit. */
extern void assignment_touch(int32 stream, const Assignment *assignment);

/* Returns those of them whose state is here. */
extern List *assignment_delete(int32 stream, List *partitions);

/* Returns those that may be worked on, and keeps them so until the transaction ends. */
extern List *assignment_hold(int32 stream);

#endif
