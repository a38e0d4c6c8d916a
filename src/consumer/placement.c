/*
 * placement.c
 *		Where each partition is to be read from: start_from, new partitions, and seeks.
 */
#include "postgres.h"

#include "utils/builtins.h"

#include "common/start_from.h"
#include "consumer/loss.h"
#include "consumer/placement.h"
#include "consumer/report.h"
#include "consumer/retry.h"
#include "dedup/purge.h"
#include "dedup/store.h"
#include "kafka/topics.h"
#include "runtime/background.h"
#include "stream/dead_letter.h"
#include "stream/request.h"

static List *seeks = NIL;

/* The partitions that one seek has gone back in, so that the dedup store is read only once. */
static struct
{
	int64 *ordinals;
	int64 *offsets;
	int count;
} rewound;

void
placement_load(void)
{
	ListCell *cell;

	foreach (cell, request_list(consumer.stream->id))
	{
		if (!((Request *) lfirst(cell))->is_skip)
			seeks = lappend(seeks, lfirst(cell));
	}

	/* A topic that was taken off the stream keeps its position, in case it is put back. */
	for (int i = 0; i < partitions_count(); i++)
	{
		Partition *partition = partitions_at(i);

		if (partition->position.subscribed &&
			!topics_match(consumer.stream->topic, partition->position.topic))
		{
			partition->position.subscribed = false;
			partition->changed = true;
		}
	}
}

/* The start_from that is to be resolved next, or NULL. */
static const char *
next_start(void)
{
	if (!partitions_started())
		return consumer.stream->start_from;
	return seeks != NIL ? ((Request *) linitial(seeks))->start_from : NULL;
}

int64
placement_time(void)
{
	StartFrom start = start_from_parse(next_start() ? next_start() : "earliest");

	return start.kind == START_AT_TIME ? start.time : METADATA_NO_TIME;
}

const PartitionMetadata *
placement_find(const Metadata *metadata, const Partition *partition)
{
	const TopicMetadata *topic = metadata_find(metadata, partition->position.topic);
	int32 number = partition->position.partition;

	if (consumer.stream->group_id && !partition->position.subscribed)
		return NULL;
	return topic && number < topic->partition_count && topic->partitions[number].known
			   ? &topic->partitions[number]
			   : NULL;
}

static int64
offset_for(const char *start_from, const PartitionMetadata *reported)
{
	/* A survey with no time gives the end for it. */
	return start_from_parse(start_from).kind == START_AT_EARLIEST ? reported->first
																  : reported->at_time;
}

/* Whether the survey's ids and offsets are those of the log that the position is in. */
static bool
is_in_place(const Metadata *metadata, const Partition *partition)
{
	Loss loss = loss_of(metadata, partition);

	return loss == LOSS_NONE || loss == LOSS_RETENTION;
}

/* An earlier consumer may have found that, and stopped for it. */
static bool
is_replaced(const Metadata *metadata, const Partition *partition)
{
	return partition->position.log_changed || loss_is_replacement(loss_of(metadata, partition));
}

static void
move(Partition *partition, int64 offset)
{
	partition->position.next_offset = offset;
	partition->position.fingerprint = NO_FINGERPRINT;
	partition->position.log_changed = false;
	partition->position.unfinished_since = NO_TIMESTAMP;
	partition->fetched = partition->read_at_refresh = offset;
	partition->changed = true;
	offsets_normalize(&partition->position.done, offset);
}

static void
apply_reported(const Metadata *metadata, Partition *partition, const PartitionMetadata *reported)
{
	Position *position = &partition->position;
	const char *topic_id = metadata_find(metadata, position->topic)->id;
	int64 end = partition->assigned ? Max(reported->end, position->end_offset) : reported->end;

	partition->changed |= !position->subscribed || position->end_offset != end ||
						  (!position->cluster_id[0] && metadata->cluster_id[0]) ||
						  (!position->topic_id[0] && topic_id[0]);
	position->subscribed = true;
	position->end_offset = end;
	if (!position->cluster_id[0])
		strlcpy(position->cluster_id, metadata->cluster_id, POSITION_ID_SIZE);
	if (!position->topic_id[0])
		strlcpy(position->topic_id, topic_id, POSITION_ID_SIZE);
}

