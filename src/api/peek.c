/*
 * peek.c
 *		peek(): reads some of a topic's records from the caller's session, with no stream.
 *
 * We read up to max_records from each partition, merge the partitions by time, and return the first
 * max_records of the merge, or for 'latest' the last.  The merge is a sort, which can spill to
 * disk.
 *
 * Producers set the timestamps, which can therefore go backward.  So a record is sorted by the
 * latest time that its partition has shown so far, which keeps each partition in offset order:
 * times 5, 3, 8 sort as 5, 5, 8.  Among records of the same time, the partitions alternate.
 *
 * peek_sample() fetches in the same way, but keeps the records in memory and does not merge them.
 *
 * We read no further than each partition's end at the call.  The Kafka clients belong to a memory
 * context, so an error or a cancel closes them too.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/tuplesort.h"

#include "api/peek.h"
#include "common/arguments.h"
#include "common/clock.h"
#include "common/compat.h"
#include "common/server.h"
#include "common/start_from.h"
#include "kafka/client.h"
#include "kafka/commits.h"
#include "kafka/fetcher.h"
#include "kafka/metadata.h"
#include "kafka/topics.h"

KS_FUNCTION(ks_peek);

#define FETCH_TIMEOUT SECONDS(15)

/* Each time that reach_further_back() moves a start, the range grows by this factor. */
#define REACH_FACTOR 8

/* Kafka's offset for "latest", which to a reader of committed records is the last stable one. */
#define STABLE_END (-1)

/* About the most that a sample holds.  Each end of each partition may add one more record. */
#define SAMPLE_BYTES (64 * 1024 * 1024)

/* The result's columns are a record's fields, key_text and value_text.  The sort adds its keys. */
enum
{
	COLUMN_KEY_TEXT = RECORD_FIELDS,
	COLUMN_VALUE_TEXT,
	COLUMN_MERGE_TIME,
	COLUMN_MERGE_RANK,
	COLUMN_MERGE_PARTITION,
	COLUMN_COUNT
};

#define SORT_KEYS (COLUMN_COUNT - COLUMN_MERGE_TIME)

typedef struct PeekedPartition
{
	int32 number;
	int64 first; /* the lowest offset that Kafka still has */
	int64 start; /* we read from here up to, but excluding, `end` */
	int64 end;

	/* What the current pass has read. */
	int64 count;
	TimestampTz latest_time;

	/* For a sample: how many more records and bytes the current pass may take. */
	int64 records_left;
	int64 bytes_left;
} PeekedPartition;

typedef struct Peek
{
	List *options;
	const RecordTypes *types;
	char *topic;
	text *topic_text;
	int max_records;
	bool from_end; /* return the last records, for 'latest' */
	PeekedPartition *partitions;
	int partition_count;

	TupleDesc desc;
	TupleTableSlot *slot;
	Tuplesortstate *sort;
	int64 count; /* of the records in the sort */

	List *sample;
	MemoryContext sample_context;
} Peek;

/* Makes the descriptor and the slot for the sort's rows. */
static void
describe_rows(Peek *peek, TupleDesc result)
{
	peek->desc = CreateTemplateTupleDesc(COLUMN_COUNT);
	for (int number = 1; number <= COLUMN_COUNT; number++)
	{
		if (number <= COLUMN_MERGE_TIME)
			TupleDescCopyEntry(peek->desc, (AttrNumber) number, result, (AttrNumber) number);
		else
			TupleDescInitEntry(peek->desc, (AttrNumber) number, NULL, INT8OID, -1, 0);
	}
	peek->slot = MakeSingleTupleTableSlot(peek->desc, &TTSOpsVirtual);
}

