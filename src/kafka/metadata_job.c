/*
 * metadata_job.c
 *		The calls to Kafka that answer one MetadataRequest.
 *
 * A job reads the topics and their leaders, the cluster's id, each partition's offsets, and then
 * the topics' ids and settings.  It runs on a thread, so nothing here may palloc or ereport.
 *
 * Any one broker can be dead, frozen or unreachable while the others work.  Such a broker must cost
 * us only the partitions that it leads, and only a few seconds.  So the list of topics comes from
 * whichever broker answers, offsets from each partition's leader, and topic ids and settings from a
 * leader that has just answered.
 */
#include "postgres.h"

#include "kafka/metadata_job.h"

#define ALL_LEADERS_TIMEOUT_MS 1000
#define ONE_LEADER_TIMEOUT_MS 4000

/* librdkafka connects to one bootstrap address at a time, and the first may be a bad one. */
#define TRIES_TO_CONNECT 5

/* For more topics than this, one request for all of the cluster's is cheaper. */
#define MAX_SINGLE_REQUESTS 8

#define ANY_BROKER (-1)

void
metadata_job_free(MetadataJob *job)
{
	for (int i = 0; i < job->metadata.topic_count; i++)
		free(job->metadata.topics[i].partitions);
	free(job->metadata.topics);
	if (job->answer)
		rd_kafka_metadata_destroy(job->answer);
	free(job);
}

int
metadata_job_compare_topics(const void *a, const void *b)
{
	return strcmp(((const TopicMetadata *) a)->name, ((const TopicMetadata *) b)->name);
}

TopicMetadata *
metadata_job_find_topic(const Metadata *metadata, const char *name)
{
	TopicMetadata key;

	if (!metadata->topics)
		return NULL;
	strlcpy(key.name, name, sizeof(key.name));
	return bsearch(&key, metadata->topics, metadata->topic_count, sizeof(key),
				   metadata_job_compare_topics);
}

static void
set_problem(TopicMetadata *topic, rd_kafka_resp_err_t error)
{
	topic->problem = error ? rd_kafka_err2str(error) : NULL;
	topic->missing = error == RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART;
}

/* Copies a topic's partitions and leaders from a broker's answer, if the job asked for it. */
static void
take_topic(MetadataJob *job, const rd_kafka_metadata_topic_t *from)
{
	TopicMetadata *topic = metadata_job_find_topic(&job->metadata, from->topic);

	if (!topic || topic->partitions)
		return;
	set_problem(topic, from->err);
	if (from->err || job->names_only)
		return;

	topic->partitions = calloc(from->partition_cnt + 1, sizeof(PartitionMetadata));
	if (!topic->partitions)
	{
		job->error = RD_KAFKA_RESP_ERR__CRIT_SYS_RESOURCE;
		return;
	}
	topic->partition_count = from->partition_cnt;
	for (int i = 0; i < from->partition_cnt; i++)
	{
		int32 number = from->partitions[i].id;

		if (number >= 0 && number < from->partition_cnt)
		{
			topic->partitions[number].leader = from->partitions[i].leader;
			topic->partitions[number].known = from->partitions[i].leader >= 0;
		}
		topic->replicas = Max(topic->replicas, from->partitions[i].replica_cnt);
	}
}

/* For a request for all topics: makes the job's list of topics from the broker's answer. */
static void
adopt_all_names(MetadataJob *job, const rd_kafka_metadata_t *answer)
{
	Metadata *metadata = &job->metadata;
	TopicMetadata *topics = calloc(answer->topic_cnt + 1, sizeof(TopicMetadata));

	if (!topics)
	{
		job->error = RD_KAFKA_RESP_ERR__CRIT_SYS_RESOURCE;
		return;
	}
	free(metadata->topics);
	metadata->topics = topics;
	metadata->topic_count = answer->topic_cnt;
	for (int i = 0; i < answer->topic_cnt; i++)
		strlcpy(metadata->topics[i].name, answer->topics[i].topic, TOPIC_NAME_SIZE);
	qsort(metadata->topics, metadata->topic_count, sizeof(TopicMetadata),
		  metadata_job_compare_topics);
}

/* Returns false if the job has been abandoned. */
static bool
set_stage(MetadataJob *job, MetadataJobStage stage)
{
	uint32 before = pg_atomic_read_u32(&job->stage);

	return before != JOB_ABANDONED && pg_atomic_compare_exchange_u32(&job->stage, &before, stage);
}

/*
 * Reads the partitions and leaders of a topic, or of all topics if `name` is NULL.  librdkafka asks
 * a random broker among those that it is connected to, and that broker may be frozen.  So the first
 * tries have short timeouts, in the hope that the next goes to another broker.
 */
