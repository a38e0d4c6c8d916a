/*
 * producer.c
 *		Sends records in Kafka transactions.  Its waits serve interrupts, and have deadlines.
 *
 * A producer first takes over its transactional id, which fences earlier producers.  Each send is
 * then one transaction: begin, queue the records, wait for Kafka to take them, add a group's
 * offsets if there are any, and commit.  The producer never repeats a transaction.  It says whether
 * the transaction committed, aborted or may have done either, and the caller decides what follows.
 *
 * The calls that wait for Kafka run on threads; see producer_call.c.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "utils/memutils.h"

#include "common/option_list.h"
#include "kafka/client.h"
#include "kafka/linger.h"
#include "kafka/names.h"
#include "kafka/options.h"
#include "kafka/producer.h"
#include "kafka/producer_call.h"

/*
 * We leave it to the broker to refuse records up to this size.  A larger one would make the broker
 * close the connection.
 */
#define MAX_RECORD_BYTES 67108864

/* librdkafka's default for transaction.timeout.ms. */
#define TRANSACTION_MS 60000

/*
 * A process that exits in a transaction leaves it open, which holds back those who read its topics
 * until it times out.  So a request to exit waits until the transaction is this old, or has ended.
 */
#define UNDISTURBED_TIME SECONDS(2)

struct Producer
{
	MemoryContextCallback on_reset;
	char *server;
	char *transactional_id; /* NULL if the producer only asks about topics */
	Client *client;
	rd_kafka_t *handle;
	CallRunner calls;
	bool may_compress; /* the user has not set compression.type */
	List *topics;	   /* of rd_kafka_topic_t, each with a reference */
};

static rd_kafka_error_t *
make_call(Producer *producer, CallKind kind)
{
	return producer_call_run(&producer->calls, (CallRequest){kind});
}

/* For the first call after these records were queued. */
static rd_kafka_error_t *
call_after(Producer *producer, CallKind kind, const Outgoing *records, int count)
{
	int lingering = linger_count(producer->client, records, count);

	return producer_call_run(&producer->calls,
							 (CallRequest){kind, .lingering = lingering < count ? lingering : 0});
}

static rd_kafka_error_t *
call_admin(Producer *producer, AdminRequest request)
{
	return producer_call_run(&producer->calls, (CallRequest){CALL_ADMIN, .admin = request});
}

/* Adds the group's offsets, each with its note, to the open transaction. */
static rd_kafka_error_t *
send_offsets(Producer *producer, const GroupOffsets *offsets)
{
	CallRequest request = {CALL_SEND_OFFSETS};
	char **notes = palloc(offsets->count * sizeof(char *));
	rd_kafka_error_t *error;
	void *bytes = NULL;
	size_t size;

	/* Whatever can raise an error comes first, so that none leaks the request. */
	for (int i = 0; i < offsets->count; i++)
		notes[i] = pstrdup(offsets->note(i, offsets->argument));

	/* The call needs its own copy of the credentials, and only serializing them makes one. */
	error = rd_kafka_consumer_group_metadata_write(offsets->credentials, &bytes, &size);
	if (!error)
		error = rd_kafka_consumer_group_metadata_read(&request.credentials, bytes, size);
	rd_kafka_mem_free(producer->handle, bytes);
	if (error)
		elog(ERROR, "could not copy the group's credentials: %s", rd_kafka_error_string(error));

	request.offsets = rd_kafka_topic_partition_list_new(offsets->count);
	for (int i = 0; i < offsets->count; i++)
	{
		rd_kafka_topic_partition_t *entry = rd_kafka_topic_partition_list_add(
			request.offsets, offsets->topic, offsets->partitions[i]);

		entry->offset = offsets->offsets[i];
		entry->metadata_size = strlen(notes[i]);
		entry->metadata = rd_kafka_mem_malloc(producer->handle, entry->metadata_size);
		memcpy(entry->metadata, notes[i], entry->metadata_size);
	}
	return producer_call_run(&producer->calls, request);
}

static void
close_producer(void *argument)
{
	Producer *producer = argument;
	ListCell *cell;

	foreach (cell, producer->topics)
		rd_kafka_topic_destroy(lfirst(cell));
	producer_call_release(&producer->calls);
	client_close(producer->client);
}

