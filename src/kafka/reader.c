/*
 * reader.c
 *		Fetches committed records from given offsets.
 */
#include "postgres.h"

#include <librdkafka/rdkafka.h>

#include "utils/hsearch.h"
#include "utils/timestamp.h"

#include "kafka/client.h"
#include "kafka/options.h"
#include "kafka/reader.h"

/*
 * librdkafka stops fetching when it holds this much, so it holds at most this and one more answer
 * from each broker.  It spends about 300 bytes on each record, besides the record.
 */
#define PREFETCH_RECORDS 20000
#define PREFETCH_KILOBYTES 4096
#define FETCH_BYTES 2097152

#define MIRROR_WAITS 40
#define MIRROR_WAIT_MS 50

typedef struct PartitionName
{
	char topic[TOPIC_NAME_SIZE + 2];
	int32 partition;
} PartitionName;

typedef struct Assigned
{
	PartitionName name;
	void *tag;
} Assigned;

struct Reader
{
	MemoryContextCallback on_reset;
	Client *client;
	rd_kafka_t *handle;
	rd_kafka_queue_t *queue;
	rd_kafka_message_t *message;
	StringInfoData headers;

	HTAB *assigned;
	const rd_kafka_topic_t *last_topic;
	const Assigned *last_assigned;

	/* For wake_fetchers() */
	bool must_wake;
	const char *username;
	const char *password;
	int records_since_wake;
	size_t bytes_since_wake;
};

static void
close_reader(void *argument)
{
	Reader *reader = argument;

	if (reader->message)
		rd_kafka_message_destroy(reader->message);
	rd_kafka_queue_destroy(reader->queue);
	client_close(reader->client);
}

Reader *
reader_open(List *options, const char *group)
{
	bool has_backoff = client_library_is_at_least(2, 2, 0);
	const ClientSetting settings[] = {
		{"group.id", group},
		{"auto.offset.reset", "error"},
		{"check.crcs", "true"},
		{"enable.auto.commit", "false"},
		{"enable.auto.offset.store", "false"},
		{"enable.partition.eof", "true"},
		{"isolation.level", "read_committed"},
		{"fetch.error.backoff.ms", "100"},
		{"fetch.max.bytes", CppAsString2(FETCH_BYTES)},
		{"fetch.queue.backoff.ms", has_backoff ? "5" : NULL},
		{"fetch.wait.max.ms", "200"},
		{"queued.max.messages.kbytes", CppAsString2(PREFETCH_KILOBYTES)},
		{"queued.min.messages", CppAsString2(PREFETCH_RECORDS)},
		{NULL, NULL},
	};
	HASHCTL table = {.keysize = sizeof(PartitionName),
					 .entrysize = sizeof(Assigned),
					 .hcxt = CurrentMemoryContext};
	Reader *reader = palloc0(sizeof(Reader));

	initStringInfo(&reader->headers);
	reader->assigned =
		hash_create("kafkastream partitions", 16, &table, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	reader->must_wake = !has_backoff;
	reader->username = options_value(options, "sasl.username");
	reader->password = options_value(options, "sasl.password");

	reader->client = client_create(OPTION_CONSUMER, options, settings);
	reader->handle = client_handle(reader->client);
	(void) rd_kafka_poll_set_consumer(reader->handle);
	reader->queue = rd_kafka_queue_get_consumer(reader->handle);
	client_watch_queue(reader->queue);

	reader->on_reset.func = close_reader;
	reader->on_reset.arg = reader;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &reader->on_reset);
	return reader;
}

static Assigned *
look_up(Reader *reader, const char *topic, int32 partition, HASHACTION action)
{
	PartitionName name = {.partition = partition};

	strlcpy(name.topic, topic, sizeof(name.topic));
	return hash_search(reader->assigned, &name, action, NULL);
}

static rd_kafka_topic_partition_list_t *
make_list(const ReaderPartition *partitions, int count)
{
	rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(count);

	for (const ReaderPartition *each = partitions; each < partitions + count; each++)
		rd_kafka_topic_partition_list_add(list, each->topic, each->partition)->offset = each->offset;
	return list;
}

void
reader_assign(Reader *reader, const ReaderPartition *partitions, int count)
{
	rd_kafka_topic_partition_list_t *list;
	rd_kafka_error_t *error;

	for (const ReaderPartition *each = partitions; each < partitions + count; each++)
		look_up(reader, each->topic, each->partition, HASH_ENTER)->tag = each->tag;

	list = make_list(partitions, count);
	error = rd_kafka_incremental_assign(reader->handle, list);
	rd_kafka_topic_partition_list_destroy(list);
	if (error)
	{
		char *message = pstrdup(rd_kafka_error_string(error));

		rd_kafka_error_destroy(error);
		ereport(ERROR, errcode(ERRCODE_FDW_ERROR), errmsg("could not start fetching: %s", message));
	}
}

/*
 * Before 2.2, a broker thread that finds the prefetch queue full sleeps for a second, and nothing
 * wakes it when the queue drains.  Setting the credentials, to what they were, does.
 */
static void
wake_fetchers(Reader *reader)
{
	rd_kafka_error_t *error =
		rd_kafka_sasl_set_credentials(reader->handle, reader->username ? reader->username : "",
									  reader->password ? reader->password : "");

	if (error)
		rd_kafka_error_destroy(error);
	reader->records_since_wake = 0;
	reader->bytes_since_wake = 0;
}

