/*
 * placement.c
 *		Where each partition is to be read from: start_from, new partitions, and seeks.
 *
 * A new stream resolves start_from once, and stores the offsets durably.  A partition that appears
 * later starts at its beginning.
 *
 * seek_stream() moves nothing itself.  It stores a request, and the next consumer carries that
 * out before it fetches anything.  A seek forward counts what it passes over as skipped.  A seek
 * back also deletes the dead letters and dedup entries of the records that will run again.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "common/start_from.h"
#include "consumer/cutoffs.h"
#include "consumer/loss.h"
#include "consumer/partitions.h"
#include "consumer/placement.h"
#include "consumer/report.h"
#include "consumer/retry.h"
#include "consumer/timeline.h"
#include "dedup/purge.h"
#include "dedup/store.h"
#include "kafka/topics.h"
#include "runtime/background.h"
#include "stream/dead_letter.h"
#include "stream/intent.h"
#include "stream/request.h"
#include "stream/start_offsets.h"
#include "time/timer_table.h"
#include "time/watermark.h"
#include "time/watermark_call.h"
#include "window/store.h"

/* Where partitions are to go: a value of start_from, and for 'group:NAME' that group's offsets. */
typedef struct Start
{
	StartKind kind;
	const StartOffsets *group_offsets;
} Start;

static const Start at_beginning = {START_AT_EARLIEST};

typedef struct Placement
{
	Start start; /* of the stream itself, if it has not started */
	List *seeks; /* of Request, the oldest first */
} Placement;

/* One request that is being carried out. */
typedef struct Seek
{
	Consumer *consumer;
	const Metadata *metadata;
	bool is_for_one_partition;

	/* Where it has gone back, so that the dedup store is read only once for all partitions. */
	int64 *rewound_ordinals;
	int64 *rewound_offsets;
	int rewound_count;
} Seek;

Placement *
placement_create(void)
{
	return consumer_allocate(sizeof(Placement));
}

static Start
load_start(const Consumer *consumer, const char *start_from, int64 request)
{
	Start start = {start_from_parse(start_from).kind};

	if (start.kind == START_AT_GROUP)
		start.group_offsets = start_offsets_load(consumer->stream->id, request);
	return start;
}

void
placement_load(Consumer *consumer)
{
	Placement *placement = consumer->placement;
	ListCell *cell;

	if (!partitions_started(consumer))
		placement->start =
			load_start(consumer, consumer->stream->start_from, START_OFFSETS_OF_STREAM);
	foreach (cell, request_list(consumer->stream->id))
	{
		if (!((Request *) lfirst(cell))->is_skip)
			placement->seeks = consumer_append(placement->seeks, lfirst(cell));
	}

	/* A topic that was taken off the stream keeps its position, in case it is put back. */
	partitions_foreach (partition, consumer)
	{
		if (partition->position.subscribed &&
			!topics_match(consumer->stream->topic, partition->position.topic))
			partition_set_subscribed(partition, false);
	}
}

/* The start_from that is to be resolved next, or NULL. */
static const char *
next_start(const Consumer *consumer)
{
	List *seeks = consumer->placement->seeks;

	if (!partitions_started(consumer))
		return consumer->stream->start_from;
	return seeks != NIL ? ((Request *) linitial(seeks))->start_from : NULL;
}

bool
placement_has_seeks(const Consumer *consumer)
{
	return consumer->placement->seeks != NIL;
}

int64
placement_time(const Consumer *consumer)
{
	StartFrom start = start_from_parse(next_start(consumer) ? next_start(consumer) : "earliest");

	return start.kind == START_AT_TIME ? start.time : METADATA_NO_TIME;
}

const PartitionMetadata *
placement_find(const Metadata *metadata, const Partition *partition)
{
	const TopicMetadata *topic = metadata_find(metadata, partition->position.topic);
	int32 number = partition->position.partition;

	if (partition->is_foreign || !topic || number >= topic->partition_count)
		return NULL;
	return topic->partitions[number].known ? &topic->partitions[number] : NULL;
}

