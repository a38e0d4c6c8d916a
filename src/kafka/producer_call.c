/*
 * producer_call.c
 *		Makes a producer's blocking calls on threads, and waits for them with a deadline.
 *
 * librdkafka's transactional calls block, so each runs on a thread while we wait on the latch.
 * When Kafka stays silent past the deadline, we abandon the thread.  An abandoned thread may run on
 * for minutes, and must not use our memory.  So its arguments are in a malloc'd Call, which is
 * freed by whichever side finishes with it last, and librdkafka copies the records.
 */
#include "postgres.h"

#include <pthread.h>

#include "kafka/linger.h"
#include "kafka/producer_call.h"

/* librdkafka's own timeouts come this much after ours, and only end abandoned threads. */
#define GRACE_MS 1000

/*
 * Each abandoned call keeps a client's threads and sockets.  Only exiting is sure to free them. For
 * one, a call that sends offsets ignores its timeout while it waits for a coordinator that has left
 * the cluster.  It looks again only when a connection closes, as an idle one does after the
 * brokers' connections.max.idle.ms.
 */
#define MAX_ABANDONED_CALLS 8

/* A request is answered only once all of it has arrived, so a large record is given longer. */
#define BYTES_PER_MS 1000

#define WAIT_HINT \
	"Check that the topics, and Kafka's own for transactions and offsets, have leaders and " \
	"enough replicas in sync. If the brokers are only slow, raise the server's option " \
	"\"socket.timeout.ms\"."

/* Completes "still waiting for the Kafka brokers to ...", once no record is unsent. */
static const char *const call_purposes[] = {
	[CALL_ADMIN] = "answer a request about a topic",
	[CALL_INIT] = "start transactions",
	[CALL_FLUSH] = "take records",
	[CALL_SEND_OFFSETS] = "take the group's offsets",
	[CALL_COMMIT] = "commit a transaction",
	[CALL_ABORT] = "abort a transaction",
};

/* One blocking call to librdkafka, with its arguments and results. */
typedef struct Call
{
	/* Only the thread may use these fields until is_finished is set. */
	CallRequest request;
	Client *client;
	int timeout_ms;
	rd_kafka_error_t *error;
	bool delivery_failed;
	bool has_reconnected;

	/* Protected by call_mutex.  The side that finds the other flag already set frees the call. */
	bool is_finished;
	bool is_abandoned;
} Call;

static pthread_mutex_t call_mutex = PTHREAD_MUTEX_INITIALIZER;
static int abandoned_calls; /* how many still run; protected by call_mutex */

static _Thread_local Call *this_threads_call;

static Refusal
refusal_for(rd_kafka_resp_err_t error)
{
	switch (error)
	{
		case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
		case RD_KAFKA_RESP_ERR_TOPIC_EXCEPTION:
			return REFUSAL_TOPIC;
		case RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART:
		case RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC:
			return REFUSAL_NO_TOPIC;
		case RD_KAFKA_RESP_ERR__UNKNOWN_PARTITION:
			return REFUSAL_NO_PARTITION;
		case RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE:
		case RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE:
			return REFUSAL_SIZE;
		case RD_KAFKA_RESP_ERR_INVALID_RECORD:
			return REFUSAL_RECORD;
		case RD_KAFKA_RESP_ERR_INVALID_TIMESTAMP:
			return REFUSAL_TIME;
		default:
			return REFUSAL_NONE;
	}
}

void
producer_call_set_refusal(Outgoing *record, rd_kafka_resp_err_t error)
{
	record->refusal = refusal_for(error);
	record->reason = rd_kafka_err2str(error);
}

/* librdkafka's delivery callback.  It runs on the call's thread. */
static void
on_delivery(rd_kafka_t *handle, const rd_kafka_message_t *message, void *opaque)
{
	Call *call = this_threads_call;

	if (!call)
		return;
	call->delivery_failed |= message->err != RD_KAFKA_RESP_ERR_NO_ERROR;

	/* The caller of an abandoned call may have freed its records. */
	pthread_mutex_lock(&call_mutex);
	if (!call->is_abandoned && message->err)
		producer_call_set_refusal(message->_private, message->err);
	else if (!call->is_abandoned)
		((Outgoing *) message->_private)->end = Max(message->offset + 1, 0);
	pthread_mutex_unlock(&call_mutex);
}

void
producer_call_configure(rd_kafka_conf_t *conf)
{
	rd_kafka_conf_set_dr_msg_cb(conf, on_delivery);
}

static bool
read_flag(const bool *flag)
{
	bool value;

	pthread_mutex_lock(&call_mutex);
	value = *flag;
	pthread_mutex_unlock(&call_mutex);
	return value;
}

/*
 * Waits until Kafka has taken or refused every record.  Returns false if the call is abandoned.
 *
 * When Kafka refuses a request, librdkafka queues the requests behind it again but never sends
 * them.  A plain flush would wait for those requests to time out, so we purge them.
 */
static bool
flush_records(Call *call)
{
	rd_kafka_t *handle = client_handle(call->client);

	if (call->request.lingering > 0)
		linger_await_full_requests(call->client, call->request.lingering, &call->delivery_failed);
	while (rd_kafka_flush(handle, 20) == RD_KAFKA_RESP_ERR__TIMED_OUT &&
		   !read_flag(&call->is_abandoned))
	{
		if (call->delivery_failed || call->request.kind == CALL_ABORT)
			(void) rd_kafka_purge(handle, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_NON_BLOCKING);
	}
	return !read_flag(&call->is_abandoned);
}

