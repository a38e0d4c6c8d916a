/*
 * member.h
 *		What the files of the member process share.  member.c says how they fit together.
 */
#ifndef KAFKASTREAM_GROUP_MEMBER_H
#define KAFKASTREAM_GROUP_MEMBER_H

#include "kafka/membership.h"
#include "kafka/producer.h"
#include "runtime/task.h"
#include "stream/stream.h"

typedef struct Member
{
	Task *task;
	Stream *stream;			/* as it was when the process started */
	List *options;			/* of the foreign server and the user mapping */
	Membership *membership; /* NULL until the member joins */
	int partition_count;	/* of the stream's topic */
} Member;

extern Member member;

/*
 * Start and commit a transaction with an active snapshot.  Both switch to a memory context that
 * lasts until the main loop's next iteration, so results outlive the commit.
 */
extern void member_begin(void);
extern void member_commit(void);

/* For long waits: serves interrupts, and exits if the partitions are lost. */
extern void member_check_interrupts(void);

/* Shows an error that may pass in the stream's status, and checks for interrupts. */
extern void member_report_wait(const Failure *failure);

/* Exits with an error.  The next member deletes this server's state, and joins again. */
extern _Noreturn void member_lose_all(const char *reason);

#endif