static int64
offset_for(const Start *start, const Partition *partition, const PartitionMetadata *reported)
{
	if (start->kind == START_AT_GROUP)
		return start_offsets_find(start->group_offsets, partition->position.topic,
								  partition->position.partition, reported->first);

	/* For 'latest' we asked for no time, and at_time is then the end. */
	return start->kind == START_AT_EARLIEST ? reported->first : reported->at_time;
}

/* Whether the metadata's ids and offsets are those of the log that the position is in. */
static bool
is_same_log(const Consumer *consumer, const Metadata *metadata, const Partition *partition)
{
	Loss loss = loss_of(consumer, metadata, partition);

	return loss == LOSS_NONE || loss == LOSS_RETENTION;
}

/* An earlier consumer may have found the log replaced, and stopped for that. */
static bool
is_replaced(const Seek *seek, const Partition *partition)
{
	return partition->position.log_changed ||
		   loss_is_replacement(loss_of(seek->consumer, seek->metadata, partition));
}

static void
take_end_and_ids(const Metadata *metadata, Partition *partition, const PartitionMetadata *reported)
{
	/* A fetch may have seen a later end since the metadata was read. */
	partition_set_end(partition, partition->intake.assigned
									 ? Max(reported->end, partition->position.end_offset)
									 : reported->end);
	partition_learn_ids(partition, metadata->cluster_id,
						metadata_find(metadata, partition->position.topic)->id);
	partition_set_subscribed(partition, true);
}

void
placement_update(const Consumer *consumer, const Metadata *metadata, Partition *partition)
{
	const PartitionMetadata *reported = placement_find(metadata, partition);

	if (reported && is_same_log(consumer, metadata, partition))
		take_end_and_ids(metadata, partition, reported);
}

/* Updates every partition that answered, and returns whether any of them was new. */
static bool
place_new_partitions(Consumer *consumer, const Metadata *metadata, const Start *start)
{
	bool placed = false;

	for (int i = 0; i < metadata->topic_count; i++)
	{
		const TopicMetadata *topic = &metadata->topics[i];

		for (int number = 0; number < topic->partition_count; number++)
		{
			Partition *partition = partitions_find(consumer, topic->name, number);

			if (!topic->partitions[number].known)
				continue;
			if (!partition)
				partition = partitions_add(consumer, topic->name, number);
			if (partition->position.next_offset == UNPLACED)
			{
				partition_move(partition, offset_for(start, partition, &topic->partitions[number]));
				placed = true;
			}
			placement_update(consumer, metadata, partition);
			partition_set_subscribed(partition, true);
		}
	}
	return placed;
}

/* The log was replaced, so the old offsets in dead letters and dedup entries mean nothing now. */
static void
forget_log(const Seek *seek, Partition *partition)
{
	const Position *position = &partition->position;
	int32 stream = seek->consumer->stream->id;

	ledger_mark_replaced(stream, position->ordinal);
	dead_letter_orphan(stream, position->topic, position->partition);
	partition_forget(partition);
}

/* Counts the unfinished offsets from the position up to `end` as skipped. */
static void
count_skipped(Consumer *consumer, const Position *position, int64 end)
{
	int64 count = end - position->next_offset;

	for (size_t i = 0; i < position->done.count && position->done.ranges[i].start < end; i++)
		count -= Min(position->done.ranges[i].end, end) - position->done.ranges[i].start;
	partitions_add_counts(consumer, 0, Max(count, 0));
}

/* Forgets that anything from this offset on has been done. */
static void
rewind_to(Seek *seek, Partition *partition, int64 offset)
{
	const Position *position = &partition->position;

	if (offset >= position->next_offset && position->done.count == 0)
		return;
	partition_clear_done(partition);
	dead_letter_rewind(seek->consumer->stream->id, position->topic, position->partition, offset);
	seek->rewound_ordinals[seek->rewound_count] = position->ordinal;
	seek->rewound_offsets[seek->rewound_count++] = offset;
}

static void
seek_partition(Seek *seek, Partition *partition, const PartitionMetadata *reported, int64 offset)
{
	const Position *position = &partition->position;

	if (is_replaced(seek, partition))
		forget_log(seek, partition);
	else
	{
		if (offset > position->next_offset)
			count_skipped(seek->consumer, position, Min(offset, reported->end));

		/* One partition stepping over a gap is not asking to have anything run again. */
		if (!seek->is_for_one_partition || offset <= position->next_offset)
			rewind_to(seek, partition, Max(offset, reported->first));
	}
	partition_move(partition, offset);
	take_end_and_ids(seek->metadata, partition, reported);
}