static void
configure(rd_kafka_conf_t *conf)
{
	producer_call_configure(conf);
	linger_configure(conf);
}

Producer *
producer_open(const char *server, List *options, const char *transactional_id, int request_bytes,
			  WaitReporter report_wait)
{
	/* librdkafka wants a transaction to outlast a request. */
	int transaction_ms = Max(TRANSACTION_MS, option_list_int(options, "socket.timeout.ms", 0));
	const ClientSetting settings[] = {
		{"transactional.id", transactional_id},
		{"transaction.timeout.ms", psprintf("%d", transaction_ms)},
		{"allow.auto.create.topics", "true"},
		{"message.max.bytes", CppAsString2(MAX_RECORD_BYTES)},
		{"linger.ms", CppAsString2(LINGER_MS)},
		{"sticky.partitioning.linger.ms", "10"},
		{"queue.buffering.max.messages", "10000000"},
		{"topic.metadata.propagation.max.ms", "2000"},
		{"topic.metadata.refresh.interval.ms", "10000"},
		{NULL, NULL},
	};
	Producer *producer = palloc0(sizeof(Producer));

	options =
		lappend(list_copy(options),
				makeDefElem("batch.size", (Node *) makeString(psprintf("%d", request_bytes)), -1));
	producer->server = pstrdup(server);
	producer->transactional_id = transactional_id ? pstrdup(transactional_id) : NULL;
	producer->client = client_create(OPTION_PRODUCER, options, settings, configure);
	producer->handle = client_handle(producer->client);
	producer->calls =
		(CallRunner){producer->client, producer->server, report_wait, deadline_length(options)};
	producer->may_compress = !option_list_value(options, "compression.type");
	producer->on_reset.func = close_producer;
	producer->on_reset.arg = producer;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &producer->on_reset);
	return producer;
}

/* Returns the error's text with secrets blanked out, and frees the error. */
static char *
take_error_message(const Producer *producer, rd_kafka_error_t *error)
{
	char *message = client_scrub(producer->client, rd_kafka_error_string(error));

	rd_kafka_error_destroy(error);
	return message;
}

void
producer_create_topic(Producer *producer, const TopicPlan *plan)
{
	rd_kafka_error_t *error = call_admin(producer, admin_topic_request(plan));
	StringInfoData settings;

	if (!error)
		return;

	initStringInfo(&settings);
	for (const ClientSetting *setting = plan->settings; setting && setting->name; setting++)
		appendStringInfo(&settings, ", %s=%s", setting->name, setting->value);
	ereport(
		ERROR, errcode(ERRCODE_FDW_ERROR),
		errmsg("could not create topic \"%s\" on server \"%s\": %s", plan->name, producer->server,
			   take_error_message(producer, error)),
		errhint(
			"Create it with %d partition(s)%s, and allow the Kafka user to read and write it.%s",
			plan->partitions, settings.data,
			strstr(plan->name, "kafkastream") ? " " NAMES_TOPIC_HINT : ""));
}

char *
producer_topic_setting(Producer *producer, const char *topic, const char *name, Failure *failure)
{
	rd_kafka_error_t *error = call_admin(producer, admin_setting_request(topic, name));

	if (!error)
		return pstrdup(producer->calls.setting_value);
	failure_set(failure, ERRCODE_FDW_ERROR,
				"Check that the brokers are up, and that the Kafka user has DescribeConfigs on it.",
				"could not read the settings of topic \"%s\" on server \"%s\": %s", topic,
				producer->server, take_error_message(producer, error));
	return NULL;
}

char *
producer_topic_setting_once(const char *server, List *options, const char *topic, const char *name,
							WaitReporter report_wait, Failure *failure)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream setting", ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Producer *producer = producer_open(server, options, NULL, PRODUCER_REQUEST_BYTES, report_wait);
	char *value;

	MemoryContextSwitchTo(caller);
	value = producer_topic_setting(producer, topic, name, failure);
	MemoryContextDelete(context);
	return value;
}

static const char *
hint_for_start(const Producer *producer, rd_kafka_resp_err_t error)
{
	if (error == RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED ||
		error == RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED)
		return psprintf(
			"The Kafka user needs Write and Describe on transactional ids such as \"%s\", "
			"whose part after \"kafkastream-\" varies. The server's option "
			"\"transactional.id.prefix\" gives other ids to groups and to publishers "
			"that have sent nothing yet.",
			producer->transactional_id);
	return PRODUCER_NEEDS_TRANSACTIONS;
}

