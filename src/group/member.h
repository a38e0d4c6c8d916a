/*
 * member.h
 *		What the parts of the member process share.  main.c says how they fit together.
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
	Stream *stream; /* as it was when the process started */
	List *options;
	Membership *membership; /* NULL until it joins */
	int partition_count;
} Member;

extern Member member;

extern void member_begin(void);
extern void member_commit(void);

/* For long waits: serves interrupts, and leaves if the partitions are lost. */
extern void member_check_interrupts(void);

/* Shows trouble that may pass. */
extern void member_report_wait(const Failure *failure);

/* Leaves, so that its successor throws away all that is here and joins again. */
extern _Noreturn void member_lose_all(const char *reason);

#endif
