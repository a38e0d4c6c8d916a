/*
 * commits.c
 *		Reads the offsets that a consumer group has committed, without joining it.
 *
 * Under read_committed, Kafka gives no answer for a partition while a transaction that carries its
 * offset is open.  An answer is therefore settled: no transaction that was under way can still
 * change it.  A reader that only watches the group's progress does without that.  A busy group
 * nearly always has a transaction open, and librdkafka waits 100 ms and more before it asks again.
 *
 * The call blocks, so it runs on a thread.  The reader may stop waiting at its deadline, so the
 * reader and the thread each hold a reference to the request, and the last to release it frees it.
 */
#include "postgres.h"

#include <librdkafka/rdkafka.h>

#include "port/atomics.h"

#include "kafka/client.h"
#include "kafka/commits.h"
#include "kafka/deadline.h"
#include "kafka/options.h"

/* librdkafka's own timeout comes this much after ours, and only ends an abandoned thread. */
#define GRACE_MS 1000

#define WAIT_MS 50

/* Every broker is asked for its groups, and we wait this long for one that is silent. */
#define LISTING_TIMEOUT_MS 4000

typedef struct OffsetRequest
{
	pg_atomic_uint32 users; /* 2 while the thread runs and the reader waits */
	rd_kafka_t *handle;
	int timeout_ms;
	rd_kafka_topic_partition_list_t *list;
	rd_kafka_resp_err_t error;
	Occupancy occupancy;
	char group[FLEXIBLE_ARRAY_MEMBER];
} OffsetRequest;

struct CommitReader
{
	MemoryContextCallback on_reset;
	char *server;
	List *options;
	char *group;
	const char *isolation;
	Client *client; /* NULL until the next request */
	OffsetRequest *request;
	Deadline deadline;
};

static void
release_request(OffsetRequest *request)
{
	if (!request || pg_atomic_sub_fetch_u32(&request->users, 1) > 0)
		return;
	rd_kafka_topic_partition_list_destroy(request->list);
	free(request);
}

/* Runs on a thread. */
static void
run_request(void *argument)
{
	OffsetRequest *request = argument;

	request->error = rd_kafka_committed(request->handle, request->list, request->timeout_ms);
	release_request(request);
}

/* An error from one broker matters only if no other broker has listed the group. */
static void
find_group(OffsetRequest *request, const rd_kafka_ListConsumerGroups_result_t *result)
{
	size_t count;
	const rd_kafka_ConsumerGroupListing_t **groups =
		rd_kafka_ListConsumerGroups_result_valid(result, &count);
	const rd_kafka_error_t **errors;

	for (size_t i = 0; i < count; i++)
	{
		if (strcmp(rd_kafka_ConsumerGroupListing_group_id(groups[i]), request->group) != 0)
			continue;
		request->occupancy =
			rd_kafka_ConsumerGroupListing_state(groups[i]) == RD_KAFKA_CONSUMER_GROUP_STATE_EMPTY
				? OCCUPANCY_EMPTY
				: OCCUPANCY_IN_USE;
		return;
	}
	errors = rd_kafka_ListConsumerGroups_result_errors(result, &count);
	if (count > 0)
		request->error = rd_kafka_error_code(errors[0]);
}

/*
 * Runs on a thread.  We list all groups instead of describing one, because an older librdkafka
 * describes a group of the new consumer protocol (KIP-848) as having no members.
 */
static void
run_listing(void *argument)
{
	OffsetRequest *request = argument;
	rd_kafka_AdminOptions_t *options =
		rd_kafka_AdminOptions_new(request->handle, RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPS);
	rd_kafka_queue_t *queue = rd_kafka_queue_new(request->handle);
	rd_kafka_event_t *answer;

	(void) rd_kafka_AdminOptions_set_request_timeout(options, LISTING_TIMEOUT_MS, NULL, 0);
	rd_kafka_ListConsumerGroups(request->handle, options, queue);
	answer = rd_kafka_queue_poll(queue, request->timeout_ms);
	request->error = answer ? rd_kafka_event_error(answer) : RD_KAFKA_RESP_ERR__TIMED_OUT;
	if (!request->error)
		find_group(request, rd_kafka_event_ListConsumerGroups_result(answer));

	rd_kafka_event_destroy(answer);
	rd_kafka_queue_destroy(queue);
	rd_kafka_AdminOptions_destroy(options);
	release_request(request);
}

/* Abandons the request and closes the client.  The next request opens a new client. */
static void
disconnect(void *argument)
{
	CommitReader *reader = argument;

	release_request(reader->request);
	reader->request = NULL;
	if (reader->client)
		client_close(reader->client);
	reader->client = NULL;
}

CommitReader *
commits_open(const char *server, List *options, const char *group)
{
	CommitReader *reader = palloc0(sizeof(CommitReader));

	reader->server = pstrdup(server);
	reader->options = copyObject(options);
	reader->group = pstrdup(group);
	reader->isolation = "read_committed";
	reader->on_reset.func = disconnect;
	reader->on_reset.arg = reader;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &reader->on_reset);
	return reader;
}

CommitReader *
commits_open_so_far(const char *server, List *options, const char *group)
{
	CommitReader *reader = commits_open(server, options, group);

	/* Despite the name, Kafka never gives an offset whose transaction has not committed. */
	reader->isolation = "read_uncommitted";
	return reader;
}

static List *
partitions_below(int count)
{
	List *partitions = NIL;

	for (int number = 0; number < count; number++)
		partitions = lappend_int(partitions, number);
	return partitions;
}