bool
producer_take_over(Producer *producer)
{
	rd_kafka_error_t *error = make_call(producer, CALL_INIT);

	if (error && (producer->calls.is_late || rd_kafka_error_is_retriable(error)))
	{
		rd_kafka_error_destroy(error);
		if (!producer->calls.is_late)
			producer_call_explain(&producer->calls);
		producer->calls.report_wait(&producer->calls.lateness);
		return false;
	}
	if (error)
	{
		const char *hint = hint_for_start(producer, rd_kafka_error_code(error));

		ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
				errmsg("could not start Kafka transactions on server \"%s\": %s", producer->server,
					   take_error_message(producer, error)),
				errhint("%s", hint));
	}
	client_forget_trouble(producer->client);
	return true;
}

static rd_kafka_headers_t *
make_headers(const RecordBytes *bytes)
{
	Record record = {.headers = bytes->headers, .headers_size = bytes->headers_size};
	rd_kafka_headers_t *headers = bytes->headers_size > 0 ? rd_kafka_headers_new(4) : NULL;
	RecordHeader header;
	uint32 cursor = 0;

	while (record_next_header(&record, &cursor, &header))
		(void) rd_kafka_header_add(headers, header.name, header.name_size, header.value,
								   header.value_size);
	return headers;
}

/* librdkafka's handle for the record's topic.  Its settings are fixed when it is first made. */
static rd_kafka_topic_t *
find_topic(Producer *producer, const Outgoing *record)
{
	rd_kafka_topic_conf_t *conf;
	rd_kafka_topic_t *topic;
	MemoryContext before;
	ListCell *cell;

	foreach (cell, producer->topics)
	{
		if (strcmp(rd_kafka_topic_name(lfirst(cell)), record->topic) == 0)
			return lfirst(cell);
	}

	conf = rd_kafka_default_topic_conf_dup(producer->handle);
	if (record->compresses && producer->may_compress)
		(void) rd_kafka_topic_conf_set(conf, "compression.type", "lz4", NULL, 0);
	topic = rd_kafka_topic_new(producer->handle, record->topic, conf);
	if (!topic)
		elog(ERROR, "librdkafka refused topic \"%s\"", record->topic);
	before = MemoryContextSwitchTo(GetMemoryChunkContext(producer));
	producer->topics = lappend(producer->topics, topic);
	MemoryContextSwitchTo(before);
	return topic;
}

/*
 * Hands the records to librdkafka, and returns the first error.  Goes on after a refusal, so that
 * every refused record is marked, but stops at any other error.
 */
static rd_kafka_resp_err_t
enqueue(Producer *producer, Outgoing *records, int count)
{
	rd_kafka_resp_err_t first_error = RD_KAFKA_RESP_ERR_NO_ERROR;
	rd_kafka_topic_t *topic = NULL;

	producer->calls.largest_record = 0;
	for (Outgoing *record = records; record < records + count; record++)
	{
		const RecordBytes *bytes = &record->bytes;
		rd_kafka_headers_t *headers = make_headers(bytes);
		rd_kafka_resp_err_t error;

		if (!topic || record->topic != record[-1].topic)
			topic = find_topic(producer, record);

		/* A time of 0 has librdkafka use the present. */
		error = rd_kafka_producev(
			producer->handle, RD_KAFKA_V_RKT(topic), RD_KAFKA_V_KEY(bytes->key, bytes->key_size),
			RD_KAFKA_V_VALUE(unconstify(char *, bytes->value), bytes->value_size),
			RD_KAFKA_V_TIMESTAMP(bytes->has_timestamp ? record_time_to_kafka(bytes->timestamp) : 0),
			RD_KAFKA_V_PARTITION(record->is_placed ? record->partition : RD_KAFKA_PARTITION_UA),
			RD_KAFKA_V_HEADERS(headers), RD_KAFKA_V_MSGFLAGS(RD_KAFKA_MSG_F_COPY),
			RD_KAFKA_V_OPAQUE(record), RD_KAFKA_V_END);
		record->destination = record->is_placed ? record->partition : linger_take_choice();
		if (!error)
		{
			size_t size = (size_t) bytes->key_size + bytes->value_size + bytes->headers_size;

			producer->calls.largest_record = Max(producer->calls.largest_record, size);
			continue;
		}

		if (headers)
			rd_kafka_headers_destroy(headers);
		producer_call_set_refusal(record, error);
		first_error = first_error ? first_error : error;
		if (record->refusal == REFUSAL_NONE)
			break;
	}
	return first_error;
}

