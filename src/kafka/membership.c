/*
 * membership.c
 *		Joins a consumer group to learn which partitions are ours.  It fetches nothing.
 *
 * Records are read by a separate fetcher.  librdkafka keeps what the group has assigned apart from
 * what it is told to fetch, so we answer each rebalance with an empty list.  A partition moves to
 * another server like this:
 *
 *	1. membership_poll() returns MEMBERSHIP_REVOKED, and we leave the rebalance unanswered.
 *	2. The caller finishes with the partition, and commits its offset with our credentials.
 *	3. membership_answer() answers, and librdkafka joins the group's next generation.
 *
 * librdkafka does not rejoin before step 3.  So our credentials never carry the generation of an
 * assignment that lacks a partition which we still count as ours.  When librdkafka forgets its
 * member id, Kafka stops checking the credentials at all, so we treat any change of that id as the
 * loss of all partitions.
 *
 * We are a static member, so that a successor can take our place after a crash.  librdkafka does
 * not leave the group when such a member closes, but does when it unsubscribes.
 *
 * When the coordinator freezes, we must find its successor before the session runs out.  Kafka
 * takes 9 s of the session's 20 to name a successor, so our requests time out quickly, and we keep
 * asking who the coordinator is.  Only membership_leave() waits for a broker, for a limited time.
 */
#include "postgres.h"

#include <librdkafka/rdkafka.h>

#include "kafka/client.h"
#include "kafka/deadline.h"
#include "kafka/membership.h"
#include "kafka/options.h"

#define MEMBER_ID_SIZE 512
#define LEAVE_STEP_MS 10

struct Membership
{
	Client *client;
	rd_kafka_t *handle;
	rd_kafka_queue_t *queue;
	char *group;
	char member_id[MEMBER_ID_SIZE]; /* our id when the partitions were assigned */
	int held;						/* how many partitions are ours */
	int revoked;					/* how many of them are being revoked */
	MembershipNews unanswered;		/* ASSIGNED, REVOKED, or QUIET for neither */
	rd_kafka_consumer_group_metadata_t *credentials;
	bool has_left;
};

bool
membership_is_eager(void)
{
	/* Before 2.10.1, the cooperative assignor could give a partition to two members. */
	return !client_library_is_at_least(2, 10, 1);
}

static void
configure(rd_kafka_conf_t *conf)
{
	rd_kafka_conf_set_events(conf, RD_KAFKA_EVENT_REBALANCE);
}

Membership *
membership_join(List *options, const char *group, const char *topic, const char *instance)
{
	const ClientSetting settings[] = {
		{"group.id", group},
		{"group.instance.id", instance},
		{"coordinator.query.interval.ms", "2000"},
		{"enable.auto.commit", "false"},
		{"heartbeat.interval.ms", "500"},
		{"partition.assignment.strategy", membership_is_eager() ? "range" : "cooperative-sticky"},
		{"session.timeout.ms", "20000"},
		{"socket.timeout.ms", "4000"},
		{"topic.metadata.refresh.interval.ms", "10000"},
		{NULL, NULL},
	};
	Membership *membership = palloc0(sizeof(Membership));
	rd_kafka_topic_partition_list_t *topics;
	rd_kafka_resp_err_t error;

	membership->group = pstrdup(group);
	membership->client = client_create(OPTION_CONSUMER, options, settings, configure);
	membership->handle = client_handle(membership->client);
	(void) rd_kafka_poll_set_consumer(membership->handle);
	membership->queue = rd_kafka_queue_get_consumer(membership->handle);
	client_watch_queue(membership->queue);

	topics = rd_kafka_topic_partition_list_new(1);
	(void) rd_kafka_topic_partition_list_add(topics, topic, RD_KAFKA_PARTITION_UA);
	error = rd_kafka_subscribe(membership->handle, topics);
	rd_kafka_topic_partition_list_destroy(topics);
	if (error)
		ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
				errmsg("could not join group \"%s\": %s", group, rd_kafka_err2str(error)));
	return membership;
}

static void
read_member_id(const Membership *membership, char *id)
{
	char *current = rd_kafka_memberid(membership->handle);

	strlcpy(id, current ? current : "", MEMBER_ID_SIZE);
	rd_kafka_mem_free(membership->handle, current);
}

