/*
 * loss.c
 *		Finds out whether Kafka still has what the stream's positions stand for.
 *
 * An offset means something only in one log.  So a position keeps the ids of its cluster and its
 * topic, which we check against the metadata.  It also keeps a fingerprint of the last record read,
 * which the fetcher checks.  When one of them differs, or the offset is outside what the partition
 * holds, reading on would lose or repeat records in silence.  The stream stops instead, until a
 * seek says where to go.
 *
 * The hint offers the narrowest seek that loses nothing more, and says what that runs again.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "consumer/loss.h"
#include "consumer/mode.h"
#include "consumer/partitions.h"
#include "consumer/placement.h"

/* Partitions whose calls do not fit are named when the stream stops for them next. */
#define CALLS_SIZE 700

/* A leader that was frozen or cut off shows its old end, until it hears of its successor. */
#define STALE_LEADER_PATIENCE SECONDS(10)

/* For the brokers to say whether a topic is compacted, before we report that we wait for that. */
#define SETTINGS_PATIENCE SECONDS(5)

/* Time for the other partitions to be checked, so that one hint covers them all. */
#define GATHERING_TIME MILLISECONDS(500)

static bool
ids_differ(const char *stored, const char *reported)
{
	return stored[0] && reported[0] && strcmp(stored, reported) != 0;
}

/* Whether retention has passed the position.  A working fetcher may still hold those records. */
static bool
is_overtaken(const Consumer *consumer, const Partition *partition,
			 const PartitionMetadata *reported)
{
	return (!partition->intake.assigned || partition->intake.broken_at) &&
		   partition_bytes(consumer, partition) == 0 &&
		   partition_next_offset(consumer, partition) < reported->first;
}

Loss
loss_of(const Consumer *consumer, const Metadata *metadata, const Partition *partition)
{
	const Position *position = &partition->position;
	const TopicMetadata *topic = metadata_find(metadata, position->topic);
	const PartitionMetadata *reported = placement_find(metadata, partition);

	if (position->next_offset == UNPLACED)
		return LOSS_NONE;
	if (ids_differ(position->cluster_id, metadata->cluster_id))
		return LOSS_CLUSTER;
	if (!topic || topic->problem)
		return LOSS_NONE;
	if (ids_differ(position->topic_id, topic->id))
		return LOSS_TOPIC;

	/* A broker can be slow to hear of added partitions. */
	if (position->partition >= topic->partition_count)
		return !partition->intake.assigned || partition->intake.broken_at ? LOSS_TOPIC : LOSS_NONE;
	if (!reported)
		return LOSS_NONE;

	if (partition->read_at_refresh > reported->end)
		return position->fingerprint.offset < 0 && position->next_offset > position->end_offset &&
					   position->end_offset <= reported->end
				   ? LOSS_OVERSHOT
				   : LOSS_SHORTER;
	if (partition->loss.check == LOG_CHANGED)
		return LOSS_REWRITTEN;
	return is_overtaken(consumer, partition, reported) ? LOSS_RETENTION : LOSS_NONE;
}

void
loss_set_check(Partition *partition, LogCheck check)
{
	partition->loss.check = check;
}

void
loss_reset(Partition *partition)
{
	partition->loss.check = LOG_UNDOUBTED;
	partition->loss.is_unproven = false;
	partition->loss.lost_since = 0;
}

bool
loss_needs_compaction(const Consumer *consumer)
{
	partitions_foreach (partition, consumer)
	{
		if (partition->loss.check == LOG_RECORD_GONE)
			return true;
	}
	return false;
}

/*
 * Decides what it means if the fingerprint's record is missing.  Retention or compaction may have
 * removed it, and then we read on.  If neither can have, the log has changed.
 */
static void
judge_missing_record(const Metadata *metadata, Partition *partition)
{
	const PartitionMetadata *reported = placement_find(metadata, partition);
	const Fingerprint *fingerprint = &partition->position.fingerprint;
	Compaction compaction;

	if (!reported)
		return;
	compaction = metadata_find(metadata, partition->position.topic)->compaction;

	/* The fetcher may still be using the fingerprint of a partition that it is reading. */
	if (fingerprint->offset >= 0 && fingerprint->offset < reported->first &&
		(!partition->intake.assigned || partition->intake.broken_at) &&
		partition->loss.check != LOG_CHANGED)
	{
		partition_forget_fingerprint(partition);
		partition->loss.check = partition->intake.assigned ? LOG_CHECK_AGAIN : LOG_UNDOUBTED;
	}
	else if (partition->loss.check == LOG_RECORD_GONE && compaction != COMPACTION_UNKNOWN)
	{
		partition->loss.may_be_compacted = compaction == COMPACTION_POSSIBLE;
		partition->loss.check = partition->loss.may_be_compacted ? LOG_CHECK_AGAIN : LOG_CHANGED;
	}
}

