/*
 * commits.c
 *		Reads the offsets that a consumer group has committed, without joining it.
 *
 * Under read_committed, Kafka gives no answer for a partition while a transaction that carries its
 * offset is open.  An answer is therefore settled: no transaction that was under way can still
 * change it.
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

typedef struct OffsetRequest
{
	pg_atomic_uint32 users; /* 2 while the thread runs and the reader waits */
	rd_kafka_t *handle;
	int timeout_ms;
	rd_kafka_topic_partition_list_t *list;
	rd_kafka_resp_err_t error;
} OffsetRequest;

struct CommitReader
{
	MemoryContextCallback on_reset;
	char *server;
	List *options;
	char *group;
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
	reader->on_reset.func = disconnect;
	reader->on_reset.arg = reader;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &reader->on_reset);
	return reader;
}

void
commits_ask(CommitReader *reader, const char *topic, List *partitions)
{
	const ClientSetting settings[] = {{"group.id", reader->group},
									  {"enable.auto.commit", "false"},
									  {"isolation.level", "read_committed"},
									  {NULL, NULL}};
	OffsetRequest *request;
	ListCell *cell;

	if (!reader->client)
		reader->client = client_create(OPTION_CONSUMER, reader->options, settings, NULL);
	reader->deadline = deadline_start(deadline_length(reader->options));

	request = calloc(1, sizeof(OffsetRequest));
	if (!request)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	pg_atomic_init_u32(&request->users, 2);
	request->handle = client_handle(reader->client);
	request->timeout_ms = reader->deadline.milliseconds + GRACE_MS;
	request->list = rd_kafka_topic_partition_list_new(list_length(partitions));
	foreach (cell, partitions)
		(void) rd_kafka_topic_partition_list_add(request->list, topic, lfirst_int(cell));

	release_request(reader->request);
	reader->request = request;
	client_run_in_thread(reader->client, run_request, request);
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

Commit *
commits_await(CommitReader *reader, const char *topic, List *partitions, WaitReporter report_wait)
{
	Deadline report_timer = deadline_start(0);
	CommitsState state = COMMITS_UNSETTLED;
	Commit *answers = NULL;
	Failure failure;

	for (;;)
	{
		if (state != COMMITS_PENDING)
			commits_ask(reader, topic, partitions);
		client_wait(WAIT_MS);
		state = commits_poll(reader, &answers, &failure);
		if (state == COMMITS_DONE)
			return answers;
		if (state == COMMITS_FAILED)
			failure_raise(&failure, NULL);
		if (deadline_should_report(&report_timer))
			report_wait(&failure);
		if (state == COMMITS_UNSETTLED)
			client_wait(WAIT_MS);
	}
}

const Commit *
commits_find(const Commit *answers, int32 partition)
{
	while (answers->partition != partition)
		answers++;
	return answers;
}