/* Returns whether it placed any. */
static bool
place_new_partitions(const Metadata *metadata, const char *start_from)
{
	bool placed = false;

	for (const TopicMetadata *topic = metadata->topics;
		 topic < metadata->topics + metadata->topic_count; topic++)
	{
		for (int number = 0; number < topic->partition_count; number++)
		{
			const PartitionMetadata *reported = &topic->partitions[number];
			Partition *partition = partitions_find(topic->name, number);

			if (!reported->known)
				continue;
			if (!partition)
				partition = partitions_add(topic->name, number);
			if (partition->position.next_offset == UNPLACED)
			{
				move(partition, offset_for(start_from, reported));
				placed = true;
			}
			if (is_in_place(metadata, partition))
				apply_reported(metadata, partition, reported);
			else if (!partition->position.subscribed)
				partition->changed = partition->position.subscribed = true;
		}
	}
	return placed;
}

static void
forget_place(Partition *partition)
{
	Position *position = &partition->position;

	ledger_mark_replaced(consumer.stream->id, position->ordinal);
	dead_letter_orphan(consumer.stream->id, position->topic, position->partition);
	offsets_clear(&position->done);
	position->cluster_id[0] = position->topic_id[0] = '\0';
	position->subscribed = false;
	position->crashes = 0;
	position->end_offset = 0;
	move(partition, UNPLACED);
}

static int64
count_unfinished(const Position *position, int64 end)
{
	int64 count = end - position->next_offset;

	for (size_t i = 0; i < position->done.count && position->done.ranges[i].start < end; i++)
		count -= Min(position->done.ranges[i].end, end) - position->done.ranges[i].start;
	return Max(count, 0);
}

/* Forgets that anything from this offset on has been done. */
static void
rewind_to(Partition *partition, int64 offset)
{
	Position *position = &partition->position;

	if (offset >= position->next_offset && position->done.count == 0)
		return;
	offsets_clear(&position->done);
	dead_letter_rewind(consumer.stream->id, position->topic, position->partition, offset);
	rewound.ordinals[rewound.count] = position->ordinal;
	rewound.offsets[rewound.count++] = offset;
}

static void
seek(const Metadata *metadata, Partition *partition, const PartitionMetadata *reported,
	 int64 offset, bool alone)
{
	Position *position = &partition->position;

	if (is_replaced(metadata, partition))
		forget_place(partition);
	else
	{
		if (offset > position->next_offset)
			partitions_note_counts(0, count_unfinished(position, Min(offset, reported->end)));

		/* One partition stepping over a gap is not asking to have anything run again. */
		if (!alone || offset <= position->next_offset)
			rewind_to(partition, Max(offset, reported->first));
	}
	move(partition, offset);
	apply_reported(metadata, partition, reported);
}

/*
 * A position beyond the end would pass over records that are yet to come, and nobody would count
 * them.  So the partition stays where it is, and a stream that was to run stops.
 */
static void
refuse_seek_past_end(const Metadata *metadata, const Partition *partition, int64 offset, int64 end)
{
	const Position *position = &partition->position;
	const char *name = quote_literal_cstr(consumer.stream->name);
	Failure failure;

	/* A seek to the position would run again what is finished above it, or accept a loss. */
	char *call =
		position->done.count > 0 || !is_in_place(metadata, partition) || position->log_changed
			? psprintf("resume_stream(%s)", name)
			: psprintf("seek_stream(%s, '%s', %d, %lld)", name, position->topic,
					   position->partition, (long long) position->next_offset);

	failure_set(&failure, ERRCODE_KS_POSITION_LOST,
				consumer.watching ? NULL
								  : psprintf("To go on from there, which runs nothing again and "
											 "loses nothing, run SELECT kafkastream.%s;",
											 call),
				"a seek to offset %lld of partition %d of topic \"%s\" went past its end, %lld, so "
				"the partition stays at offset %lld",
				(long long) offset, position->partition, position->topic, (long long) end,
				(long long) position->next_offset);
	failure_name_record(&failure, position->topic, position->partition, position->next_offset);
	if (consumer.watching)
	{
		report_failure(&failure, NULL);
		failure_log(&failure, consumer.stream->name, "dropped a seek");
	}
	else
		retry_stop(&failure);
}

