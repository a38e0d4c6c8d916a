/*
 * takeover.c
 *		start_from => 'group:NAME': takes over from another consumer, at its committed offsets.
 *
 * The other forms of start_from are resolved by the consumer, some time after the call.  This one
 * is resolved in the call itself, so that whoever is switching over learns at once if the old
 * consumer still runs, and a refusal leaves no stream or seek waiting.  The steps are:
 *
 *	1. Check that the group has no members.  Its offsets then stand still.
 *	2. Read the range of offsets that each partition holds.
 *	3. Read the group's offsets, which Kafka gives only once no transaction can change them.
 *
 * Say that the old consumer committed 40 in partition 0, and nothing in partition 1.  We store
 * the 40. The stream starts partition 0 there and partition 1 at its beginning, so it passes over
 * no record.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/memutils.h"

#include "api/takeover.h"
#include "common/record.h"
#include "common/server.h"
#include "common/start_from.h"
#include "kafka/commits.h"
#include "kafka/metadata.h"
#include "kafka/topics.h"

typedef struct Takeover
{
	const Stream *stream;
	const char *group;
	int64 request;
	List *options;
	CommitReader *commits;
	MetadataClient *metadata_client;
} Takeover;

/* The topics that the stream names, or those that its pattern matches at present. */
static List *
list_topics(const Takeover *takeover)
{
	const char *setting = takeover->stream->topic;
	const Metadata *listing;
	List *names = NIL;

	if (!topics_is_pattern(setting))
		return topics_parse(setting);
	listing = metadata_run(takeover->metadata_client,
						   &(MetadataRequest){.names_only = true, .time = METADATA_NO_TIME});
	for (int i = 0; i < listing->topic_count; i++)
	{
		if (topics_match_listed(setting, takeover->options, listing->topics[i].name))
			names = lappend(names, pstrdup(listing->topics[i].name));
	}
	return names;
}

static void
refuse_without_offsets(const Takeover *takeover, const char *topic)
{
	ereport(
		ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
		errmsg("consumer group \"%s\" has no offsets for topic \"%s\"", takeover->group, topic),
		errdetail("Kafka forgets the offsets of a group that has been empty for "
				  "offsets.retention.minutes."),
		errhint("Check the group's name, which for a Kafka Connect sink is \"connect-\" and the "
				"connector's name. Or give \"start_from\" a time, or 'earliest'."));
}

static void
check_offset(const Takeover *takeover, const TopicMetadata *topic, const Commit *commit)
{
	const PartitionMetadata *range = &topic->partitions[commit->partition];

	if (commit->offset < range->first || commit->offset > range->end)
		ereport(
			ERROR, errcode(ERRCODE_KS_POSITION_LOST),
			errmsg("consumer group \"%s\" is at offset %lld of partition %d of topic \"%s\", which "
				   "starts at %lld and ends at %lld",
				   takeover->group, (long long) commit->offset, commit->partition, topic->name,
				   (long long) range->first, (long long) range->end),
			commit->offset < range->first
				? errdetail("Kafka has deleted records that the group had not read.")
				: errdetail("The topic has been truncated, or created again."),
			errhint("To accept that, set the group's offset within that range with Kafka's tools, "
					"or give \"start_from\" a time, or 'earliest'."));
}

/*
 * Stores the group's offsets for one topic, and returns whether there were any.  If there were none
 * although it has records, its name is added to `unread`.
 */
static bool
store_topic(const Takeover *takeover, const TopicMetadata *topic, List **unread)
{
	const Commit *commits;
	bool has_offsets = false;
	bool has_records = false;
	bool is_known = !topic->problem;
	Failure failure;

	if (topic->missing)
		return false;
	for (int number = 0; number < topic->partition_count; number++)
	{
		is_known &= topic->partitions[number].known;
		has_records |= topic->partitions[number].first < topic->partitions[number].end;
	}
	if (!is_known)
	{
		metadata_explain(takeover->metadata_client, topic, &failure);
		failure_raise(&failure, NULL);
	}

	commits = commits_read_topic(takeover->commits, topic->name, topic->partition_count);
	for (const Commit *commit = commits; commit < commits + topic->partition_count; commit++)
	{
		if (commit->offset < 0)
			continue;
		check_offset(takeover, topic, commit);
		start_offsets_add(takeover->stream->id, takeover->request, topic->name, commit->partition,
						  commit->offset);
		has_offsets = true;
	}

	/* A consumer commits nothing for an empty topic, and a pattern may match a topic that is new.
	 */
	if (has_offsets || !has_records)
		return has_offsets;
	if (!topics_is_pattern(takeover->stream->topic))
		refuse_without_offsets(takeover, topic->name);
	*unread = lappend(*unread, pstrdup(topic->name));
	return false;
}

/*
 * Stores the group's offsets, or returns false if the brokers do not list the group, since we then
 * cannot tell whether it has members.  We check for members before we read the offsets, because a
 * member can move the offsets as it leaves.
 */
static bool
store_offsets(const Takeover *takeover)
{
	Occupancy occupancy = commits_read_occupancy(takeover->commits);
	MetadataRequest request = {.time = METADATA_NO_TIME};
	const Metadata *metadata;
	bool has_offsets = false;
	List *unread = NIL;
	ListCell *cell;

	if (occupancy == OCCUPANCY_IN_USE)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_IN_USE),
			errmsg("consumer group \"%s\" still has members", takeover->group),
			errdetail("They would process the same records as the stream."),
			errhint(
				"Stop its consumers, and try again once Kafka shows the group as empty. Pausing "
				"a Kafka Connect sink is not enough: stop or delete it."));

	start_offsets_delete(takeover->stream->id, takeover->request);
	request.topics = list_topics(takeover);
	metadata = request.topics != NIL ? metadata_run(takeover->metadata_client, &request) : NULL;
	for (int i = 0; metadata && i < metadata->topic_count; i++)
		has_offsets |= store_topic(takeover, &metadata->topics[i], &unread);
	if (!has_offsets)
		refuse_without_offsets(takeover, takeover->stream->topic);

	if (occupancy == OCCUPANCY_UNLISTED)
		return false;

	foreach (cell, unread)
		ereport(NOTICE,
				errmsg("consumer group \"%s\" has no offsets for topic \"%s\", which starts at its "
					   "beginning",
					   takeover->group, (const char *) lfirst(cell)));
	return true;
}

void
takeover_prepare(const Stream *stream, const char *start_from, int64 request)
{
	StartFrom start = start_from_parse(start_from);
	Takeover takeover = {stream, start.group, request};
	MemoryContext caller;

	if (start.kind != START_AT_GROUP)
		return;

	/* Deleting the context closes the clients. */
	caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "kafkastream takeover", ALLOCSET_DEFAULT_SIZES));
	takeover.options = server_options(stream->server, stream->owner);
	takeover.commits =
		commits_open(stream->server, takeover.options,
					 pg_server_to_any(start.group, (int) strlen(start.group), PG_UTF8));
	takeover.metadata_client = metadata_open(stream->server, takeover.options);

	/*
	 * While a group has no coordinator, as after a broker's restart, it is simply not listed.  The
	 * request for its offsets waits for the coordinator, so a second try finds it in the list.
	 */
	for (int tries = 1; !store_offsets(&takeover); tries++)
	{
		if (tries == 2)
			ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
					errmsg("could not tell whether consumer group \"%s\" has members", start.group),
					errdetail("The group has offsets, but the brokers do not list it."),
					errhint("Allow the Kafka user to describe the group, and try again."));
	}
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}