static const Assigned *
assigned_of(Reader *reader, const rd_kafka_message_t *message)
{
	if (!message->rkt)
		return NULL;
	if (message->rkt != reader->last_topic || !reader->last_assigned ||
		message->partition != reader->last_assigned->name.partition)
	{
		reader->last_topic = message->rkt;
		reader->last_assigned =
			look_up(reader, rd_kafka_topic_name(message->rkt), message->partition, HASH_FIND);
	}
	return reader->last_assigned;
}

/* Returns false if the headers cannot be read. */
static bool
take_record(Reader *reader, const rd_kafka_message_t *message, Fetched *fetched)
{
	int64 milliseconds = rd_kafka_message_timestamp(message, NULL);
	rd_kafka_headers_t *headers;
	rd_kafka_resp_err_t error = rd_kafka_message_headers(message, &headers);
	RecordHeader header;
	size_t size;

	/* A time that timestamptz cannot hold counts as none. */
	fetched->has_timestamp = milliseconds >= 0 && milliseconds < PG_INT64_MAX / 1000;
	fetched->timestamp = fetched->has_timestamp ? record_time_from_kafka(milliseconds) : 0;
	fetched->key = message->key;
	fetched->key_size = message->key_len;
	fetched->value = message->payload;
	fetched->value_size = message->len;

	reader->headers.len = 0;
	for (size_t i = 0; !error && !rd_kafka_header_get_all(headers, i, &header.name,
														  (const void **) &header.value, &size);
		 i++)
	{
		header.name_size = (int32) strlen(header.name);
		header.value_size = (int32) size;
		record_append_header(&reader->headers, &header);
	}
	fetched->headers = reader->headers.data;
	fetched->headers_size = reader->headers.len;
	return !error || error == RD_KAFKA_RESP_ERR__NOENT;
}

FetchedKind
reader_next(Reader *reader, Fetched *fetched)
{
	for (;;)
	{
		const Assigned *assigned;
		rd_kafka_message_t *message;

		if (reader->message)
			rd_kafka_message_destroy(reader->message);
		message = reader->message = rd_kafka_consume_queue(reader->queue, 0);
		if (!message)
			return FETCHED_NOTHING;

		/* Trouble with a connection belongs to no partition, and librdkafka gets over it. */
		assigned = assigned_of(reader, message);
		if (!assigned)
			continue;

		fetched->tag = assigned->tag;
		fetched->offset = message->offset;
		if (message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF)
			return FETCHED_END;

		/* After a bad checksum or a failed decompression, librdkafka skips what it could not read. */
		if (message->err || !take_record(reader, message, fetched))
			return FETCHED_BREAK;

		reader->bytes_since_wake += message->len;
		if (reader->must_wake && (++reader->records_since_wake >= PREFETCH_RECORDS / 4 ||
								  reader->bytes_since_wake >= (size_t) PREFETCH_KILOBYTES * 1024 / 4))
			wake_fetchers(reader);
		return FETCHED_RECORD;
	}
}

void
reader_explain(const Reader *reader, Failure *failure)
{
	const rd_kafka_message_t *message = reader->message;

	failure_set(failure, ERRCODE_FDW_ERROR,
				message->err == RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED
					? "Allow the Kafka user to read the topic."
					: NULL,
				"could not read partition %d of topic \"%s\": %s", message->partition,
				rd_kafka_topic_name(message->rkt),
				message->err ? client_scrub(reader->client, rd_kafka_message_errstr(message))
							 : "a record has malformed headers");
}

void
reader_pause(Reader *reader, const char *topic, int32 partition, bool pause)
{
	ReaderPartition one = {.topic = topic, .partition = partition};
	rd_kafka_topic_partition_list_t *list = make_list(&one, 1);

	(void) (pause ? rd_kafka_pause_partitions : rd_kafka_resume_partitions)(reader->handle, list);
	rd_kafka_topic_partition_list_destroy(list);
	if (reader->must_wake)
		wake_fetchers(reader);
}

int64
reader_end_offset(Reader *reader, const char *topic, int32 partition)
{
	int64_t first;
	int64_t end;

	if (rd_kafka_get_watermark_offsets(reader->handle, topic, partition, &first, &end))
		return -1;
	return Max(end, -1);
}

void
reader_mirror(Reader *reader, const ReaderPartition *partitions, int count, bool linger)
{
	rd_kafka_topic_partition_list_t *list = make_list(partitions, count);
	rd_kafka_event_t *event = NULL;

	if (linger)
		(void) rd_kafka_commit_queue(reader->handle, list, reader->queue, NULL, NULL);
	else
		(void) rd_kafka_commit(reader->handle, list, true);
	rd_kafka_topic_partition_list_destroy(list);

	for (int waits = 0; linger && waits < MIRROR_WAITS;)
	{
		event = rd_kafka_queue_poll(reader->queue, 0);
		linger = !event || rd_kafka_event_type(event) != RD_KAFKA_EVENT_OFFSET_COMMIT;
		if (event)
			rd_kafka_event_destroy(event);
		else
		{
			client_wait(MIRROR_WAIT_MS);
			waits++;
		}
	}
}