/*
 * A position beyond the end would pass over records that are yet to come, and nobody would count
 * them.  So the partition stays where it is, and a stream that was to run stops.
 */
static void
refuse_seek_past_end(const Seek *seek, const Partition *partition, int64 offset, int64 end)
{
	Consumer *consumer = seek->consumer;
	const Position *position = &partition->position;
	const char *name = quote_literal_cstr(consumer->stream->name);
	Failure failure;

	/* A seek to the position would run again what is finished above it, or accept a loss. */
	char *call = position->done.count > 0 || position->log_changed ||
						 !is_same_log(consumer, seek->metadata, partition)
					 ? psprintf("resume_stream(%s)", name)
					 : psprintf("seek_stream(%s, '%s', %d, %lld)", name, position->topic,
								position->partition, (long long) position->next_offset);

	failure_set(&failure, ERRCODE_KS_POSITION_LOST,
				consumer->is_stopped ? NULL
									 : psprintf("To go on from there, which runs nothing again and "
												"loses nothing, run SELECT kafkastream.%s;",
												call),
				"a seek to offset %lld of partition %d of topic \"%s\" went past its end, %lld, so "
				"the partition stays at offset %lld",
				(long long) offset, position->partition, position->topic, (long long) end,
				(long long) position->next_offset);
	failure_name_record(&failure, position->topic, position->partition, position->next_offset);
	if (consumer->is_stopped)
	{
		report_failure(consumer, &failure, NULL);
		failure_log(&failure, consumer->stream->name, "dropped a seek");
	}
	else if (!retry_is_stopping(consumer))
	{
		/* Stored with the request's deletion, or a crash could leave the stream running on. */
		stream_set_intent(consumer->stream->id, STREAM_FAILED, &failure);
		retry_stop(consumer, &failure);
	}
}

/* For a seek of the whole stream to 'earliest': drops all that was stored about event time. */
static void
start_time_afresh(Consumer *consumer)
{
	watermark_reset(consumer->stream->id);
	watermark_call_reset(consumer->stream->id);
	window_store_clear(consumer->stream->id);
	timer_table_clear(consumer->stream->id);
	if (consumer->whole_timeline)
		consumer->whole_timeline->watermark = DT_NOBEGIN;
	partitions_foreach (partition, consumer)
	{
		cutoffs_restart(partition, partition->position.next_offset, DT_NOBEGIN);
		partition_touch(partition);
	}
}

static void
carry_out(Consumer *consumer, const Metadata *metadata, const Request *request)
{
	const RecordAddress *address = &request->subject.record;
	const Partition *only =
		request->start_from ? NULL : partitions_find(consumer, address->topic, address->partition);
	Seek seek = {consumer, metadata, .is_for_one_partition = !request->start_from,
				 .rewound_ordinals = palloc(partitions_count(consumer) * sizeof(int64)),
				 .rewound_offsets = palloc(partitions_count(consumer) * sizeof(int64))};
	Start start =
		request->start_from ? load_start(consumer, request->start_from, request->id) : at_beginning;
	bool found = !seek.is_for_one_partition;
	int32 store = dedup_store_of(consumer->stream->id);

	partitions_foreach (partition, consumer)
	{
		const PartitionMetadata *reported = placement_find(metadata, partition);

		if (seek.is_for_one_partition && partition != only)
			continue;
		if (reported && only && address->offset > reported->end)
			refuse_seek_past_end(&seek, partition, address->offset, reported->end);
		else if (reported)
			seek_partition(&seek, partition, reported,
						   only ? address->offset : offset_for(&start, partition, reported));
		else if (partition->position.subscribed && is_replaced(&seek, partition))
			forget_log(&seek, partition);
		else
			continue;
		found = true;
	}

	if (request->start_from && start.kind == START_AT_EARLIEST)
		start_time_afresh(consumer);
	if (store != 0 && seek.rewound_count > 0)
		dedup_purge_rewound(store, seek.rewound_ordinals, seek.rewound_offsets, seek.rewound_count);
	if (!found)
	{
		Failure failure;

		failure_set(&failure, ERRCODE_UNDEFINED_OBJECT, "Check it against kafkastream.topics().",
					"could not seek in partition %d of topic \"%s\", which does not exist",
					address->partition, address->topic);
		report_failure(consumer, &failure, "dropped a seek");
	}
	start_offsets_delete(consumer->stream->id, request->id);
	request_delete(request->id);
}

