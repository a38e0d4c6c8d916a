/*
 * commits.c
 *		Reads the offsets that a consumer group has committed, without joining it.
 *
 * Under read_committed, Kafka gives no answer for a partition while a transaction that carries its
 * offset is open.  The call blocks, so it runs on a thread; whichever side lets go of the question
 * last frees it.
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

typedef struct Question
{
	pg_atomic_uint32 users;
	rd_kafka_t *handle;
	int timeout_ms;
	rd_kafka_topic_partition_list_t *list;
	rd_kafka_resp_err_t error;
} Question;

struct CommitReader
{
	MemoryContextCallback on_reset;
	char *server;
	List *options;
	char *group;
	Client *client; /* NULL until the next question */
	Question *question;
	Deadline deadline;
};

static void
let_go(Question *question)
{
	if (!question || pg_atomic_sub_fetch_u32(&question->users, 1) > 0)
		return;
	rd_kafka_topic_partition_list_destroy(question->list);
	free(question);
}

/* Runs on a thread. */
static void
ask(void *argument)
{
	Question *question = argument;

	question->error = rd_kafka_committed(question->handle, question->list, question->timeout_ms);
	let_go(question);
}

static void
disconnect(void *argument)
{
	CommitReader *reader = argument;

	let_go(reader->question);
	reader->question = NULL;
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
	Question *question;
	ListCell *cell;

	if (!reader->client)
		reader->client = client_create(OPTION_CONSUMER, reader->options, settings, NULL);
	reader->deadline = deadline_start(deadline_length(reader->options));

	question = calloc(1, sizeof(Question));
	if (!question)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	pg_atomic_init_u32(&question->users, 2);
	question->handle = client_handle(reader->client);
	question->timeout_ms = reader->deadline.milliseconds + GRACE_MS;
	question->list = rd_kafka_topic_partition_list_new(list_length(partitions));
	foreach (cell, partitions)
		(void) rd_kafka_topic_partition_list_add(question->list, topic, lfirst_int(cell));

	let_go(reader->question);
	reader->question = question;
	client_run_in_thread(reader->client, ask, question);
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

static CommitsState
explain(CommitReader *reader, rd_kafka_resp_err_t error, Failure *failure)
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
	Question *question = reader->question;
	const rd_kafka_topic_partition_list_t *list = question->list;

	if (pg_atomic_read_u32(&question->users) > 1)
	{
		if (deadline_has_passed(&reader->deadline))
			return explain(reader, RD_KAFKA_RESP_ERR__TIMED_OUT, failure);
		explain_wait(reader, failure);
		return COMMITS_PENDING;
	}
	pg_read_barrier();
	if (question->error)
		return explain(reader, question->error, failure);

	*answers = palloc0((list->cnt + 1) * sizeof(Commit));
	for (int i = 0; i < list->cnt; i++)
	{
		const rd_kafka_topic_partition_t *answer = &list->elems[i];
		Commit *commit = &(*answers)[i];

		if (answer->err)
			return explain(reader, answer->err, failure);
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
	Deadline patience = deadline_start(0);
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
		if (deadline_should_report(&patience))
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