static void
read_metadata(MetadataJob *job, const char *name)
{
	static const int timeouts_ms[] = {
		400, 400, 400, 400, 800, 800, 800, 1600, METADATA_REQUEST_TIMEOUT_MS};
	rd_kafka_topic_t *topic = name ? rd_kafka_topic_new(job->handle, name, NULL) : NULL;
	const rd_kafka_metadata_t *answer = NULL;

	for (int try = 0; try < (int) lengthof(timeouts_ms); try++)
	{
		bool found_no_broker;

		job->error = rd_kafka_metadata(job->handle, !topic, topic, &answer, timeouts_ms[try]);
		found_no_broker = job->error == RD_KAFKA_RESP_ERR__TRANSPORT && try + 1 >= TRIES_TO_CONNECT;
		if (!job->error || !set_stage(job, found_no_broker ? JOB_UNCONNECTED : JOB_CONNECTING))
			break;
	}
	if (topic)
		rd_kafka_topic_destroy(topic);
	if (job->error)
		return;

	if (job->all_topics)
		adopt_all_names(job, answer);
	for (int i = 0; i < answer->topic_cnt && !job->error; i++)
		take_topic(job, &answer->topics[i]);
	if (job->answer)
		rd_kafka_metadata_destroy(job->answer);
	job->answer = answer;
}

static void
read_cluster_id(MetadataJob *job)
{
	char *id = rd_kafka_clusterid(job->handle, METADATA_REQUEST_TIMEOUT_MS);

	if (id)
		strlcpy(job->metadata.cluster_id, id, METADATA_ID_SIZE);
	rd_kafka_mem_free(job->handle, id);
}

/* The lowest id above `after` that leads a known partition, or ANY_BROKER if there is none. */
static int32
next_leader(const MetadataJob *job, int32 after)
{
	int32 next = ANY_BROKER;

	for (int i = 0; i < job->metadata.topic_count; i++)
	{
		const TopicMetadata *topic = &job->metadata.topics[i];

		for (int number = 0; number < topic->partition_count; number++)
		{
			const PartitionMetadata *partition = &topic->partitions[number];

			if (partition->known && partition->leader > after &&
				(next == ANY_BROKER || partition->leader < next))
				next = partition->leader;
		}
	}
	return next;
}

/* The partitions that are still known, of one leader or of ANY_BROKER. */
static rd_kafka_topic_partition_list_t *
list_partitions(const MetadataJob *job, int32 leader, int64 time)
{
	rd_kafka_topic_partition_list_t *list = rd_kafka_topic_partition_list_new(16);

	for (int i = 0; i < job->metadata.topic_count; i++)
	{
		const TopicMetadata *topic = &job->metadata.topics[i];

		for (int number = 0; number < topic->partition_count; number++)
		{
			const PartitionMetadata *partition = &topic->partitions[number];

			if (partition->known && (leader == ANY_BROKER || partition->leader == leader))
				rd_kafka_topic_partition_list_add(list, topic->name, number)->offset = time;
		}
	}
	return list;
}

/*
 * Stores the offsets that were returned for `time`, and marks partitions that failed as unknown.
 * `error` is the whole request's error, which fails every partition in the list.
 */
static void
take_offsets(MetadataJob *job, const rd_kafka_topic_partition_list_t *list, int64 time,
			 rd_kafka_resp_err_t error)
{
	for (int i = 0; i < list->cnt; i++)
	{
		const rd_kafka_topic_partition_t *answer = &list->elems[i];
		PartitionMetadata *partition =
			&metadata_job_find_topic(&job->metadata, answer->topic)->partitions[answer->partition];

		if (error || answer->err || (time < 0 && answer->offset < 0))
		{
			partition->known = false;
			partition->problem =
				rd_kafka_err2str(error		   ? error
								 : answer->err ? answer->err
											   : RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE);
		}
		else if (time == RD_KAFKA_OFFSET_BEGINNING)
			partition->first = answer->offset;
		else if (time == RD_KAFKA_OFFSET_END)
			partition->end = partition->at_time = answer->offset;
		else if (answer->offset >= 0)
			partition->at_time = answer->offset;
	}
}

/*
 * Asks one leader, or all with ANY_BROKER, and returns whether that worked.  If a single leader
 * fails, its partitions become unknown.  If the request to all fails, nothing changes.
 */