/* After a fatal error librdkafka revokes nothing, and the error's event has the code of its cause.
 */
static bool
has_failed(const Membership *membership)
{
	return rd_kafka_fatal_error(membership->handle, NULL, 0) != RD_KAFKA_RESP_ERR_NO_ERROR;
}

bool
membership_is_lost(Membership *membership)
{
	char id[MEMBER_ID_SIZE];

	if (membership->held == 0)
		return false;
	if (membership->has_left)
		return true;
	read_member_id(membership, id);
	return id[0] == '\0' || strcmp(id, membership->member_id) != 0 || has_failed(membership) ||
		   rd_kafka_assignment_lost(membership->handle);
}

bool
membership_was_replaced(const Membership *membership)
{
	return rd_kafka_fatal_error(membership->handle, NULL, 0) ==
		   RD_KAFKA_RESP_ERR_FENCED_INSTANCE_ID;
}

int
membership_session_timeout(const Membership *membership)
{
	return client_setting(membership->client, "session.timeout.ms");
}

/* Acknowledges an assignment or a revocation, so that the rebalance can go on. */
static void
answer_rebalance(Membership *membership, bool assigned)
{
	rd_kafka_topic_partition_list_t *none = rd_kafka_topic_partition_list_new(0);
	rd_kafka_error_t *error = NULL;

	if (membership_is_eager())
		(void) rd_kafka_assign(membership->handle, assigned ? none : NULL);
	else if (assigned)
		error = rd_kafka_incremental_assign(membership->handle, none);
	else
		error = rd_kafka_incremental_unassign(membership->handle, none);
	if (error)
		rd_kafka_error_destroy(error);
	rd_kafka_topic_partition_list_destroy(none);
}

void
membership_answer(Membership *membership)
{
	if (membership->unanswered != MEMBERSHIP_QUIET)
		answer_rebalance(membership, membership->unanswered == MEMBERSHIP_ASSIGNED);
	membership->held -= membership->revoked;
	membership->revoked = 0;
	membership->unanswered = MEMBERSHIP_QUIET;
}

static MembershipNews
take_rebalance(Membership *membership, rd_kafka_event_t *event, List **partitions)
{
	const rd_kafka_topic_partition_list_t *list = rd_kafka_event_topic_partition_list(event);

	*partitions = NIL;
	for (int i = 0; list && i < list->cnt; i++)
		*partitions = lappend_int(*partitions, list->elems[i].partition);

	if (rd_kafka_event_error(event) != RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS)
	{
		membership->revoked = list_length(*partitions);
		membership->unanswered = MEMBERSHIP_REVOKED;
		return membership_is_lost(membership) ? MEMBERSHIP_LOST : MEMBERSHIP_REVOKED;
	}

	if (membership->held == 0)
		read_member_id(membership, membership->member_id);
	membership->held += list_length(*partitions);
	membership->unanswered = MEMBERSHIP_ASSIGNED;
	if (membership_is_lost(membership))
		return MEMBERSHIP_LOST;
	client_forget_trouble(membership->client);
	return MEMBERSHIP_ASSIGNED;
}

static MembershipNews
take_error(const Membership *membership, rd_kafka_event_t *event, Failure *failure)
{
	rd_kafka_resp_err_t error = rd_kafka_event_error(event);
	const char *hint = NULL;

	if (has_failed(membership))
		return MEMBERSHIP_LOST;

	/* The consumer's metadata requests already report problems with connections and topics. */
	if (error < 0 || error == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART)
		return MEMBERSHIP_QUIET;

	if (error == RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED)
		hint = "Allow the Kafka user to read and describe the group.";
	else if (error == RD_KAFKA_RESP_ERR_INVALID_SESSION_TIMEOUT)
		hint = "Set the server's option \"session.timeout.ms\" to a value that the brokers allow.";
	else if (error == RD_KAFKA_RESP_ERR_INCONSISTENT_GROUP_PROTOCOL)
		hint = "The group must hold only kafkastream servers, whose librdkafka versions are all "
			   "before 2.10.1 or all from it on.";
	failure_set(failure, ERRCODE_FDW_ERROR, hint, "could not join group \"%s\": %s",
				membership->group,
				client_scrub(membership->client, rd_kafka_event_error_string(event)));
	return MEMBERSHIP_TROUBLE;
}