void
placement_skip_ahead(Consumer *consumer, const Metadata *metadata)
{
	Placement *placement = consumer->placement;
	ListCell *cell;

	foreach (cell, placement->seeks)
	{
		const Request *request = lfirst(cell);
		const RecordAddress *address = &request->subject.record;
		Partition *partition = partitions_find(consumer, address->topic, address->partition);
		const PartitionMetadata *reported = partition ? placement_find(metadata, partition) : NULL;
		Failure failure;

		/* The request waits until its partition is ours. */
		if (!reported)
			continue;
		consumer_begin(consumer);
		if (!partition->intake.assigned && is_same_log(consumer, metadata, partition) &&
			address->offset >= partition->fetched && address->offset <= reported->end)
		{
			count_skipped(consumer, &partition->position, address->offset);
			partition_move(partition, address->offset);
		}
		else
		{
			failure_set(&failure, ERRCODE_INVALID_PARAMETER_VALUE,
						"In a group, a seek goes forward, and no further than the end.",
						"could not seek to offset %lld in partition %d",
						(long long) address->offset, address->partition);
			report_failure(consumer, &failure, "dropped a seek");
		}
		request_delete(request->id);
		partitions_save_durably(consumer);
		consumer_commit(consumer);
		placement->seeks = foreach_delete_current(placement->seeks, cell);
	}
}

/* A seek of the whole stream needs every partition's offsets, and any other only its own. */
static bool
can_carry_out(const Metadata *metadata, const Request *request, bool complete)
{
	const RecordAddress *address = &request->subject.record;
	const TopicMetadata *topic =
		request->start_from ? NULL : metadata_find(metadata, address->topic);

	return complete || (topic && address->partition < topic->partition_count &&
						topic->partitions[address->partition].known);
}

/* Partitions whose leader answers start at once.  start_from holds until the last one is placed. */
static void
apply_start_from(Consumer *consumer, const Metadata *metadata, bool complete)
{
	if (!place_new_partitions(consumer, metadata, &consumer->placement->start) && !complete)
		return;

	/* If this were lost, 'latest' would be resolved again, to somewhere else. */
	consumer_begin(consumer);
	if (complete)
	{
		partitions_set_started(consumer);
		start_offsets_delete(consumer->stream->id, START_OFFSETS_OF_STREAM);
	}
	partitions_save_durably(consumer);
	consumer_commit(consumer);
}

bool
placement_apply(Consumer *consumer, const Metadata *metadata, bool complete)
{
	Placement *placement = consumer->placement;

	if (!partitions_started(consumer))
	{
		apply_start_from(consumer, metadata, complete);
		return placement->seeks == NIL;
	}
	if (placement->seeks == NIL)
	{
		/* The ledger's rows can name a partition only once it is stored. */
		if (place_new_partitions(consumer, metadata, &at_beginning))
			partitions_fold(consumer, true);
		return true;
	}
	if (!can_carry_out(metadata, linitial(placement->seeks), complete))
		return false;

	/* A later seek of the whole stream may need offsets for another time, and so new metadata. */
	consumer_begin(consumer);
	(void) place_new_partitions(consumer, metadata, &at_beginning);
	do
	{
		carry_out(consumer, metadata, linitial(placement->seeks));
		placement->seeks = list_delete_first(placement->seeks);
	} while (placement->seeks != NIL && !next_start(consumer) &&
			 can_carry_out(metadata, linitial(placement->seeks), complete));
	partitions_save_durably(consumer);
	consumer_commit(consumer);

	if (retry_is_stopping(consumer))
		return false;

	/* A seek can release held keys and undo skips, so a new consumer must read them again. */
	if (!consumer->is_stopped)
		background_finish(LAUNCH_ALWAYS, 0);
	return placement->seeks == NIL;
}