static void
start_request(CommitReader *reader, void (*run)(void *request), const char *topic, List *partitions)
{
	const ClientSetting settings[] = {{"group.id", reader->group},
									  {"enable.auto.commit", "false"},
									  {"isolation.level", reader->isolation},
									  {NULL, NULL}};
	OffsetRequest *request;
	ListCell *cell;

	if (!reader->client)
		reader->client = client_create(OPTION_CONSUMER, reader->options, settings, NULL);
	reader->deadline = deadline_start(deadline_length(reader->options));

	request = calloc(1, sizeof(OffsetRequest) + strlen(reader->group) + 1);
	if (!request)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	pg_atomic_init_u32(&request->users, 2);
	memcpy(request->group, reader->group, strlen(reader->group));
	request->handle = client_handle(reader->client);
	request->timeout_ms = reader->deadline.milliseconds + GRACE_MS;
	request->list = rd_kafka_topic_partition_list_new(list_length(partitions));
	foreach (cell, partitions)
		(void) rd_kafka_topic_partition_list_add(request->list, topic, lfirst_int(cell));

	release_request(reader->request);
	reader->request = request;
	client_run_in_thread(reader->client, run, request);
}

void
commits_ask_topic(CommitReader *reader, const char *topic, int partition_count)
{
	start_request(reader, run_request, topic, partitions_below(partition_count));
}

static void
explain_wait(CommitReader *reader, Failure *failure)
{
	char purpose[TOPIC_NAME_SIZE + 64];

	snprintf(purpose, sizeof(purpose), "give the offsets of group \"%s\"", reader->group);
	deadline_explain(failure, reader->client, reader->server, purpose,
					 "Kafka holds them back while a transaction of the group is open. Check that "
					 "none hangs, and that the group's coordinator is up.");
}

/* Fills in `failure`, and decides whether asking again can help. */
static CommitsState
handle_error(CommitReader *reader, rd_kafka_resp_err_t error, Failure *failure)
{
	switch (error)
	{
		/* librdkafka keeps asking about an open transaction, until the call times out. */
		case RD_KAFKA_RESP_ERR__TIMED_OUT:
		case RD_KAFKA_RESP_ERR__TIMED_OUT_QUEUE:
		case RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE:
		case RD_KAFKA_RESP_ERR_NOT_COORDINATOR:
			explain_wait(reader, failure);
			disconnect(reader);
			return COMMITS_UNSETTLED;

		case RD_KAFKA_RESP_ERR_COORDINATOR_LOAD_IN_PROGRESS:
		case RD_KAFKA_RESP_ERR_UNSTABLE_OFFSET_COMMIT:
			explain_wait(reader, failure);
			return COMMITS_UNSETTLED;

		default:
			failure_set(failure, ERRCODE_FDW_ERROR,
						"Allow the Kafka user to read and describe the group.",
						"could not read the offsets of group \"%s\": %s", reader->group,
						rd_kafka_err2str(error));
			return COMMITS_FAILED;
	}
}

CommitsState
commits_poll(CommitReader *reader, Commit **answers, Failure *failure)
{
	OffsetRequest *request = reader->request;
	const rd_kafka_topic_partition_list_t *list = request->list;

	if (pg_atomic_read_u32(&request->users) > 1)
	{
		if (deadline_has_passed(&reader->deadline))
			return handle_error(reader, RD_KAFKA_RESP_ERR__TIMED_OUT, failure);
		explain_wait(reader, failure);
		return COMMITS_PENDING;
	}
	pg_read_barrier();
	if (request->error)
		return handle_error(reader, request->error, failure);

	*answers = palloc0((list->cnt + 1) * sizeof(Commit));
	for (int i = 0; i < list->cnt; i++)
	{
		const rd_kafka_topic_partition_t *answer = &list->elems[i];
		Commit *commit = &(*answers)[i];

		if (answer->err)
			return handle_error(reader, answer->err, failure);
		commit->partition = answer->partition;
		commit->offset = Max(answer->offset, -1);
		if (answer->metadata)
			memcpy(commit->note, answer->metadata,
				   Min(answer->metadata_size, sizeof(commit->note) - 1));
	}
	client_forget_trouble(reader->client);
	return COMMITS_DONE;
}

/*
 * Repeats a request until it is answered.  Raises an error on a refusal.  Reports a long wait or,
 * without `report_wait`, raises an error at the deadline.
 */
static Commit *
run_until_answered(CommitReader *reader, void (*run)(void *request), const char *topic,
				   List *partitions, WaitReporter report_wait)
{
	Deadline deadline = deadline_start(report_wait ? 0 : deadline_length(reader->options));
	CommitsState state = COMMITS_UNSETTLED;
	Commit *answers = NULL;
	Failure failure;

	for (;;)
	{
		if (state != COMMITS_PENDING)
			start_request(reader, run, topic, partitions);
		client_wait(WAIT_MS);
		state = commits_poll(reader, &answers, &failure);
		if (state == COMMITS_DONE)
			return answers;
		if (state == COMMITS_FAILED || (!report_wait && deadline_has_passed(&deadline)))
			failure_raise(&failure, NULL);
		if (report_wait && deadline_should_report(&deadline))
			report_wait(&failure);
		if (state == COMMITS_UNSETTLED)
			client_wait(WAIT_MS);
	}
}

Commit *
commits_await(CommitReader *reader, const char *topic, List *partitions, WaitReporter report_wait)
{
	return run_until_answered(reader, run_request, topic, partitions, report_wait);
}

Commit *
commits_read_topic(CommitReader *reader, const char *topic, int partition_count)
{
	return run_until_answered(reader, run_request, topic, partitions_below(partition_count), NULL);
}

Occupancy
commits_read_occupancy(CommitReader *reader)
{
	(void) run_until_answered(reader, run_listing, NULL, NIL, NULL);
	return reader->request->occupancy;
}

const Commit *
commits_find(const Commit *answers, int32 partition)
{
	while (answers->partition != partition)
		answers++;
	return answers;
}