/* Where the narrowest seek that loses nothing more goes. */
static int64
offset_to_accept(const Metadata *metadata, const Partition *partition, Loss loss)
{
	const PartitionMetadata *reported = placement_find(metadata, partition);

	if (loss == LOSS_OVERSHOT)
		return partition->position.end_offset;
	return reported ? reported->first : 0;
}

/* A shorter log and a rewritten one are the same trouble, seen sooner or later. */
static bool
is_alike(Loss a, Loss b)
{
	return (a == LOSS_SHORTER ? LOSS_REWRITTEN : a) == (b == LOSS_SHORTER ? LOSS_REWRITTEN : b);
}

/* The calls that accept this kind of loss in every partition.  Sets *count to how many have it. */
static char *
list_seeks(const Consumer *consumer, const Metadata *metadata, Loss loss, int *count)
{
	const char *name = quote_literal_cstr(consumer->stream->name);
	bool is_everywhere = true;
	StringInfoData calls;

	initStringInfo(&calls);
	*count = 0;
	partitions_foreach (partition, consumer)
	{
		if (!partition->position.subscribed)
			continue;
		if (!is_alike(loss_of(consumer, metadata, partition), loss))
			is_everywhere = false;
		else if ((*count)++ == 0 || calls.len < CALLS_SIZE)
			appendStringInfo(&calls, " SELECT kafkastream.seek_stream(%s, '%s', %d, %lld);", name,
							 partition->position.topic, partition->position.partition,
							 (long long) offset_to_accept(metadata, partition, loss));
	}
	if (loss == LOSS_CLUSTER || (loss == LOSS_TOPIC && is_everywhere))
		return psprintf(" SELECT kafkastream.seek_stream(%s, 'earliest');", name);
	return calls.data;
}

static char *
describe(const Consumer *consumer, const Metadata *metadata, const Partition *partition, Loss loss)
{
	const Position *position = &partition->position;
	const PartitionMetadata *reported = placement_find(metadata, partition);
	long long next = partition_next_offset(consumer, partition);

	switch (loss)
	{
		case LOSS_CLUSTER:
			return psprintf(
				"server \"%s\" is now a different Kafka cluster, %s; the positions are in %s",
				consumer->stream->server, metadata->cluster_id, position->cluster_id);
		case LOSS_TOPIC:
			return psprintf("topic \"%s\" was deleted and recreated; whatever the old one held "
							"from offset %lld of partition %d is lost",
							position->topic, next, position->partition);
		case LOSS_SHORTER:
			return psprintf("topic \"%s\" was recreated or truncated: partition %d ends at offset "
							"%lld, but was read up to %lld",
							position->topic, position->partition, (long long) reported->end,
							(long long) partition->read_at_refresh);
		case LOSS_REWRITTEN:
			return psprintf("topic \"%s\" was recreated or truncated: partition %d no longer holds "
							"what was read from it before offset %lld",
							position->topic, position->partition,
							(long long) partition->read_at_refresh);
		case LOSS_OVERSHOT:
			return psprintf("a seek in topic \"%s\" went past its end: partition %d ends at offset "
							"%lld, before the position, %lld",
							position->topic, position->partition, (long long) reported->end, next);
		default:
			return psprintf("offsets %lld to %lld of partition %d of topic \"%s\" were deleted by "
							"retention before they were read",
							next, (long long) reported->first - 1, position->partition,
							position->topic);
	}
}

static const char *
advise(const Consumer *consumer, Loss loss, const char *seeks)
{
	const char *advice = consumer->mode->advise ? consumer->mode->advise(loss) : NULL;

	if (advice)
		return advice;
	switch (loss)
	{
		case LOSS_CLUSTER:
			return psprintf(
				"Point the server back at that cluster and resume the stream. To read the new one "
				"from its start, which runs again any records that were copied to it, run%s",
				seeks);
		case LOSS_TOPIC:
			return psprintf("To read the new topic from its start, which runs nothing again, run%s",
							seeks);
		case LOSS_OVERSHOT:
			return psprintf("To go on from where the partition ended when the seek was made, which "
							"runs nothing again, run%s",
							seeks);
		case LOSS_RETENTION:
			return psprintf("To accept the loss, which runs nothing again, run%s", seeks);
		default:
			return psprintf("To lose nothing more, read the partition from its start. After a "
							"truncation, that runs its records from before the cut again; "
							"to avoid that, give the offset of the cut instead, which is in the "
							"brokers' logs. Run%s",
							seeks);
	}
}