static void
carry_out(const Metadata *metadata, const Request *request)
{
	const RecordAddress *address = &request->subject.record;
	const Partition *only =
		request->start_from ? NULL : partitions_find(address->topic, address->partition);
	bool moved = request->start_from != NULL;
	int32 store = dedup_store_of(consumer.stream->id);

	rewound.ordinals = palloc((partitions_count() + 1) * sizeof(int64));
	rewound.offsets = palloc((partitions_count() + 1) * sizeof(int64));
	rewound.count = 0;
	for (int i = 0; i < partitions_count(); i++)
	{
		Partition *partition = partitions_at(i);
		const PartitionMetadata *reported = placement_find(metadata, partition);

		if (!request->start_from && partition != only)
			continue;
		if (reported && only && address->offset > reported->end)
			refuse_seek_past_end(metadata, partition, address->offset, reported->end);
		else if (reported)
			seek(metadata, partition, reported,
				 only ? address->offset : offset_for(request->start_from, reported), only != NULL);
		else if (partition->position.subscribed && is_replaced(metadata, partition))
			forget_place(partition);
		else
			continue;
		moved = true;
	}

	if (store != 0 && rewound.count > 0)
		dedup_purge_rewound(store, rewound.ordinals, rewound.offsets, rewound.count);
	if (!moved)
	{
		Failure failure;

		failure_set(&failure, ERRCODE_UNDEFINED_OBJECT, "Check it against kafkastream.topics().",
					"could not seek in partition %d of topic \"%s\", which does not exist",
					address->partition, address->topic);
		report_failure(&failure, "dropped a seek");
	}
	request_delete(request->id);
}

/* In a group, a seek only goes forward, and waits for its partition to be this server's. */
static void
skip_ahead(const Metadata *metadata)
{
	ListCell *cell;

	foreach (cell, seeks)
	{
		const Request *request = lfirst(cell);
		const RecordAddress *address = &request->subject.record;
		Partition *partition = partitions_find(address->topic, address->partition);
		const PartitionMetadata *reported = partition ? placement_find(metadata, partition) : NULL;
		Failure failure;

		if (!reported)
			continue;
		consumer_begin();
		if (!partition->assigned && is_in_place(metadata, partition) &&
			address->offset >= partition->fetched && address->offset <= reported->end)
		{
			partitions_note_counts(0, count_unfinished(&partition->position, address->offset));
			move(partition, address->offset);
		}
		else
		{
			failure_set(&failure, ERRCODE_INVALID_PARAMETER_VALUE,
						"In a group, a seek goes forward, and no further than the end.",
						"could not seek to offset %lld in partition %d",
						(long long) address->offset, address->partition);
			report_failure(&failure, "dropped a seek");
		}
		request_delete(request->id);
		partitions_save_durably();
		consumer_commit();
		seeks = foreach_delete_current(seeks, cell);
	}
}

/* The restorer has placed them. */
static void
apply_in_group(const Metadata *metadata)
{
	skip_ahead(metadata);
	for (int i = 0; i < partitions_count(); i++)
	{
		const PartitionMetadata *reported = placement_find(metadata, partitions_at(i));

		if (reported && is_in_place(metadata, partitions_at(i)))
			apply_reported(metadata, partitions_at(i), reported);
	}
}

/* A seek of the whole stream needs every partition's offsets, and any other only those of its own.
 */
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
static bool
apply_start(const Metadata *metadata, bool complete)
{
	if (!place_new_partitions(metadata, consumer.stream->start_from) && !complete)
		return seeks == NIL;

	/* If this were lost, 'latest' would be resolved again, to somewhere else. */
	consumer_begin();
	if (complete)
		partitions_set_started();
	partitions_save_durably();
	consumer_commit();
	return seeks == NIL;
}

bool
placement_apply(const Metadata *metadata, bool complete)
{
	if (consumer.stream->group_id)
	{
		apply_in_group(metadata);
		return true;
	}
	if (!partitions_started())
		return apply_start(metadata, complete);
	if (seeks == NIL)
	{
		/* The ledger's rows can name a partition only once it is stored. */
		if (place_new_partitions(metadata, "earliest"))
			partitions_fold(true);
		return true;
	}
	if (!can_carry_out(metadata, linitial(seeks), complete))
		return false;

	consumer_begin();
	(void) place_new_partitions(metadata, "earliest");
	do
	{
		carry_out(metadata, linitial(seeks));
		seeks = list_delete_first(seeks);
	} while (seeks != NIL && !next_start() && can_carry_out(metadata, linitial(seeks), complete));
	partitions_save_durably();
	consumer_commit();

	if (retry_is_stopping())
		return false;

	/* A seek can release held keys and undo skips, which were read before it. */
	if (!consumer.watching)
		background_finish(LAUNCH_ALWAYS, 0);
	return seeks == NIL;
}
