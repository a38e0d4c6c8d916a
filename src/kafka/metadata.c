/*
 * metadata.c
 *		Asks a cluster what it holds: its id, its topics, their ids, partitions and offsets.
 *
 * The calls for this block, so a survey runs on a thread, as a job of metadata_job.c.  This file
 * starts it, waits for it, and puts what went wrong into words.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "utils/timestamp.h"

#include "kafka/client.h"
#include "kafka/metadata_job.h"
#include "kafka/options.h"

/* How long we stay quiet about a survey that has no answer, unless we know why there is none. */
#define PATIENCE_MS 8000

/* A topic that was just created has no leaders for a moment. */
#define LEADER_PATIENCE_MS 3000
#define POLL_MS 100

struct MetadataClient
{
	MemoryContextCallback on_reset;
	char *server;
	List *options;
	Client *client;
	Job *job;
	TimestampTz started_at;
};

static void
let_go_of_job(MetadataClient *source)
{
	Job *job = source->job;

	source->job = NULL;
	if (job && pg_atomic_exchange_u32(&job->stage, JOB_ABANDONED) == JOB_FINISHED)
		metadata_job_free(job);
}

static void
disconnect(void *argument)
{
	MetadataClient *source = argument;

	let_go_of_job(source);
	if (source->client)
		client_close(source->client);
	source->client = NULL;
}

MetadataClient *
metadata_open(const char *server, List *options)
{
	MetadataClient *source = palloc0(sizeof(MetadataClient));

	source->server = pstrdup(server);
	source->options = options;
	source->on_reset.func = disconnect;
	source->on_reset.arg = source;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &source->on_reset);
	return source;
}

/*
 * These versions use freed memory once a topic in their cache comes back with another id, so they
 * must have forgotten it by the next survey, whatever the server's options say.
 */
static List *
with_safe_cache(List *options)
{
	if (!client_library_is_at_least(2, 4, 0) || client_library_is_at_least(2, 10, 0))
		return options;
	return lappend(list_copy(options),
				   makeDefElem("metadata.max.age.ms", (Node *) makeString("250"), -1));
}

void
metadata_start(MetadataClient *source, const MetadataRequest *request)
{
	const ClientSetting settings[] = {
		/* Under read_committed, the end would stop short of any open transaction. */
		{"isolation.level", "read_uncommitted"},

		/* This is also how soon the connection to a frozen broker is closed. */
		{"socket.timeout.ms", CppAsString2(METADATA_REQUEST_TIMEOUT_MS)},
		{NULL, NULL},
	};
	int count = list_length(request->topics);
	TopicMetadata *topics;
	Job *job;

	let_go_of_job(source);
	if (!source->client)
		source->client =
			client_create(OPTION_CONSUMER, with_safe_cache(source->options), settings, NULL);

	job = calloc(1, sizeof(Job));
	topics = calloc(count + 1, sizeof(TopicMetadata));
	if (!job || !topics)
	{
		free(job);
		free(topics);
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	}
	for (int i = 0; i < count; i++)
	{
		strlcpy(topics[i].name, list_nth(request->topics, i), TOPIC_NAME_SIZE);
		topics[i].problem = rd_kafka_err2str(RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART);
		topics[i].missing = true;
	}
	qsort(topics, count, sizeof(TopicMetadata), metadata_job_compare_topics);

	pg_atomic_init_u32(&job->stage, JOB_CONNECTING);
	job->handle = client_handle(source->client);
	job->all_topics = count == 0;
	job->names_only = request->names_only;
	job->with_compaction = request->with_compaction;
	job->time = request->time;
	job->metadata.topics = topics;
	job->metadata.topic_count = count;

	client_run_in_thread(source->client, metadata_job_run, job);
	source->job = job;
	source->started_at = GetCurrentTimestamp();
}

