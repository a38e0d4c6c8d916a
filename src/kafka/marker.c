/*
 * marker.c
 *		The record by which a publisher's Kafka transaction says which batch it carried.
 *
 * A publisher can crash after Kafka has committed a batch, but before PostgreSQL has recorded that.
 * Each transaction therefore includes a marker, which commits or aborts with the batch:
 *
 *		key		the publisher's transactional id
 *		value	{"version":1,"batch":42,"token":7310}
 *
 * The next publisher reads the last marker of its id to learn whether batch 42 went out.
 * output/publisher.c has the whole protocol.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/memutils.h"

#include "kafka/client.h"
#include "kafka/fetcher.h"
#include "kafka/marker.h"
#include "kafka/metadata.h"

#define BEFORE_BATCH "{\"version\":1,\"batch\":"
#define BEFORE_TOKEN ",\"token\":"

/*
 * A starting publisher reads the whole topic.  Kafka compacts only closed segments, so roll often.
 */
static const ClientSetting topic_settings[] = {
	{"cleanup.policy", "compact"}, {"segment.ms", "600000"}, {NULL, NULL}};

const TopicPlan marker_topic = {MARKER_TOPIC, 1, topic_settings};

Outgoing
marker_record(const char *transactional_id, Marker marker)
{
	char *value = psprintf(BEFORE_BATCH "%lld" BEFORE_TOKEN "%lld}", (long long) marker.batch,
						   (long long) marker.token);

	return (Outgoing){.topic = MARKER_TOPIC,
					  .bytes = {.key = transactional_id,
								.key_size = strlen(transactional_id),
								.value = value,
								.value_size = strlen(value)}};
}

static bool
read_number(char **cursor, const char *before, int64 *number)
{
	if (strncmp(*cursor, before, strlen(before)) != 0)
		return false;
	*number = strtoll(*cursor + strlen(before), cursor, 10);
	return true;
}

/* An unreadable marker is returned as batch -1, which matches no batch and stops the publisher. */
static Marker
parse(const RecordBytes *record)
{
	char value[128] = "";
	char *cursor = value;
	Marker marker;

	if (record->value)
		memcpy(value, record->value, Min(record->value_size, sizeof(value) - 1));
	if (read_number(&cursor, BEFORE_BATCH, &marker.batch) &&
		read_number(&cursor, BEFORE_TOKEN, &marker.token))
		return marker;
	return (Marker){-1, 0};
}

static void
report_long_wait(const char *server, WaitReporter report_wait)
{
	Failure failure;

	deadline_explain(&failure, NULL, server, "give the end of topic \"" MARKER_TOPIC "\"",
					 "Check that it has a leader. A transaction that another publisher has left "
					 "open also holds it back, until that transaction times out.");
	report_wait(&failure);
}

/*
 * Reads `unfinished` partitions, each up to the end offset that its tag points to, and leaves the
 * id's last marker in *marker.  Returns false if no record comes for `milliseconds`.
 */
static bool
read_to_end(Fetcher *fetcher, const char *server, const char *transactional_id, int unfinished,
			int milliseconds, WaitReporter report_wait, Marker *marker)
{
	Deadline deadline = deadline_start(milliseconds);

	while (unfinished > 0)
	{
		Fetched fetched;
		FetchedKind kind = fetcher_next(fetcher, &fetched);
		const RecordBytes *record = &fetched.bytes;
		int64 *end;

		CHECK_FOR_INTERRUPTS();
		if (kind == FETCHED_BREAK || kind == FETCHED_REPLACED)
			fetcher_raise(fetcher, kind);
		if (kind == FETCHED_NOTHING)
		{
			if (deadline_has_passed(&deadline))
				return false;
			if (deadline_should_report(&deadline))
				report_long_wait(server, report_wait);
			client_wait(100);
			continue;
		}

		if (kind == FETCHED_RECORD)
			deadline = deadline_start(milliseconds);
		if (kind == FETCHED_RECORD && record->key_size == strlen(transactional_id) &&
			memcmp(record->key, transactional_id, record->key_size) == 0)
			*marker = parse(record);

		end = fetched.tag;
		if (fetched.offset + (kind == FETCHED_RECORD) >= *end)
		{
			*end = PG_INT64_MAX;
			unfinished--;
		}
	}
	return true;
}

MarkerResult
marker_read(const char *server, List *options, const char *transactional_id, bool committed,
			WaitReporter report_wait, Marker *marker)
{
	MemoryContext before = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream marker", ALLOCSET_DEFAULT_SIZES));
	const TopicMetadata *topic = metadata_run_for_topic(metadata_open(server, options),
														MARKER_TOPIC, METADATA_NO_TIME, true);
	FetcherPartition *wanted = palloc((topic->partition_count + 1) * sizeof(FetcherPartition));
	MarkerResult result = topic->missing ? MARKER_NO_TOPIC : MARKER_READ;
	int count = 0;

	for (int number = 0; number < topic->partition_count; number++)
	{
		PartitionMetadata *partition = &topic->partitions[number];

		if (partition->first < partition->end)
			wanted[count++] =
				(FetcherPartition){MARKER_TOPIC, number, partition->first, &partition->end};
	}

	*marker = (Marker){0};
	if (count > 0)
	{
		/* The end is known only from a fetch that comes back empty. */
		DefElem *short_wait = makeDefElem("fetch.wait.max.ms", (Node *) makeString("10"), -1);
		Fetcher *fetcher =
			fetcher_open(lappend(list_copy(options), short_wait), transactional_id, committed);

		fetcher_assign(fetcher, wanted, count);
		if (!read_to_end(fetcher, server, transactional_id, count, deadline_length(options),
						 report_wait, marker))
			result = MARKER_LATE;
	}
	MemoryContextDelete(MemoryContextSwitchTo(before));
	return result;
}