/* Starts a pass over the partitions, with an empty sort. */
static void
begin_sort(Peek *peek)
{
	AttrNumber columns[SORT_KEYS];
	Oid operators[SORT_KEYS];
	Oid collations[SORT_KEYS] = {InvalidOid};
	bool nulls_first[SORT_KEYS] = {false};

	for (int i = 0; i < SORT_KEYS; i++)
	{
		columns[i] = (AttrNumber) (COLUMN_MERGE_TIME + i + 1);
		operators[i] = Int8LessOperator;
	}
	peek->sort = tuplesort_begin_heap(peek->desc, SORT_KEYS, columns, operators, collations,
									  nulls_first, work_mem, NULL, TUPLESORT_ALLOWBOUNDED);
	if (!peek->from_end)
		tuplesort_set_bound(peek->sort, peek->max_records);

	peek->count = 0;
	for (int i = 0; i < peek->partition_count; i++)
	{
		peek->partitions[i].count = 0;
		peek->partitions[i].latest_time = DT_NOBEGIN;
	}
}

/* Adds a record to the sort. */
static void
put_record(Peek *peek, PeekedPartition *partition, const Fetched *fetched)
{
	MemoryContext before = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream record", ALLOCSET_DEFAULT_SIZES));
	Record record = record_from_bytes(&fetched->bytes);
	Datum *values = ExecClearTuple(peek->slot)->tts_values;
	bool *nulls = memset(peek->slot->tts_isnull, 0, COLUMN_COUNT * sizeof(bool));

	record.topic = peek->topic_text;
	record.partition = partition->number;
	record.offset = fetched->offset;
	for (int field = 0; field < RECORD_FIELDS; field++)
		values[field] = record_field(peek->types, &record, field, &nulls[field]);
	values[COLUMN_KEY_TEXT] = values[COLUMN_VALUE_TEXT] = 0;
	if (fetched->bytes.key)
		values[COLUMN_KEY_TEXT] = PointerGetDatum(
			record_bytes_to_text(fetched->bytes.key, (int) fetched->bytes.key_size));
	if (fetched->bytes.value)
		values[COLUMN_VALUE_TEXT] = PointerGetDatum(
			record_bytes_to_text(fetched->bytes.value, (int) fetched->bytes.value_size));
	nulls[COLUMN_KEY_TEXT] = values[COLUMN_KEY_TEXT] == 0;
	nulls[COLUMN_VALUE_TEXT] = values[COLUMN_VALUE_TEXT] == 0;

	if (fetched->bytes.has_timestamp)
		partition->latest_time = Max(partition->latest_time, fetched->bytes.timestamp);
	values[COLUMN_MERGE_TIME] = Int64GetDatum(partition->latest_time);
	values[COLUMN_MERGE_RANK] =
		Int64GetDatum(fetched->offset - (peek->from_end ? partition->end : partition->start));
	values[COLUMN_MERGE_PARTITION] = Int64GetDatum(partition->number);

	tuplesort_puttupleslot(peek->sort, ExecStoreVirtualTuple(peek->slot));
	partition->count++;
	peek->count++;
	MemoryContextDelete(MemoryContextSwitchTo(before));
}

/* Returns the next record or end of a partition.  Raises an error for anything else. */
static FetchedKind
wait_for_next(const Peek *peek, Fetcher *fetcher, Fetched *fetched)
{
	Instant give_up_at = clock_now() + FETCH_TIMEOUT;

	for (;;)
	{
		FetchedKind kind = fetcher_next(fetcher, fetched);

		CHECK_FOR_INTERRUPTS();
		if (kind == FETCHED_BREAK || kind == FETCHED_REPLACED)
			fetcher_raise(fetcher, kind);
		if (kind != FETCHED_NOTHING)
			return kind;
		if (clock_now() > give_up_at)
			ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("timed out fetching from topic \"%s\"", peek->topic),
					errhint("Check that the leaders of its partitions are up."));
		client_wait(100);
	}
}

/* Takes what was fetched from a partition, and returns whether it wants more from there. */
typedef bool (*Receiver)(Peek *peek, FetchedKind kind, const Fetched *fetched);

