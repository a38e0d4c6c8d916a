/*
 * refresh.c
 *		Keeps comparing the stream's positions with what the cluster holds.
 *
 * Every few seconds a survey brings the cluster's id and each topic's id, partitions and offsets.
 * From it come new partitions, the lag, and the targets that catch_up() waits for.  No partition is
 * fetched before loss.c has checked its position against a survey.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "consumer/intake.h"
#include "consumer/loss.h"
#include "consumer/partitions.h"
#include "consumer/placement.h"
#include "consumer/refresh.h"
#include "consumer/report.h"
#include "consumer/retry.h"
#include "kafka/metadata.h"
#include "kafka/topics.h"

#define REFRESH_INTERVAL SECONDS(2)
#define TROUBLE_INTERVAL MILLISECONDS(500)
#define INCOMPLETE_INTERVAL MILLISECONDS(100)
#define LISTING_INTERVAL SECONDS(5)
#define POLL_INTERVAL MILLISECONDS(250)

/* A new topic's partitions have no leader for a moment, which is not worth a word. */
#define LEADER_PATIENCE SECONDS(3)

/* A partition that could not be read is tried again, by a new fetcher, after this long. */
#define BREAK_DELAY SECONDS(3)

#define FIRST_STALL_PATIENCE SECONDS(3)
#define LAST_STALL_PATIENCE SECONDS(60)

typedef enum Step
{
	STEP_IDLE,
	STEP_LISTING, /* the names that a pattern might match */
	STEP_DESCRIBING
} Step;

static MetadataClient *metadata_client;
static MemoryContext names_context;
static List *names = NIL;
static Step step = STEP_IDLE;
static Instant refresh_at;
static Instant list_at;
static Instant incomplete_since;
static bool trusted;
static bool settled;
static bool has_trouble;

/* The catch_up() tickets that the survey in progress is for, and that the targets are for. */
static uint64 requested_ticket;
static uint64 targeted_ticket;

void
refresh_load(void)
{
	names_context =
		AllocSetContextCreate(TopMemoryContext, "kafkastream topic names", ALLOCSET_SMALL_SIZES);
	names = topics_parse(consumer.stream->topic);
	placement_load();

	task_lock(LW_SHARED);
	requested_ticket = targeted_ticket = consumer.task->catch_up_done;
	task_unlock();
}

static void
report_wait(const Failure *failure)
{
	report_failure(failure, "is waiting for Kafka");
	has_trouble = true;
}

static void
request_metadata(void)
{
	MetadataRequest request = {
		.topics = names, .with_compaction = loss_needs_compaction(), .time = placement_time()};

	for (int i = 0; i < partitions_count(); i++)
	{
		Partition *partition = partitions_at(i);

		partition->read_at_refresh = Max(partition->fetched, partition->position.fingerprint.end);
	}
	metadata_start(metadata_client, &request);
	step = STEP_DESCRIBING;
}

static void
take_listing(const Metadata *listing)
{
	MemoryContextReset(names_context);
	names = NIL;

	/* Regular expressions look at the catalog. */
	consumer_begin();
	for (int i = 0; i < listing->topic_count; i++)
	{
		if (topics_match(consumer.stream->topic, listing->topics[i].name))
		{
			MemoryContext before = MemoryContextSwitchTo(names_context);

			names = lappend(names, pstrdup(listing->topics[i].name));
			MemoryContextSwitchTo(before);
		}
	}
	consumer_commit();
	list_at = consumer.now + LISTING_INTERVAL;
}

/* Returns whether every partition that exists was heard from. */
static bool
check_topics(const Metadata *metadata, bool *all_exist)
{
	bool is_pattern = topics_is_pattern(consumer.stream->topic);
	bool complete = true;
	Failure failure;

	has_trouble = false;
	*all_exist = true;
	for (const TopicMetadata *topic = metadata->topics;
		 topic < metadata->topics + metadata->topic_count; topic++)
	{
		bool known = !topic->problem || topic->missing;

		for (int number = 0; number < topic->partition_count; number++)
			known &= topic->partitions[number].known;
		if (!known && incomplete_since == 0)
			incomplete_since = consumer.now;
		complete &= known;
		*all_exist &= is_pattern || !topic->missing;

		if (topic->missing ? !is_pattern
						   : !known && consumer.now - incomplete_since > LEADER_PATIENCE)
		{
			metadata_explain(metadata_client, topic, &failure);
			report_wait(&failure);
		}
	}
	if (complete)
		incomplete_since = 0;

	if (metadata->topic_count == 0)
	{
		failure_set(&failure, ERRCODE_UNDEFINED_OBJECT,
					"Create one, or check the pattern against kafkastream.topics().",
					"no topic on server \"%s\" matches \"%s\"", consumer.stream->server,
					consumer.stream->topic);
		report_wait(&failure);
	}
	return complete;
}

