/*
 * changelog_topics.c
 *		Makes the changelog's topics, and keeps checking that they fit the stream's.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "group/changelog.h"
#include "group/changelog_topics.h"
#include "group/member.h"
#include "group/sender.h"
#include "kafka/client.h"
#include "kafka/metadata.h"

#define REFRESH_INTERVAL SECONDS(3)

/* For a topic that was just created to be known to the broker that we ask. */
#define CREATION_PATIENCE SECONDS(10)

/* Beyond the TTL, for the clocks of servers and brokers to differ by. */
#define RETENTION_MARGIN_MS ((int64) 3600 * 1000)

typedef struct Log
{
	char *name;
	char id[METADATA_ID_SIZE];
	int64 length; /* the sum of its end offsets, at the last survey */
} Log;

static MetadataClient *metadata_client;
static Log changelog;
static Log dedup;

/* A partition that has no leader holds up only whoever is given it, so it is no error here. */
static const TopicMetadata *
look_up(const char *name, bool missing_ok)
{
	MetadataRequest request = {.topics = list_make1(unconstify(char *, name)),
							   .time = METADATA_NO_TIME};
	const TopicMetadata *topic = metadata_find(metadata_run(metadata_client, &request), name);
	Failure failure;

	if (topic->missing ? missing_ok : !topic->problem)
		return topic;
	metadata_explain(metadata_client, topic, &failure);
	failure_raise(&failure, NULL);
}

/* A broker that is just starting can be wrong about a topic. */
static bool
stays_missing(const char *name)
{
	Instant until = clock_now() + REFRESH_INTERVAL;

	while (look_up(name, true)->missing)
	{
		if (clock_now() > until)
			return true;
		client_wait(100);
	}
	return false;
}

static void
create_like(const char *name, const char *model_name, const ClientSetting *settings)
{
	const TopicMetadata *model = look_up(model_name, false);
	TopicPlan plan = {name, model->partition_count, settings,
					  model->replicas > 1 ? model->replicas : 0};
	Instant until;

	producer_create_topic(sender_producer(), &plan);
	until = clock_now() + CREATION_PATIENCE;
	while (look_up(name, clock_now() < until)->missing)
		client_wait(50);
}

static void
create_like_upstream(void)
{
	static const ClientSetting settings[] = {{"cleanup.policy", "delete"}, {NULL, NULL}};
	const StreamRow *row;
	const char *topic;

	member_begin();
	row = stream_row_by_name(member.stream->upstream, false);
	if (!row)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("topic \"%s\" does not exist, and nor does upstream \"%s\"",
					   member.stream->topic, member.stream->upstream));
	topic = stream_from_row(row)->topic;
	member_commit();
	create_like(member.stream->topic, topic, settings);
}

/* -1 if a partition has not answered. */
static int64
length_of(const TopicMetadata *topic)
{
	int64 length = 0;

	for (int number = 0; number < topic->partition_count; number++)
	{
		if (!topic->partitions[number].known)
			return -1;
		length += topic->partitions[number].end;
	}
	return length;
}

static bool
stop_for_loss(const Log *log, Failure *failure)
{
	failure_set(failure, ERRCODE_KS_POSITION_LOST,
				"Copy what the state tables hold: resuming deletes it. " CHANGELOG_RESTART_HINT,
				"topic \"%s\" was deleted or truncated, and with it the state of group \"%s\"",
				log->name, member.stream->group_id);
	return false;
}

static bool
check(Log *log, const TopicMetadata *topic, int partitions, Failure *failure)
{
	int64 length = length_of(topic);

	if (topic->problem && !topic->missing)
		return true;
	if (topic->missing || (log->id[0] && topic->id[0] && strcmp(log->id, topic->id) != 0) ||
		(!topic->id[0] && length >= 0 && length < log->length))
		return stop_for_loss(log, failure);

	if (topic->partition_count != partitions)
	{
		failure_set(failure, ERRCODE_KS_POSITION_LOST,
					"With another number of partitions, keys no longer meet their "
					"state. " CHANGELOG_RESTART_HINT,
					"topic \"%s\" has %d partition(s), but its changelog \"%s\" has %d",
					member.stream->topic, partitions, log->name, topic->partition_count);
		return false;
	}
	strlcpy(log->id, topic->id, sizeof(log->id));
	log->length = Max(log->length, length);
	return true;
}

static bool
judge_setting(const Log *log, const char *name, bool is_right, const char *found,
			  const char *wanted, Failure *failure)
{
	if (!is_right)
		failure_set(failure, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
					psprintf("Set %s=%s on it.", name, wanted),
					"topic \"%s\" has %s=%s, and would lose state", log->name, name, found);
	return is_right;
}