/* Fetches each partition that has something in its range, from `start` or from the stable end. */
static void
fetch_partitions(Peek *peek, bool from_stable_end, Receiver receive)
{
	MemoryContext before = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream client", ALLOCSET_DEFAULT_SIZES));
	FetcherPartition *wanted = palloc(peek->partition_count * sizeof(FetcherPartition));
	Fetcher *fetcher = NULL;
	int unfinished = 0;

	for (int i = 0; i < peek->partition_count; i++)
	{
		PeekedPartition *partition = &peek->partitions[i];

		if (partition->start < partition->end)
			wanted[unfinished++] =
				(FetcherPartition){peek->topic, partition->number,
								   from_stable_end ? STABLE_END : partition->start, partition};
	}
	if (unfinished > 0)
	{
		fetcher = fetcher_open(peek->options, "kafkastream.peek", true);
		fetcher_assign(fetcher, wanted, unfinished);
	}
	while (unfinished > 0)
	{
		Fetched fetched;
		FetchedKind kind = wait_for_next(peek, fetcher, &fetched);

		if (receive(peek, kind, &fetched))
			continue;
		fetcher_unassign(fetcher, peek->topic, ((PeekedPartition *) fetched.tag)->number);
		unfinished--;
	}
	MemoryContextDelete(MemoryContextSwitchTo(before));
}

/* A Receiver that sorts the records, until the partition has ended or given enough. */
static bool
receive_record(Peek *peek, FetchedKind kind, const Fetched *fetched)
{
	PeekedPartition *partition = fetched->tag;

	if (kind == FETCHED_END || fetched->offset >= partition->end)
		return false;
	put_record(peek, partition, fetched);
	return fetched->offset + 1 < partition->end &&
		   (peek->from_end || partition->count < peek->max_records);
}

/*
 * A Receiver that lowers the partition's end to its last stable offset.  An open transaction hides
 * everything from its first record on, and a fetch that starts beyond that record gets no answer
 * until the transaction ends.
 */
static bool
receive_stable_end(Peek *peek, FetchedKind kind, const Fetched *fetched)
{
	PeekedPartition *partition = fetched->tag;

	partition->end = Min(partition->end, fetched->offset);

	/* Twice as many offsets as records are enough even if each has a transaction of its own. */
	if (peek->from_end)
		partition->start = Max(partition->end - 2 * (int64) peek->max_records, partition->first);
	return false;
}

/*
 * Transaction markers, aborted records and compaction leave offsets without a record, so a
 * partition's last offsets can hold too few.  Moves the start of each such partition back, and
 * returns whether there was any.
 */
static bool
reach_further_back(Peek *peek)
{
	bool moved = false;

	for (int i = 0; i < peek->partition_count; i++)
	{
		PeekedPartition *partition = &peek->partitions[i];
		int64 width = partition->end - partition->start;

		if (partition->count >= peek->max_records || partition->start == partition->first)
			continue;
		partition->start = Max(partition->end - width * REACH_FACTOR, partition->first);
		moved = true;
	}
	return moved;
}

static void
return_records(Peek *peek, ReturnSetInfo *result)
{
	TupleTableSlot *slot = MakeSingleTupleTableSlot(peek->desc, &TTSOpsMinimalTuple);
	int64 count = Min(peek->count, peek->max_records);

	tuplesort_performsort(peek->sort);
	if (peek->from_end)
		(void) tuplesort_skiptuples(peek->sort, peek->count - count, true);
	while (count-- > 0 && tuplesort_gettupleslot(peek->sort, true, false, slot, NULL))
	{
		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(slot);
		tuplestore_putvalues(result->setResult, result->setDesc, slot->tts_values,
							 slot->tts_isnull);
	}
}