/*
 * librdkafka can fail to find its way back to a broker that has restarted.  An open Kafka
 * transaction looks just the same from here, so we try a new fetcher ever more rarely.
 */
static bool
is_stalled(Partition *partition, const PartitionMetadata *reported)
{
	if (partition->paused || partition->fetched >= reported->end || !intake_is_hungry() ||
		partition->fetched != partition->stalled_offset)
	{
		if (partition->fetched != partition->stalled_offset)
			partition->stalls = 0;
		partition->stalled_offset = partition->fetched;
		partition->stalled_at = consumer.now;
	}
	if (consumer.now - partition->stalled_at <
		clock_backoff(FIRST_STALL_PATIENCE, partition->stalls + 1, LAST_STALL_PATIENCE))
		return false;
	partition->stalled_at = consumer.now;
	partition->stalls++;
	return true;
}

static void
fetch_what_is_placed(const Metadata *metadata)
{
	bool start_again = false;
	List *fresh = NIL;

	for (int i = 0; i < partitions_count(); i++)
	{
		Partition *partition = partitions_at(i);
		const TopicMetadata *topic = metadata_find(metadata, partition->position.topic);
		const PartitionMetadata *reported = placement_find(metadata, partition);

		/* Whatever comes from it next could be from another log of that name. */
		if (partition->assigned && (!topic || topic->missing || partition->is_unproven))
			intake_break(partition);

		if (partition->log_check != LOG_UNDOUBTED)
			start_again |= partition->assigned && partition->log_check == LOG_CHECK_AGAIN;
		else if (partition->broken_at && reported)
		{
			has_trouble = true;
			start_again |= consumer.now - partition->broken_at > BREAK_DELAY &&
						   partition->fetched >= reported->first;
		}
		else if (partition->assigned && reported)
			start_again |= is_stalled(partition, reported);
		else if (reported)
			start_again |= partition->was_dropped;
	}
	if (start_again)
		intake_disconnect();

	for (int i = 0; i < partitions_count(); i++)
	{
		Partition *partition = partitions_at(i);
		const PartitionMetadata *reported = placement_find(metadata, partition);

		if (partition->assigned || !reported || partition->is_unproven ||
			partition->log_check == LOG_CHANGED)
			continue;
		partition->first = reported->first;
		partition->log_check = LOG_UNDOUBTED;
		fresh = lappend(fresh, partition);
	}
	if (fresh != NIL)
		intake_assign(fresh);
}

/*
 * A stopped stream reads only one record of a partition: if it is behind, for the time of its first
 * unfinished record, and after a seek, for a fingerprint.
 */
static void
glance_at_what_is_placed(const Metadata *metadata)
{
	List *wanted = NIL;

	for (int i = 0; i < partitions_count(); i++)
	{
		Partition *partition = partitions_at(i);
		const Position *position = &partition->position;
		const PartitionMetadata *reported = placement_find(metadata, partition);

		if (!reported || position->log_changed || loss_of(metadata, partition) != LOSS_NONE)
			continue;
		partition->first = reported->first;
		if (position->next_offset < reported->end
				? position->unfinished_since == NO_TIMESTAMP
				: consumer.policy_is_new && position->fingerprint.offset < 0 &&
					  position->next_offset > reported->first)
			wanted = lappend(wanted, partition);
	}
	if (wanted != NIL)
		intake_glance(wanted);
}

static void
set_targets(const Metadata *metadata)
{
	for (int i = 0; i < partitions_count(); i++)
	{
		const PartitionMetadata *reported = placement_find(metadata, partitions_at(i));

		partitions_at(i)->target = reported ? reported->end : 0;
	}
	targeted_ticket = requested_ticket;
}