MetadataState
metadata_poll(MetadataClient *source, const Metadata **metadata, Failure *failure)
{
	JobStage stage = pg_atomic_read_u32(&source->job->stage);
	bool is_late =
		TimestampDifferenceExceeds(source->started_at, GetCurrentTimestamp(), PATIENCE_MS);
	bool has_cause;
	char *cause;
	char *hint;

	pg_read_barrier();
	if (stage == JOB_FINISHED && !source->job->error)
	{
		client_forget_trouble(source->client);
		*metadata = &source->job->metadata;
		return METADATA_DONE;
	}
	if (stage == JOB_REACHED || (stage == JOB_CONNECTING && !is_late))
		return METADATA_PENDING;

	has_cause = client_trouble(source->client, &cause, &hint);
	if (stage == JOB_UNCONNECTED && !has_cause && !is_late)
		return METADATA_PENDING;

	if (!has_cause)
		cause = stage == JOB_FINISHED ? pstrdup(rd_kafka_err2str(source->job->error)) : "no answer";
	failure_set(failure, ERRCODE_CONNECTION_FAILURE, hint,
				"could not reach the Kafka brokers of server \"%s\": %s", source->server, cause);
	if (stage != JOB_FINISHED)
		return METADATA_OVERDUE;

	/* What it cached may be of a cluster that is gone. */
	disconnect(source);
	return METADATA_FAILED;
}

static bool
has_all_offsets(const Metadata *metadata)
{
	for (int i = 0; i < metadata->topic_count; i++)
	{
		for (int number = 0; number < metadata->topics[i].partition_count; number++)
		{
			if (!metadata->topics[i].partitions[number].known)
				return false;
		}
	}
	return true;
}

const Metadata *
metadata_run(MetadataClient *source, const MetadataRequest *request)
{
	TimestampTz started_at = GetCurrentTimestamp();

	for (;;)
	{
		const Metadata *metadata = NULL;
		Failure failure;
		MetadataState state;

		metadata_start(source, request);
		while ((state = metadata_poll(source, &metadata, &failure)) == METADATA_PENDING)
			client_wait(POLL_MS);
		if (state != METADATA_DONE)
			failure_raise(&failure, NULL);
		if (has_all_offsets(metadata) ||
			TimestampDifferenceExceeds(started_at, GetCurrentTimestamp(), LEADER_PATIENCE_MS))
			return metadata;
		client_wait(POLL_MS);
	}
}

const TopicMetadata *
metadata_run_for_topic(MetadataClient *source, const char *name, int64 time, bool missing_ok)
{
	MetadataRequest request = {.topics = list_make1(unconstify(char *, name)), .time = time};
	const Metadata *metadata = metadata_run(source, &request);
	const TopicMetadata *topic = metadata->topics;
	Failure failure;

	if (topic->missing ? missing_ok : !topic->problem && has_all_offsets(metadata))
		return topic;
	metadata_explain(source, topic, &failure);
	failure_raise(&failure, NULL);
}

const TopicMetadata *
metadata_find(const Metadata *metadata, const char *topic)
{
	return metadata_job_find_topic(metadata, topic);
}

/* As in "broker 2 at kafka-2:9092". */
static char *
describe_broker(const MetadataClient *source, int32 id)
{
	const rd_kafka_metadata_t *answer = source->job ? source->job->answer : NULL;

	for (int i = 0; answer && i < answer->broker_cnt; i++)
	{
		if (answer->brokers[i].id == id)
			return psprintf("broker %d at %s:%d", id, answer->brokers[i].host,
							answer->brokers[i].port);
	}
	return psprintf("broker %d", id);
}

void
metadata_explain(const MetadataClient *source, const TopicMetadata *topic, Failure *failure)
{
	const char *hint =
		"Check that the topic is online, and that the Kafka user may describe and read it.";
	const char *problem = topic->problem;

	if (topic->missing)
	{
		failure_set(failure, ERRCODE_UNDEFINED_OBJECT,
					"Create the topic, or check its name against kafkastream.topics().",
					"topic \"%s\" does not exist on server \"%s\"", topic->name, source->server);
		return;
	}

	for (int number = 0; !problem && number < topic->partition_count; number++)
	{
		const PartitionMetadata *partition = &topic->partitions[number];

		if (partition->leader < 0)
			problem = psprintf("partition %d has no leader", number);
		else if (!partition->known)
		{
			problem = psprintf("the leader of partition %d, %s, gives no offsets (%s)", number,
							   describe_broker(source, partition->leader),
							   partition->problem ? partition->problem : "no answer");
			hint = "Check that this broker is up, and that this host can reach the address that it "
				   "advertises.";
		}
	}
	failure_set(failure, ERRCODE_FDW_ERROR, hint, "cannot read topic \"%s\" on server \"%s\": %s",
				topic->name, source->server, problem ? problem : "it has too few partitions");
}