/*
 * Whether the client has stopped connecting, for so long that the group has dropped us.
 *
 * While the controller has fenced every broker, Kafka describes topics but lists no broker.  From
 * 2.10, librdkafka then forgets all brokers, and may never connect again.  A member that is
 * joining, or has no partitions, gets no event when its session ends, so we must notice that
 * ourselves.
 */
static bool
has_stopped_connecting(const Membership *membership)
{
	Instant since = client_unconnected_since(membership->client);

	return since != NEVER &&
		   clock_now() - since > MILLISECONDS(membership_session_timeout(membership));
}

MembershipNews
membership_poll(Membership *membership, List **partitions, Failure *failure)
{
	MembershipNews news = has_stopped_connecting(membership) ? MEMBERSHIP_LOST : MEMBERSHIP_QUIET;

	while (news == MEMBERSHIP_QUIET)
	{
		rd_kafka_event_t *event = rd_kafka_queue_poll(membership->queue, 0);

		if (!event)
			break;
		if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_REBALANCE)
			news = take_rebalance(membership, event, partitions);
		else if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_ERROR)
			news = take_error(membership, event, failure);
		rd_kafka_event_destroy(event);
	}
	return news;
}

void
membership_explain_wait(const Membership *membership, const char *server, Failure *failure)
{
	deadline_explain(failure, membership->client, server,
					 psprintf("finish a rebalance of group \"%s\"", membership->group),
					 "A rebalance waits for every server of the group, so see kafkastream.status "
					 "on the others, and check that the group's coordinator is up.");
}

const rd_kafka_consumer_group_metadata_t *
membership_credentials(Membership *membership)
{
	if (membership->has_left)
		return NULL;
	if (membership->credentials)
		rd_kafka_consumer_group_metadata_destroy(membership->credentials);
	membership->credentials = rd_kafka_consumer_group_metadata(membership->handle);

	/* An old member id never comes back.  If ours is unchanged now, the credentials carry it. */
	return membership->held == 0 || membership_is_lost(membership) ? NULL : membership->credentials;
}

/* Answers the next event if it is a rebalance.  Returns false if none comes for a moment. */
static bool
serve_event(Membership *membership)
{
	rd_kafka_event_t *event = rd_kafka_queue_poll(membership->queue, LEAVE_STEP_MS);

	if (!event)
		return false;
	if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_REBALANCE)
		answer_rebalance(membership,
						 rd_kafka_event_error(event) == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS);
	rd_kafka_event_destroy(event);
	return true;
}

/*
 * A consumer that is closing can drop a call without a reply, and the caller then waits forever,
 * deaf to signals.  So we answer rebalances first, and ask nothing once the close has begun.  If
 * another rebalance comes after that, the close does not finish, and we give up at the deadline.
 */
bool
membership_leave(Membership *membership, int milliseconds)
{
	Deadline deadline = deadline_start(milliseconds);
	char id[MEMBER_ID_SIZE];
	rd_kafka_queue_t *queue;
	rd_kafka_error_t *error;

	if (membership->has_left || has_failed(membership))
		return false;
	membership->has_left = true;
	(void) rd_kafka_unsubscribe(membership->handle);
	membership_answer(membership);

	/* librdkafka forgets our member id as it sends the request, and closing awaits the answer. */
	for (read_member_id(membership, id); serve_event(membership) || id[0];
		 read_member_id(membership, id))
	{
		if (deadline_has_passed(&deadline))
			return false;
	}
	queue = rd_kafka_queue_new(membership->handle);
	error = rd_kafka_consumer_close_queue(membership->handle, queue);
	if (error)
	{
		rd_kafka_error_destroy(error);
		return false;
	}
	while (!rd_kafka_consumer_closed(membership->handle) && !deadline_has_passed(&deadline))
		rd_kafka_event_destroy(rd_kafka_queue_poll(queue, LEAVE_STEP_MS));
	return rd_kafka_consumer_closed(membership->handle);
}