/* The group's offsets.  Since peek() takes nothing over, the group may have members. */
static const Commit *
read_group_offsets(const char *server, List *options, const char *group, const TopicMetadata *topic)
{
	CommitReader *reader =
		commits_open(server, options, pg_server_to_any(group, (int) strlen(group), PG_UTF8));
	const Commit *commits = commits_read_topic(reader, topic->name, topic->partition_count);

	for (int i = 0; i < topic->partition_count; i++)
	{
		if (commits[i].offset >= 0)
			return commits;
	}
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("consumer group \"%s\" has no offsets for topic \"%s\"", group, topic->name),
			errhint("Check the group's name, or give \"start_from\" a time, or 'earliest'."));
}

/* Where to start in a partition.  Argument 5 is from_offset. */
static int64
peek_start(FunctionCallInfo fcinfo, StartKind kind, const PartitionMetadata *reported)
{
	if (!PG_ARGISNULL(5))
		return Max(PG_GETARG_INT64(5), reported->first);

	/* The start for 'latest' is settled once the stable end is known. */
	return kind == START_AT_TIME ? reported->at_time : reported->first;
}

/* Does the work of peek().  Arguments 3 to 5 are max_records, partition and from_offset. */
static void
peek_topic(FunctionCallInfo fcinfo, const char *server, char *name, StartFrom start)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	List *options = server_options(server, GetUserId());
	MetadataClient *metadata_client = metadata_open(server, options);
	const TopicMetadata *topic = metadata_run_for_topic(
		metadata_client, name, start.kind == START_AT_TIME ? start.time : METADATA_NO_TIME, false);
	Peek peek = {.options = options,
				 .types = record_types(),
				 .topic = name,
				 .topic_text = cstring_to_text(name),
				 .max_records = PG_GETARG_INT32(3),
				 .from_end = start.kind == START_AT_LATEST,
				 .partitions = palloc(topic->partition_count * sizeof(PeekedPartition))};
	const Commit *commits = start.kind == START_AT_GROUP
								? read_group_offsets(server, options, start.group, topic)
								: NULL;

	if (!PG_ARGISNULL(4) &&
		(PG_GETARG_INT32(4) < 0 || PG_GETARG_INT32(4) >= topic->partition_count))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("topic \"%s\" has no partition %d", name, PG_GETARG_INT32(4)),
				errhint("Its partitions are 0 to %d.", topic->partition_count - 1));

	for (int number = 0; number < topic->partition_count; number++)
	{
		const PartitionMetadata *reported = &topic->partitions[number];
		PeekedPartition partition = {.number = number,
									 .first = reported->first,
									 .start = peek_start(fcinfo, start.kind, reported),
									 .end = reported->end};

		if (commits)
			partition.start = Max(partition.start, commits_find(commits, number)->offset);
		if (partition.start < partition.end && (PG_ARGISNULL(4) || PG_GETARG_INT32(4) == number))
			peek.partitions[peek.partition_count++] = partition;
	}
	if (peek.partition_count == 0 || peek.max_records == 0)
		return;

	if (start.kind != START_AT_EARLIEST || !PG_ARGISNULL(5))
		fetch_partitions(&peek, true, receive_stable_end);

	describe_rows(&peek, result->setDesc);
	for (;;)
	{
		begin_sort(&peek);
		fetch_partitions(&peek, false, receive_record);
		if (!peek.from_end || !reach_further_back(&peek))
			break;
		tuplesort_end(peek.sort);
	}
	return_records(&peek, result);
	tuplesort_end(peek.sort);
}

