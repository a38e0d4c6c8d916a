/*
 * changelog_topics.c
 *		Creates the changelog's topics, and keeps checking that they match the stream's topic.
 *
 * The changelog is the only copy of the state that every server can reach.  If one of its topics is
 * deleted or truncated, or the stream's topic gains partitions, carrying on would give wrong
 * results with no sign of it.  So the member checks the topics before it joins the group, and every
 * three seconds afterwards, and stops the stream if they no longer match.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "group/assignment.h"
#include "group/changelog.h"
#include "group/changelog_topics.h"
#include "group/member.h"
#include "group/sender.h"
#include "kafka/client.h"
#include "kafka/metadata.h"

#define REFRESH_INTERVAL SECONDS(3)

/* How long a new topic may take to become known to the broker that we ask. */
#define CREATION_PATIENCE SECONDS(10)

/* Added to the TTL, because the clocks of servers and brokers can differ. */
#define RETENTION_MARGIN_MS ((int64) 3600 * 1000)

typedef struct WatchedTopic
{
	char *name;
	char id[METADATA_ID_SIZE];
	int64 length; /* the highest sum of its end offsets that we have seen */
} WatchedTopic;

static MetadataClient *metadata_client;
static WatchedTopic changelog;
static WatchedTopic dedup;

/*
 * Fetches a topic's metadata.  A partition with no leader is no error here, since it holds up only
 * the server that is assigned it.
 */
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

/* Asks for a few seconds, because a broker that is just starting can be wrong about a topic. */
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

/* Creates a topic with the partitions and replicas of another, and waits until it is visible. */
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

/* Creates the stream's own topic, with the layout of its upstream's topic. */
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

/* The sum of the topic's end offsets, or -1 if a partition has not answered. */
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

/* Fills in the failure for a lost topic.  Always returns false. */
static bool
stop_for_loss(const WatchedTopic *watched, Failure *failure)
{
	failure_set(failure, ERRCODE_KS_POSITION_LOST,
				"Copy what the state tables hold: resuming can delete it. " CHANGELOG_RESTART_HINT,
				"topic \"%s\" was deleted or truncated, and with it the state of group \"%s\"",
				watched->name, member.stream->group_id);
	return false;
}

/*
 * Returns false if the topic has been lost, or has the wrong number of partitions.  We know a topic
 * that was created again by its new id or, if Kafka gives no ids, by end offsets that have fallen.
 */
static bool
check_topic(WatchedTopic *watched, const TopicMetadata *topic, int partitions, Failure *failure)
{
	int64 length = length_of(topic);

	if (topic->problem && !topic->missing)
		return true;
	if (topic->missing || (watched->id[0] && topic->id[0] && strcmp(watched->id, topic->id) != 0) ||
		(!topic->id[0] && length >= 0 && length < watched->length))
		return stop_for_loss(watched, failure);

	if (topic->partition_count != partitions)
	{
		failure_set(failure, ERRCODE_KS_POSITION_LOST,
					"With another number of partitions, keys no longer meet their "
					"state. " CHANGELOG_RESTART_HINT,
					"topic \"%s\" has %d partition(s), but its changelog \"%s\" has %d",
					member.stream->topic, partitions, watched->name, topic->partition_count);
		return false;
	}

	/* An answer from a cluster in trouble can lack the id. */
	if (topic->id[0])
		strlcpy(watched->id, topic->id, sizeof(watched->id));
	watched->length = Max(watched->length, length);
	return true;
}

static bool
check_setting(const WatchedTopic *watched, const char *name, bool is_right, const char *found,
			  const char *wanted, Failure *failure)
{
	if (!is_right)
		failure_set(failure, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
					psprintf("Set %s=%s on it.", name, wanted),
					"topic \"%s\" has %s=%s, and would lose state", watched->name, name, found);
	return is_right;
}

static bool
has_exactly(const WatchedTopic *watched, const char *name, const char *wanted, Failure *failure)
{
	const char *found = producer_topic_setting(sender_producer(), watched->name, name, failure);

	return found &&
		   check_setting(watched, name, strcmp(found, wanted) == 0, found, wanted, failure);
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
	/* The sender's producer may have lost the cluster while idle, and only a send replaces it. */
	const char *found =
		producer_topic_setting_once(member.stream->server, member.options, dedup.name,
									"retention.ms", member_report_wait, failure);
	int64 milliseconds = found ? strtoll(found, NULL, 10) : 0;

	return found &&
		   check_setting(&dedup, "retention.ms",
						 milliseconds < 0 || milliseconds >= member.stream->dedup_ttl / 1000, found,
						 wanted_retention(), failure);
}

/*
 * Creates whichever of the two topics is missing.  The dedup topic is always created first, so if
 * it is missing while the changelog has records, it was deleted, and we return false.
 */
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

/*
 * Raises an error if the changelog is empty for a partition that we have committed.  The rows here
 * may then be the only copy, and joining could delete them: the group may give their partition to
 * another server, or start it afresh if its offsets have expired.
 */
static void
check_kept_state(void)
{
	const TopicMetadata *topic;
	List *assignments;
	ListCell *cell;

	member_begin();
	assignments = assignment_list(member.stream->id);
	member_commit();
	topic = look_up(changelog.name, false);
	foreach (cell, assignments)
	{
		const Assignment *kept = lfirst(cell);

		if (kept->note[0] && kept->partition < topic->partition_count &&
			topic->partitions[kept->partition].known && topic->partitions[kept->partition].end == 0)
			ereport(ERROR, errcode(ERRCODE_KS_POSITION_LOST),
					errmsg("topic \"%s\" has lost state: this server has committed partition %d, "
						   "and the changelog has nothing of it",
						   changelog.name, kept->partition),
					errhint(CHANGELOG_LOST_HINT));
	}
}

bool
changelog_topics_prepare(Failure *failure)
{
	MemoryContext before = MemoryContextSwitchTo(TopMemoryContext);

	changelog.name = changelog_topic(member.stream, member.options);
	dedup.name = changelog_dedup_topic(member.stream, member.options);
	metadata_client = metadata_open(member.stream->server, member.options);
	MemoryContextSwitchTo(before);

	if (member.stream->upstream && look_up(member.stream->topic, true)->missing)
		create_like_upstream();
	member.partition_count = look_up(member.stream->topic, false)->partition_count;
	if (!create_missing(failure) ||
		!check_topic(&changelog, look_up(changelog.name, false), member.partition_count, failure) ||
		!check_topic(&dedup, look_up(dedup.name, false), member.partition_count, failure))
		return false;

	check_kept_state();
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

	return check_topic(&changelog, metadata_find(metadata, changelog.name), partitions, failure) &&
		   check_topic(&dedup, metadata_find(metadata, dedup.name), partitions, failure);
}

bool
changelog_topics_watch(Failure *failure)
{
	static Instant refresh_at = 0;
	static bool is_refreshing = false;
	static bool has_failed = false;
	const Metadata *metadata = NULL;
	MetadataState state;
	bool had_failed = has_failed;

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

	/* A broker that is just starting can be wrong, so it takes two failures in a row to stop. */
	has_failed = !check_metadata(metadata, failure);
	return !(has_failed && had_failed);
}