static bool
has_exactly(const Log *log, const char *name, const char *wanted, Failure *failure)
{
	const char *found = producer_topic_setting(sender_producer(), log->name, name, failure);

	return found && judge_setting(log, name, strcmp(found, wanted) == 0, found, wanted, failure);
}

static char *
wanted_retention(void)
{
	int64 milliseconds = member.stream->dedup_ttl / 1000 + RETENTION_MARGIN_MS;

	return psprintf("%lld", (long long) milliseconds);
}

bool
changelog_topics_retain_enough(Failure *failure)
{
	const char *found =
		producer_topic_setting(sender_producer(), dedup.name, "retention.ms", failure);
	int64 milliseconds = found ? strtoll(found, NULL, 10) : 0;

	return found &&
		   judge_setting(&dedup, "retention.ms",
						 milliseconds < 0 || milliseconds >= member.stream->dedup_ttl / 1000, found,
						 wanted_retention(), failure);
}

/* The changelog is made last, so while it has records the other must have been there. */
static bool
create_missing(Failure *failure)
{
	const ClientSetting changelog_settings[] = {
		{"cleanup.policy", "compact"},
		{"max.message.bytes", CppAsString2(CHANGELOG_TOPIC_BYTES)},
		{"segment.bytes", "67108864"}, /* only closed segments are compacted */
		{NULL, NULL}};
	const ClientSetting dedup_settings[] = {
		{"cleanup.policy", "delete"},
		{"max.message.bytes", CppAsString2(CHANGELOG_TOPIC_BYTES)},
		{"retention.bytes", "-1"},
		{"retention.ms", wanted_retention()},
		{NULL, NULL}};
	bool has_changelog = !look_up(changelog.name, true)->missing;

	if (look_up(dedup.name, true)->missing)
	{
		if (!has_changelog || length_of(metadata_run_for_topic(metadata_client, changelog.name,
															   METADATA_NO_TIME, false)) == 0)
			create_like(dedup.name, member.stream->topic, dedup_settings);
		else if (stays_missing(dedup.name))
			return stop_for_loss(&dedup, failure);
	}
	if (!has_changelog)
		create_like(changelog.name, member.stream->topic, changelog_settings);
	return true;
}

bool
changelog_topics_prepare(Failure *failure)
{
	MemoryContext before = MemoryContextSwitchTo(TopMemoryContext);

	changelog.name = changelog_topic(member.stream);
	dedup.name = changelog_dedup_topic(member.stream);
	metadata_client = metadata_open(member.stream->server, member.options);
	MemoryContextSwitchTo(before);

	if (member.stream->upstream && look_up(member.stream->topic, true)->missing)
		create_like_upstream();
	member.partition_count = look_up(member.stream->topic, false)->partition_count;
	if (!create_missing(failure) ||
		!check(&changelog, look_up(changelog.name, false), member.partition_count, failure) ||
		!check(&dedup, look_up(dedup.name, false), member.partition_count, failure))
		return false;

	if (!has_exactly(&changelog, "cleanup.policy", "compact", failure) ||
		!has_exactly(&dedup, "retention.bytes", "-1", failure) ||
		!changelog_topics_retain_enough(failure))
		failure_raise(failure, NULL);
	return true;
}

static bool
check_metadata(const Metadata *metadata, Failure *failure)
{
	const TopicMetadata *input = metadata_find(metadata, member.stream->topic);

	/* The consumer says what is wrong with the stream's own topic. */
	int partitions = input->problem ? member.partition_count : input->partition_count;

	return check(&changelog, metadata_find(metadata, changelog.name), partitions, failure) &&
		   check(&dedup, metadata_find(metadata, dedup.name), partitions, failure);
}

bool
changelog_topics_watch(Failure *failure)
{
	static Instant refresh_at = 0;
	static bool is_refreshing = false;
	static bool has_doubt = false;
	const Metadata *metadata = NULL;
	MetadataState state;
	bool had_doubt = has_doubt;

	if (!is_refreshing && clock_now() < refresh_at)
		return true;
	if (!is_refreshing)
		metadata_start(metadata_client,
					   &(MetadataRequest){
						   .topics = list_make3(member.stream->topic, changelog.name, dedup.name),
						   .time = METADATA_NO_TIME});

	state = metadata_poll(metadata_client, &metadata, failure);
	is_refreshing = state == METADATA_PENDING || state == METADATA_OVERDUE;
	refresh_at = clock_now() + REFRESH_INTERVAL;
	if (state != METADATA_DONE)
		return true;

	/* A broker that is just starting can be wrong about a topic, once. */
	has_doubt = !check_metadata(metadata, failure);
	return !(has_doubt && had_doubt);
}
