/*
 * survey.c
 *		Asks a cluster what it holds: its id, its topics, their ids, partitions and offsets.
 *
 * The calls for this block, so a survey runs on a thread, as a job of survey_job.c.  This file
 * starts it, waits for it, and puts what went wrong into words.
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "utils/timestamp.h"

#include "kafka/client.h"
#include "kafka/options.h"
#include "kafka/survey_job.h"

/* How long we stay quiet about a survey that has no answer, unless we know why there is none. */
#define PATIENCE_MS 8000

/* A topic that was just created has no leaders for a moment. */
#define LEADER_PATIENCE_MS 3000
#define POLL_MS 100

struct Surveyor
{
	MemoryContextCallback on_reset;
	char *server;
	List *options;
	Client *client;
	Job *job;
	TimestampTz started_at;
};

static void
let_go_of_job(Surveyor *surveyor)
{
	Job *job = surveyor->job;

	surveyor->job = NULL;
	if (job && pg_atomic_exchange_u32(&job->stage, JOB_ABANDONED) == JOB_FINISHED)
		survey_job_free(job);
}

static void
disconnect(void *argument)
{
	Surveyor *surveyor = argument;

	let_go_of_job(surveyor);
	if (surveyor->client)
		client_close(surveyor->client);
	surveyor->client = NULL;
}

Surveyor *
survey_open(const char *server, List *options)
{
	Surveyor *surveyor = palloc0(sizeof(Surveyor));

	surveyor->server = pstrdup(server);
	surveyor->options = options;
	surveyor->on_reset.func = disconnect;
	surveyor->on_reset.arg = surveyor;
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &surveyor->on_reset);
	return surveyor;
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
survey_start(Surveyor *surveyor, const SurveyRequest *request)
{
	const ClientSetting settings[] = {
		/* Under read_committed, the end would stop short of any open transaction. */
		{"isolation.level", "read_uncommitted"},

		/* This is also how soon the connection to a frozen broker is closed. */
		{"socket.timeout.ms", CppAsString2(SURVEY_REQUEST_TIMEOUT_MS)},
		{NULL, NULL},
	};
	int count = list_length(request->topics);
	SurveyedTopic *topics;
	Job *job;

	let_go_of_job(surveyor);
	if (!surveyor->client)
		surveyor->client =
			client_create(OPTION_CONSUMER, with_safe_cache(surveyor->options), settings, NULL);

	job = calloc(1, sizeof(Job));
	topics = calloc(count + 1, sizeof(SurveyedTopic));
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
	qsort(topics, count, sizeof(SurveyedTopic), survey_job_compare_topics);

	pg_atomic_init_u32(&job->stage, JOB_CONNECTING);
	job->handle = client_handle(surveyor->client);
	job->all_topics = count == 0;
	job->names_only = request->names_only;
	job->with_compaction = request->with_compaction;
	job->time = request->time;
	job->survey.topics = topics;
	job->survey.topic_count = count;

	client_run_in_thread(surveyor->client, survey_job_run, job);
	surveyor->job = job;
	surveyor->started_at = GetCurrentTimestamp();
}

SurveyState
survey_poll(Surveyor *surveyor, const Survey **survey, Failure *failure)
{
	JobStage stage = pg_atomic_read_u32(&surveyor->job->stage);
	bool is_late =
		TimestampDifferenceExceeds(surveyor->started_at, GetCurrentTimestamp(), PATIENCE_MS);
	bool has_cause;
	char *cause;
	char *hint;

	pg_read_barrier();
	if (stage == JOB_FINISHED && !surveyor->job->error)
	{
		client_forget_trouble(surveyor->client);
		*survey = &surveyor->job->survey;
		return SURVEY_DONE;
	}
	if (stage == JOB_REACHED || (stage == JOB_CONNECTING && !is_late))
		return SURVEY_PENDING;

	has_cause = client_trouble(surveyor->client, &cause, &hint);
	if (stage == JOB_UNCONNECTED && !has_cause && !is_late)
		return SURVEY_PENDING;

	if (!has_cause)
		cause =
			stage == JOB_FINISHED ? pstrdup(rd_kafka_err2str(surveyor->job->error)) : "no answer";
	failure_set(failure, ERRCODE_CONNECTION_FAILURE, hint,
				"could not reach the Kafka brokers of server \"%s\": %s", surveyor->server, cause);
	if (stage != JOB_FINISHED)
		return SURVEY_OVERDUE;

	/* What it cached may be of a cluster that is gone. */
	disconnect(surveyor);
	return SURVEY_FAILED;
}