/*
 * Commits the transaction, and finds out whether the producer is safe to use again.
 *
 * A commit request names the producer and its epoch, but no transaction.  If a copy of the request
 * arrives late, it commits however much of the next transaction has been sent.  Brokers prevent
 * that only under a protocol that librdkafka does not speak (KIP-890).  Such a copy can exist only
 * if librdkafka gave up on a connection and repeated the request on another, so we watch for new
 * connections.  See producer_is_spent().
 */
static rd_kafka_error_t *
commit(Call *call)
{
	uint32 connections = client_connections(call->client);
	rd_kafka_error_t *error =
		rd_kafka_commit_transaction(client_handle(call->client), call->timeout_ms);

	call->has_reconnected = client_connections(call->client) != connections;
	return error;
}

/* Makes the blocking call, on the call's thread.  Returns NULL on success. */
static rd_kafka_error_t *
perform(Call *call)
{
	rd_kafka_t *handle = client_handle(call->client);

	if (call->request.kind == CALL_ADMIN)
		return admin_run(handle, &call->request.admin, call->timeout_ms - 2 * GRACE_MS);
	if (call->request.kind == CALL_INIT)
		return rd_kafka_init_transactions(handle, call->timeout_ms);
	if (!flush_records(call) || call->request.kind == CALL_FLUSH)
		return NULL;
	if (call->request.kind == CALL_SEND_OFFSETS)
		return rd_kafka_send_offsets_to_transaction(handle, call->request.offsets,
													call->request.credentials, call->timeout_ms);
	return call->request.kind == CALL_COMMIT ? commit(call)
											 : rd_kafka_abort_transaction(handle, call->timeout_ms);
}

static void
free_call(Call *call)
{
	admin_free(&call->request.admin);
	if (call->request.offsets)
		rd_kafka_topic_partition_list_destroy(call->request.offsets);
	if (call->request.credentials)
		rd_kafka_consumer_group_metadata_destroy(call->request.credentials);
	if (call->error)
		rd_kafka_error_destroy(call->error);
	free(call);
}

/* Runs on a thread. */
static void
run_call(void *argument)
{
	Call *call = this_threads_call = argument;
	bool is_abandoned;

	call->error = perform(call);
	this_threads_call = NULL;

	pthread_mutex_lock(&call_mutex);
	call->is_finished = true;
	is_abandoned = call->is_abandoned;
	abandoned_calls -= is_abandoned;
	pthread_mutex_unlock(&call_mutex);
	if (is_abandoned)
		free_call(call);
}

/*
 * Frees the current call, or abandons it if it still runs.  Returns how many abandoned calls run.
 */
static int
release_call(CallRunner *runner)
{
	Call *call = runner->call;
	bool is_finished;
	int abandoned;

	if (!call)
		return 0;
	runner->call = NULL;

	pthread_mutex_lock(&call_mutex);
	call->is_abandoned = true;
	is_finished = call->is_finished;
	abandoned = abandoned_calls += !is_finished;
	pthread_mutex_unlock(&call_mutex);
	if (is_finished)
		free_call(call);
	return abandoned;
}

void
producer_call_release(CallRunner *runner)
{
	(void) release_call(runner);
}

static Call *
prepare_call(CallRunner *runner, const CallRequest *request)
{
	(void) release_call(runner);
	runner->call = calloc(1, sizeof(Call));
	if (!runner->call)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	runner->call->request = *request;
	runner->call->client = runner->client;
	runner->call->timeout_ms = runner->deadline_ms + GRACE_MS;
	return runner->call;
}

/* Describes the current wait in runner->lateness. */
static void
explain_wait(CallRunner *runner, int unsent)
{
	CallKind kind = runner->call->request.kind;
	char purpose[64];

	if (unsent > 0)
		snprintf(purpose, sizeof(purpose), "take %d record(s)", unsent);
	else
		strlcpy(purpose, call_purposes[kind], sizeof(purpose));
	deadline_explain(&runner->lateness, runner->client, runner->server, purpose,
					 kind == CALL_INIT ? PRODUCER_NEEDS_TRANSACTIONS " " WAIT_HINT : WAIT_HINT);
}

void
producer_call_explain(CallRunner *runner)
{
	explain_wait(runner, 0);
}

rd_kafka_error_t *
producer_call_run(CallRunner *runner, CallRequest request)
{
	Call *call = prepare_call(runner, &request);
	int unsent = rd_kafka_outq_len(client_handle(runner->client));
	Deadline deadline = deadline_start(
		runner->deadline_ms + (unsent > 0 ? (int) (runner->largest_record / BYTES_PER_MS) : 0));
	rd_kafka_error_t *error;

	runner->is_late = false;
	client_run_in_thread(runner->client, run_call, call);
	while (!read_flag(&call->is_finished))
	{
		int unsent_before = unsent;

		if (clock_now() < runner->undisturbed_until)
			client_sleep(250);
		else
			client_wait(250);
		if (read_flag(&call->is_finished))
			break;
		unsent = rd_kafka_outq_len(client_handle(runner->client));
		if (unsent < unsent_before)
			deadline = deadline_start(deadline.milliseconds);
		if (deadline_has_passed(&deadline))
		{
			explain_wait(runner, unsent);
			runner->is_late = true;
			if (release_call(runner) > MAX_ABANDONED_CALLS)
				failure_raise(&runner->lateness, NULL);
			return rd_kafka_error_new(RD_KAFKA_RESP_ERR__TIMED_OUT, NULL);
		}
		if (deadline_should_report(&deadline))
		{
			explain_wait(runner, unsent);
			runner->report_wait(&runner->lateness);
		}
	}
	runner->is_spent |= call->has_reconnected;
	strlcpy(runner->setting_value, call->request.admin.value, sizeof(runner->setting_value));
	error = call->error;
	call->error = NULL;
	return error;
}