static bool
is_fenced(const Producer *producer, rd_kafka_resp_err_t code)
{
	return code == RD_KAFKA_RESP_ERR__FENCED ||
		   rd_kafka_fatal_error(producer->handle, NULL, 0) == RD_KAFKA_RESP_ERR__FENCED;
}

/*
 * Ends a failed transaction: aborts it if `may_abort`, sets `failure`, and works out how much we
 * know about the outcome.  Frees the error.
 */
static SendResult
give_up(Producer *producer, rd_kafka_error_t *error, bool may_abort, Failure *failure)
{
	rd_kafka_resp_err_t code = rd_kafka_error_code(error);
	bool fenced = false;

	failure_set(failure, ERRCODE_FDW_ERROR, NULL, "could not publish to server \"%s\": %s",
				producer->server, take_error_message(producer, error));
	if (is_fenced(producer, code))
		return SEND_FENCED;
	if (producer->calls.is_late)
	{
		*failure = producer->calls.lateness;
		return SEND_LATE;
	}

	/* A transaction to which no partition could be added cannot always be aborted. */
	error = may_abort ? make_call(producer, CALL_ABORT) : NULL;
	if (error)
	{
		may_abort = false;
		fenced = is_fenced(producer, rd_kafka_error_code(error));
		rd_kafka_error_destroy(error);
	}
	if (fenced)
		return SEND_FENCED;
	if (code == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED)
		return SEND_FORBIDDEN;
	return may_abort ? SEND_ABORTED : producer->calls.is_late ? SEND_LATE : SEND_UNKNOWN;
}

/* Runs one transaction.  See producer_send().  `offsets` may be NULL. */
static SendResult
transact(Producer *producer, Outgoing *records, int count, bool trial, const GroupOffsets *offsets,
		 Failure *failure)
{
	rd_kafka_error_t *error = rd_kafka_begin_transaction(producer->handle);
	rd_kafka_resp_err_t code;

	producer->calls.is_late = false;
	producer->calls.undisturbed_until = clock_now() + UNDISTURBED_TIME;
	if (error)
		return give_up(producer, error, false, failure);

	/* If a record could not be queued, a commit would silently leave it out. */
	code = enqueue(producer, records, count);
	if (code && code != RD_KAFKA_RESP_ERR__STATE)
		return give_up(producer, rd_kafka_error_new(code, NULL), true, failure);

	if (trial)
	{
		error = make_call(producer, CALL_FLUSH);
		if (!error && !records->reason)
			error = make_call(producer, CALL_ABORT);
		if (error)
			return give_up(producer, error, false, failure);
		if (!records->reason)
			return SEND_COMMITTED;

		/* The record failed.  We go on to the commit, which must fail, to learn the reason. */
	}

	/*
	 * The offsets are sent only when the records are in the log.  A partition's next owner waits
	 * for the offset to settle, and can then be sure that the log's end is past those records.
	 */
	if (offsets)
	{
		error = call_after(producer, CALL_FLUSH, records, count);
		if (!error)
			error = send_offsets(producer, offsets);
		if (error)
			return give_up(producer, error, true, failure);
	}

	error = call_after(producer, CALL_COMMIT, records, offsets ? 0 : count);
	if (error)
		return give_up(producer, error, rd_kafka_error_txn_requires_abort(error), failure);
	client_forget_trouble(producer->client);
	return SEND_COMMITTED;
}

SendResult
producer_send(Producer *producer, Outgoing *records, int count, bool trial, Failure *failure)
{
	return transact(producer, records, count, trial, NULL, failure);
}

SendResult
producer_send_for_group(Producer *producer, Outgoing *records, int count,
						const GroupOffsets *offsets, Failure *failure)
{
	return transact(producer, records, count, false, offsets, failure);
}

bool
producer_is_spent(const Producer *producer)
{
	return producer->calls.is_spent;
}