static bool
has_all_offsets(const Survey *survey)
{
	for (int i = 0; i < survey->topic_count; i++)
	{
		for (int number = 0; number < survey->topics[i].partition_count; number++)
		{
			if (!survey->topics[i].partitions[number].known)
				return false;
		}
	}
	return true;
}

const Survey *
survey_run(Surveyor *surveyor, const SurveyRequest *request)
{
	TimestampTz started_at = GetCurrentTimestamp();

	for (;;)
	{
		const Survey *survey = NULL;
		Failure failure;
		SurveyState state;

		survey_start(surveyor, request);
		while ((state = survey_poll(surveyor, &survey, &failure)) == SURVEY_PENDING)
			client_wait(POLL_MS);
		if (state != SURVEY_DONE)
			failure_raise(&failure, NULL);
		if (has_all_offsets(survey) ||
			TimestampDifferenceExceeds(started_at, GetCurrentTimestamp(), LEADER_PATIENCE_MS))
			return survey;
		client_wait(POLL_MS);
	}
}

const SurveyedTopic *
survey_topic(Surveyor *surveyor, const char *name, int64 time, bool missing_ok)
{
	SurveyRequest request = {.topics = list_make1(unconstify(char *, name)), .time = time};
	const Survey *survey = survey_run(surveyor, &request);
	const SurveyedTopic *topic = survey->topics;
	Failure failure;

	if (topic->missing ? missing_ok : !topic->problem && has_all_offsets(survey))
		return topic;
	survey_explain(surveyor, topic, &failure);
	failure_raise(&failure, NULL);
}

const SurveyedTopic *
survey_find(const Survey *survey, const char *topic)
{
	return survey_job_find_topic(survey, topic);
}

/* As in "broker 2 at kafka-2:9092". */
static char *
describe_broker(const Surveyor *surveyor, int32 id)
{
	const rd_kafka_metadata_t *metadata = surveyor->job ? surveyor->job->metadata : NULL;

	for (int i = 0; metadata && i < metadata->broker_cnt; i++)
	{
		if (metadata->brokers[i].id == id)
			return psprintf("broker %d at %s:%d", id, metadata->brokers[i].host,
							metadata->brokers[i].port);
	}
	return psprintf("broker %d", id);
}

void
survey_explain(const Surveyor *surveyor, const SurveyedTopic *topic, Failure *failure)
{
	const char *hint =
		"Check that the topic is online, and that the Kafka user may describe and read it.";
	const char *problem = topic->problem;

	if (topic->missing)
	{
		failure_set(failure, ERRCODE_UNDEFINED_OBJECT,
					"Create the topic, or check its name against kafkastream.topics().",
					"topic \"%s\" does not exist on server \"%s\"", topic->name, surveyor->server);
		return;
	}

	for (int number = 0; !problem && number < topic->partition_count; number++)
	{
		const SurveyedPartition *partition = &topic->partitions[number];

		if (partition->leader < 0)
			problem = psprintf("partition %d has no leader", number);
		else if (!partition->known)
		{
			problem = psprintf("the leader of partition %d, %s, gives no offsets (%s)", number,
							   describe_broker(surveyor, partition->leader),
							   partition->problem ? partition->problem : "no answer");
			hint = "Check that this broker is up, and that this host can reach the address that it "
				   "advertises.";
		}
	}
	failure_set(failure, ERRCODE_FDW_ERROR, hint, "cannot read topic \"%s\" on server \"%s\": %s",
				topic->name, surveyor->server, problem ? problem : "it has too few partitions");
}