/* A Receiver that adds to the sample, and moves the partition's start past what it has read. */
static bool
receive_sample(Peek *peek, FetchedKind kind, const Fetched *fetched)
{
	PeekedPartition *partition = fetched->tag;
	const RecordBytes *bytes = &fetched->bytes;
	MemoryContext before;
	Record *record;

	if (kind == FETCHED_END || fetched->offset >= partition->end)
	{
		partition->start = partition->end;
		return false;
	}
	before = MemoryContextSwitchTo(peek->sample_context);
	record = palloc(sizeof(Record));
	*record = record_from_bytes(bytes);
	record->topic = peek->topic_text;
	record->partition = partition->number;
	record->offset = fetched->offset;
	if (bytes->headers_size > 0)
		record->headers = memcpy(palloc(bytes->headers_size), bytes->headers, bytes->headers_size);
	peek->sample = lappend(peek->sample, record);
	MemoryContextSwitchTo(before);

	partition->start = fetched->offset + 1;
	partition->records_left--;
	partition->bytes_left -=
		(int64) (bytes->key_size + bytes->value_size + bytes->headers_size + sizeof(Record));
	return partition->start < partition->end && partition->records_left > 0 &&
		   partition->bytes_left > 0;
}

/* How many records to take from each partition.  What a short one lacks goes to the others. */
static int64
sample_share(const Peek *peek, int64 wanted)
{
	int64 low = 1;
	int64 high = wanted;

	while (low < high)
	{
		int64 share = (low + high + 1) / 2;
		int64 total = 0;

		for (int i = 0; i < peek->partition_count; i++)
			total += Min(share, Max(peek->partitions[i].end - peek->partitions[i].start, 0));
		if (total <= wanted)
			low = share;
		else
			high = share - 1;
	}
	return low;
}

static void
fetch_sample(Peek *peek, int64 count, bool from_end)
{
	for (int i = 0; i < peek->partition_count; i++)
	{
		PeekedPartition *partition = &peek->partitions[i];

		partition->records_left = count;
		partition->bytes_left = SAMPLE_BYTES / 2 / peek->partition_count;
		if (from_end)
			partition->start = Max(partition->start, partition->end - count);
	}
	fetch_partitions(peek, false, receive_sample);
}

List *
peek_sample(const char *server, List *options, char *name, int max_records, int *partition_count)
{
	Peek peek = {.options = options,
				 .topic = name,
				 .topic_text = cstring_to_text(name),
				 .sample_context = CurrentMemoryContext};
	const TopicMetadata *topic;
	int64 share;

	MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream client", ALLOCSET_DEFAULT_SIZES));
	topic = metadata_run_for_topic(metadata_open(server, options), name, METADATA_NO_TIME, false);
	*partition_count = topic->partition_count;
	peek.partitions = palloc(topic->partition_count * sizeof(PeekedPartition));
	for (int number = 0; number < topic->partition_count; number++)
	{
		const PartitionMetadata *reported = &topic->partitions[number];

		if (reported->first < reported->end)
			peek.partitions[peek.partition_count++] =
				(PeekedPartition){number, reported->first, reported->first, reported->end};
	}

	fetch_partitions(&peek, true, receive_stable_end);
	share = sample_share(&peek, max_records);
	fetch_sample(&peek, share - share / 2, false);
	fetch_sample(&peek, share / 2, true);
	MemoryContextDelete(MemoryContextSwitchTo(peek.sample_context));
	return peek.sample;
}

Datum
ks_peek(PG_FUNCTION_ARGS)
{
	char *server = arguments_text(fcinfo, 0, "server");
	char *topic = arguments_text(fcinfo, 1, "topic");
	StartFrom start = start_from_parse(arguments_text(fcinfo, 2, "start_from"));
	MemoryContext before;

	topics_check_name(topic);
	if (PG_ARGISNULL(3) || PG_GETARG_INT32(3) < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"max_records\" must be zero or more"));
	if (!PG_ARGISNULL(5) && start.kind != START_AT_EARLIEST)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("\"start_from\" and \"from_offset\" both say where to start"),
				errhint("Leave one of them out."));

	InitMaterializedSRF(fcinfo, 0);
	before = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream client", ALLOCSET_DEFAULT_SIZES));
	peek_topic(fcinfo, server, topic, start);
	MemoryContextDelete(MemoryContextSwitchTo(before));
	return 0;
}