static bool
ask_for_offsets(MetadataJob *job, int32 leader, int64 time, int timeout_ms)
{
	rd_kafka_topic_partition_list_t *list = list_partitions(job, leader, time);
	rd_kafka_resp_err_t error = list->cnt > 0
									? rd_kafka_offsets_for_times(job->handle, list, timeout_ms)
									: RD_KAFKA_RESP_ERR_NO_ERROR;

	if (!error || leader != ANY_BROKER)
		take_offsets(job, list, time, error);
	rd_kafka_topic_partition_list_destroy(list);
	return !error;
}

/*
 * Asking all leaders at once is quickest, but fails as a whole if one of them is silent.  Then we
 * ask each by itself.  `time` is milliseconds since 1970, RD_KAFKA_OFFSET_BEGINNING or
 * RD_KAFKA_OFFSET_END.
 */
static void
read_offsets(MetadataJob *job, int64 time)
{
	int timeout_ms = time >= 0 ? METADATA_REQUEST_TIMEOUT_MS : ONE_LEADER_TIMEOUT_MS;
	int32 leader = ANY_BROKER;

	if (ask_for_offsets(job, ANY_BROKER, time, ALL_LEADERS_TIMEOUT_MS))
		return;
	while ((leader = next_leader(job, leader)) != ANY_BROKER && set_stage(job, JOB_REACHED))
		(void) ask_for_offsets(job, leader, time, timeout_ms);
}

/* Left to itself, librdkafka would send an admin request to a random broker, which may be dead. */
static rd_kafka_AdminOptions_t *
options_for(const MetadataJob *job, rd_kafka_admin_op_t kind, int32 broker)
{
	rd_kafka_AdminOptions_t *options = rd_kafka_AdminOptions_new(job->handle, kind);

	(void) rd_kafka_AdminOptions_set_request_timeout(options, ONE_LEADER_TIMEOUT_MS, NULL, 0);
	(void) rd_kafka_AdminOptions_set_broker(options, broker, NULL, 0);
	return options;
}

/* Waits for an admin request, and frees its options and queue. *event is NULL on an error. */
static rd_kafka_resp_err_t
await_answer(rd_kafka_AdminOptions_t *options, rd_kafka_queue_t *queue, rd_kafka_event_t **event)
{
	rd_kafka_event_t *answer = rd_kafka_queue_poll(queue, METADATA_REQUEST_TIMEOUT_MS);
	rd_kafka_resp_err_t error =
		answer ? rd_kafka_event_error(answer) : RD_KAFKA_RESP_ERR__TIMED_OUT;

	rd_kafka_queue_destroy(queue);
	rd_kafka_AdminOptions_destroy(options);
	if (error)
		rd_kafka_event_destroy(answer);
	*event = error ? NULL : answer;
	return error;
}

#if RD_KAFKA_VERSION >= 0x020300ff
static void
take_topic_ids(MetadataJob *job, rd_kafka_event_t *event)
{
	size_t count;
	const rd_kafka_TopicDescription_t **descriptions =
		rd_kafka_DescribeTopics_result_topics(rd_kafka_event_DescribeTopics_result(event), &count);

	for (size_t i = 0; i < count; i++)
	{
		TopicMetadata *topic = metadata_job_find_topic(
			&job->metadata, rd_kafka_TopicDescription_name(descriptions[i]));
		const rd_kafka_error_t *error = rd_kafka_TopicDescription_error(descriptions[i]);
		const rd_kafka_Uuid_t *id = rd_kafka_TopicDescription_topic_id(descriptions[i]);
		uint64 high = rd_kafka_Uuid_most_significant_bits(id);
		uint64 low = rd_kafka_Uuid_least_significant_bits(id);

		if (!topic || topic->problem)
			continue;
		if (error)
		{
			set_problem(topic, rd_kafka_error_code(error));
			topic->partition_count = 0;
		}
		else if (high != 0 || low != 0)
			snprintf(topic->id, METADATA_ID_SIZE, "%016llx%016llx", (unsigned long long) high,
					 (unsigned long long) low);
	}
}

/* Returns whether the broker answered. */
static bool
read_topic_ids(MetadataJob *job, int32 broker)
{
	const char **names = calloc(job->metadata.topic_count + 1, sizeof(char *));
	rd_kafka_TopicCollection_t *collection;
	rd_kafka_AdminOptions_t *options;
	rd_kafka_queue_t *queue;
	rd_kafka_event_t *event;
	size_t count = 0;

	if (!names)
		return false;
	for (int i = 0; i < job->metadata.topic_count; i++)
	{
		if (!job->metadata.topics[i].problem)
			names[count++] = job->metadata.topics[i].name;
	}

	collection = rd_kafka_TopicCollection_of_topic_names(names, count);
	options = options_for(job, RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, broker);
	queue = rd_kafka_queue_new(job->handle);
	rd_kafka_DescribeTopics(job->handle, collection, options, queue);
	(void) await_answer(options, queue, &event);
	rd_kafka_TopicCollection_destroy(collection);
	free(names);
	if (!event)
		return false;
	take_topic_ids(job, event);
	rd_kafka_event_destroy(event);
	return true;
}
#else
/* librdkafka before 2.3 cannot report topic ids. */
static bool
read_topic_ids(MetadataJob *job, int32 broker)
{
	return true;
}
#endif