/*
 * While we wait to see whether a log stays shorter, it can grow again, and then the fingerprint
 * tells.  Without one we go by the leader: only another broker's word clears the partition.
 */
static void
judge_without_fingerprint(const Consumer *consumer, const Metadata *metadata, Partition *partition)
{
	const PartitionMetadata *reported = placement_find(metadata, partition);
	bool is_shorter = loss_of(consumer, metadata, partition) == LOSS_SHORTER;

	if (!reported || partition->position.fingerprint.offset >= 0)
		return;
	if (is_shorter)
		partition->loss.short_leader = reported->leader;
	else if (partition->loss.is_unproven && reported->leader == partition->loss.short_leader)
		partition->loss.check = LOG_CHANGED;
	partition->loss.is_unproven = is_shorter;
}

/* Whether the partition's loss has been seen for long enough to stop the stream. */
static bool
is_certain(const Consumer *consumer, const Metadata *metadata, const Partition *partition,
		   Loss loss)
{
	if (loss == LOSS_REWRITTEN)
		return consumer->now - partition->loss.lost_since >= GATHERING_TIME;

	if (loss == LOSS_SHORTER && metadata_find(metadata, partition->position.topic)->replicas > 1)
		return consumer->now - partition->loss.lost_since >= STALE_LEADER_PATIENCE;
	return true;
}

/* By the time of the seek that accepts the loss, the log may be long enough to look the same. */
static void
remember_changed_logs(const Consumer *consumer, const Metadata *metadata)
{
	partitions_foreach (partition, consumer)
	{
		if (partition->position.subscribed &&
			is_alike(loss_of(consumer, metadata, partition), LOSS_REWRITTEN))
		{
			partition->loss.check = LOG_CHANGED;
			partition_mark_log_changed(partition);
		}
	}
}

LossVerdict
loss_judge(const Consumer *consumer, const Metadata *metadata, Failure *failure)
{
	const Partition *suspected = NULL;
	const Partition *lost = NULL;
	Loss loss;
	char *seeks;
	int count;

	partitions_foreach (partition, consumer)
	{
		if (!partition->position.subscribed)
			continue;
		judge_missing_record(metadata, partition);
		judge_without_fingerprint(consumer, metadata, partition);
		loss = loss_of(consumer, metadata, partition);
		if (partition->loss.check == LOG_RECORD_GONE &&
			consumer->now - partition->intake.broken_at > SETTINGS_PATIENCE)
			suspected = partition;
		if (loss == LOSS_NONE)
		{
			partition->loss.lost_since = 0;
			continue;
		}
		if (partition->loss.lost_since == 0)
			partition->loss.lost_since = consumer->now;
		if (!is_certain(consumer, metadata, partition, loss))
			suspected = partition;
		else if (!lost)
			lost = partition;
	}

	if (!lost && !suspected)
		return LOSS_ABSENT;
	if (!lost)
	{
		failure_set(failure, ERRCODE_FDW_ERROR,
					suspected->loss.check == LOG_RECORD_GONE
						? "The brokers have not answered DescribeConfigs for the topic."
						: NULL,
					"checking whether partition %d of topic \"%s\" has lost records that were read",
					suspected->position.partition, suspected->position.topic);
		return LOSS_SUSPECTED;
	}

	loss = loss_of(consumer, metadata, lost);
	seeks = list_seeks(consumer, metadata, loss, &count);
	failure_set(failure, ERRCODE_KS_POSITION_LOST, advise(consumer, loss, seeks), "%s%s",
				describe(consumer, metadata, lost, loss),
				count > 1 && loss != LOSS_CLUSTER
					? psprintf(", and the same goes for %d more partition(s)", count - 1)
					: "");
	failure_name_record(failure, lost->position.topic, lost->position.partition,
						partition_next_offset(consumer, lost));
	if (!consumer->is_stopped)
		remember_changed_logs(consumer, metadata);
	return LOSS_CERTAIN;
}
