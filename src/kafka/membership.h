/*
 * membership.h
 *		A place in a consumer group: which partitions are ours.  It fetches nothing.
 */
#ifndef KAFKASTREAM_MEMBERSHIP_H
#define KAFKASTREAM_MEMBERSHIP_H

#include "nodes/pg_list.h"

#include "common/failure.h"

typedef struct Membership Membership;

typedef enum MembershipNews
{
	MEMBERSHIP_QUIET,
	MEMBERSHIP_ASSIGNED, /* ends every rebalance, even one that brings no partition */
	MEMBERSHIP_REVOKED,	 /* they stay ours until membership_give_up() */
	MEMBERSHIP_LOST,	 /* any that we had may be somebody else's */
	MEMBERSHIP_TROUBLE
} MembershipNews;

/* It lasts as long as the process. */
extern Membership *membership_join(List *options, const char *group, const char *topic);

/* Sets a list of partition numbers, or the failure.  client_wakeup_socket() signals more news. */
extern MembershipNews membership_poll(Membership *membership, List **partitions, Failure *failure);

extern void membership_give_up(Membership *membership);

/* Describes a rebalance that has not ended. */
extern void membership_explain_wait(const Membership *membership, const char *server,
									Failure *failure);

/* Whether every rebalance revokes all partitions, even those that it gives back. */
extern bool membership_is_eager(void);

/* For when there is no time to poll. */
extern bool membership_is_lost(Membership *membership);

/*
 * What Kafka checks a commit of offsets against, or NULL if the partitions are lost.  It is good
 * until the next call.
 */
extern const struct rd_kafka_consumer_group_metadata_s *
membership_credentials(Membership *membership);

/* Tells the group, and waits up to that long for it to hear.  Raises no error. */
extern void membership_leave(Membership *membership, int milliseconds);

#endif