static void
take_metadata(const Metadata *metadata)
{
	bool all_exist;
	bool complete = check_topics(metadata, &all_exist);
	bool placed = placement_apply(metadata, complete);
	Failure failure;
	LossVerdict verdict = placed ? loss_judge(metadata, &failure) : LOSS_ABSENT;

	if (placed && consumer.watching)
		glance_at_what_is_placed(metadata);
	else if (verdict == LOSS_CERTAIN)
	{
		trusted = false;
		retry_stop(&failure);
		return;
	}
	else if (placed)
	{
		if (verdict == LOSS_SUSPECTED)
			report_wait(&failure);
		fetch_what_is_placed(metadata);
		trusted = true;
		if (complete && all_exist && verdict == LOSS_ABSENT && targeted_ticket != requested_ticket)
			set_targets(metadata);
	}

	settled |= (placed && complete) || has_trouble;
	if (has_trouble)
		refresh_at = consumer.now + TROUBLE_INTERVAL;
	else if (!complete || loss_needs_compaction())
		refresh_at = consumer.now + INCOMPLETE_INTERVAL;
	else
		refresh_at = placed ? consumer.now + REFRESH_INTERVAL : consumer.now;
}

static void
poll_metadata(void)
{
	static const Metadata nothing = {0};
	const Metadata *metadata = NULL;
	Failure failure;
	MetadataState state = metadata_poll(metadata_client, &metadata, &failure);

	if (state == METADATA_OVERDUE || state == METADATA_FAILED)
	{
		report_wait(&failure);
		intake_disconnect();
		trusted = false;
		settled = true;
	}
	if (state == METADATA_PENDING || state == METADATA_OVERDUE)
		return;

	refresh_at = consumer.now + TROUBLE_INTERVAL;
	if (state == METADATA_DONE && step == STEP_LISTING)
	{
		take_listing(metadata);
		if (names != NIL)
		{
			request_metadata();
			return;
		}
		metadata = &nothing;
	}
	step = STEP_IDLE;
	if (state == METADATA_DONE)
		take_metadata(metadata);
}

static void
start_if_due(void)
{
	/* A stale read only delays a caller until its next wake-up. */
	uint64 asked = *(volatile uint64 *) &consumer.task->catch_up_asked;
	bool is_asked = asked != requested_ticket && targeted_ticket == consumer.task->catch_up_done;

	if (!is_asked && !consumer_is_due(refresh_at))
		return;
	if (is_asked)
		requested_ticket = asked;

	if (!metadata_client)
	{
		MemoryContext before = MemoryContextSwitchTo(TopMemoryContext);

		metadata_client = metadata_open(consumer.stream->server, consumer.server_options);
		MemoryContextSwitchTo(before);
	}
	if (topics_is_pattern(consumer.stream->topic) &&
		(requested_ticket != targeted_ticket || names == NIL || consumer.now >= list_at))
	{
		metadata_start(metadata_client,
					   &(MetadataRequest){.names_only = true, .time = METADATA_NO_TIME});
		step = STEP_LISTING;
	}
	else
		request_metadata();
}

static void
answer_catch_up(void)
{
	static Instant check_at = 0;
	int64 left = 0;

	if (targeted_ticket == consumer.task->catch_up_done || !consumer_is_due(check_at))
		return;
	check_at = consumer.now + MILLISECONDS(1) + partitions_count() * 10;

	for (int i = 0; i < partitions_count(); i++)
		left += Max(partitions_at(i)->target - Max(partitions_next_offset(partitions_at(i)), 0), 0);
	if (left == 0)
	{
		partitions_fold(true);
		report_now();
		consumer_wake_by(consumer.now);
	}

	task_lock(LW_EXCLUSIVE);
	consumer.task->catch_up_left = left > 0 ? left : -1;
	if (left == 0)
		consumer.task->catch_up_done = targeted_ticket;
	task_unlock();
}

void
refresh_run(void)
{
	if (retry_is_stopping())
		return;
	if (step != STEP_IDLE)
		poll_metadata();
	if (step == STEP_IDLE)
		start_if_due();
	if (step != STEP_IDLE)
		consumer_wake_by(consumer.now + POLL_INTERVAL);
	answer_catch_up();
}

void
refresh_soon(void)
{
	/* One that is under way may have been answered before whatever has happened. */
	step = STEP_IDLE;
	refresh_at = 0;
	consumer_wake_by(consumer.now);
}

bool
refresh_trusts_cluster(void)
{
	return trusted;
}

bool
refresh_has_settled(void)
{
	return settled;
}

bool
refresh_has_trouble(void)
{
	return has_trouble;
}