/* A user who may not read the topic's settings cannot rule compaction out. */
static Compaction
compaction_of(const rd_kafka_ConfigResource_t *resource)
{
	size_t count;
	const rd_kafka_ConfigEntry_t **entries = rd_kafka_ConfigResource_configs(resource, &count);

	for (size_t i = 0; i < count; i++)
	{
		const char *value = rd_kafka_ConfigEntry_value(entries[i]);

		if (value && strcmp(rd_kafka_ConfigEntry_name(entries[i]), "cleanup.policy") == 0)
			return strcasestr(value, "compact") ? COMPACTION_POSSIBLE : COMPACTION_OFF;
	}
	return COMPACTION_POSSIBLE;
}

static void
read_compaction(const MetadataJob *job, TopicMetadata *topic, int32 broker)
{
	rd_kafka_ConfigResource_t *resource =
		rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, topic->name);
	rd_kafka_AdminOptions_t *options = options_for(job, RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, broker);
	rd_kafka_queue_t *queue = rd_kafka_queue_new(job->handle);
	const rd_kafka_ConfigResource_t **answers;
	rd_kafka_event_t *event;
	size_t count;

	rd_kafka_DescribeConfigs(job->handle, &resource, 1, options, queue);
	if (await_answer(options, queue, &event) == RD_KAFKA_RESP_ERR__UNSUPPORTED_FEATURE)
		topic->compaction = COMPACTION_POSSIBLE;
	rd_kafka_ConfigResource_destroy(resource);
	if (!event)
		return;
	answers = rd_kafka_DescribeConfigs_result_resources(
		rd_kafka_event_DescribeConfigs_result(event), &count);
	if (count == 1)
		topic->compaction = compaction_of(answers[0]);
	rd_kafka_event_destroy(event);
}

/*
 * Reads the topics' ids and, if requested, their cleanup policy.  Tries the leaders that have just
 * given offsets, until one of them answers.
 */
static void
describe_topics(MetadataJob *job)
{
	int32 broker = next_leader(job, ANY_BROKER);

	if (broker == ANY_BROKER)
		return;
	while (!read_topic_ids(job, broker))
	{
		broker = next_leader(job, broker);
		if (broker == ANY_BROKER)
		{
			/* Offsets are of no use without knowing which topic they belong to. */
			rd_kafka_topic_partition_list_t *all = list_partitions(job, ANY_BROKER, 0);

			take_offsets(job, all, 0, RD_KAFKA_RESP_ERR__TIMED_OUT);
			rd_kafka_topic_partition_list_destroy(all);
			return;
		}
	}
	for (int i = 0; job->with_compaction && i < job->metadata.topic_count; i++)
	{
		if (!job->metadata.topics[i].problem)
			read_compaction(job, &job->metadata.topics[i], broker);
	}
}

void
metadata_job_run(void *argument)
{
	MetadataJob *job = argument;

	if (job->all_topics || job->metadata.topic_count > MAX_SINGLE_REQUESTS)
		read_metadata(job, NULL);
	else
	{
		for (int i = 0; i < job->metadata.topic_count && !job->error; i++)
			read_metadata(job, job->metadata.topics[i].name);
	}

	if (!job->error && !job->names_only && set_stage(job, JOB_REACHED))
	{
		read_cluster_id(job);

		/*
		 * Read the end first.  If no record is as late as `time`, at_time stays at that end, and a
		 * record that arrives between the two requests is not skipped.
		 */
		read_offsets(job, RD_KAFKA_OFFSET_BEGINNING);
		read_offsets(job, RD_KAFKA_OFFSET_END);
		if (job->time != METADATA_NO_TIME)
			read_offsets(job, job->time);
		describe_topics(job);
	}

	/* Nobody else serves this handle's events. */
	(void) rd_kafka_poll(job->handle, 0);

	if (pg_atomic_exchange_u32(&job->stage, JOB_FINISHED) == JOB_ABANDONED)
		metadata_job_free(job);
}
