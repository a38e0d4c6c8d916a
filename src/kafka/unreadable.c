/*
 * unreadable.c
 *		Finds where a batch that librdkafka cannot read ends, so that a stream can pass over it.
 *
 * librdkafka names only the batch's first offset.  A fetch from any offset within the batch fails
 * in the same way, so we search for the first offset at which a fetch does not.  We double the
 * distance from the start until we are past the batch, and then bisect.
 */
#include "postgres.h"

#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "kafka/client.h"
#include "kafka/fetcher.h"
#include "kafka/metadata.h"
#include "kafka/unreadable.h"

#define PATIENCE_MS 30000
#define WAIT_MS 100

/* Whether a fetch from `offset` fails on the batch at `start`.  Uses a new fetcher each time. */
static bool
is_within(List *options, const RecordAddress *start, int64 offset)
{
	MemoryContext before = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "kafkastream probe", ALLOCSET_DEFAULT_SIZES));
	Fetcher *fetcher = fetcher_open(options, "kafkastream.peek", true);
	TimestampTz started_at = GetCurrentTimestamp();
	Fetched fetched;
	FetchedKind kind;

	fetcher_assign(fetcher, &(FetcherPartition){start->topic, start->partition, offset}, 1);
	while ((kind = fetcher_next(fetcher, &fetched)) == FETCHED_NOTHING)
	{
		if (TimestampDifferenceExceeds(started_at, GetCurrentTimestamp(), PATIENCE_MS))
			ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE),
					errmsg("timed out reading partition %d of topic \"%s\" at offset %lld",
						   start->partition, start->topic, (long long) offset),
					errhint("Check that it has a leader, and no transaction that hangs."));
		client_wait(WAIT_MS);
	}
	if (kind == FETCHED_REPLACED || (kind == FETCHED_BREAK && fetched.cause != BREAK_UNREADABLE))
		fetcher_raise(fetcher, kind);

	MemoryContextDelete(MemoryContextSwitchTo(before));
	return kind == FETCHED_BREAK && fetched.offset <= start->offset;
}

int64
unreadable_end(const char *server, List *options, const RecordAddress *start)
{
	MetadataClient *metadata_client = metadata_open(server, options);
	MetadataRequest request = {.topics = list_make1(pstrdup(start->topic)),
							   .time = METADATA_NO_TIME};
	const TopicMetadata *topic = metadata_run(metadata_client, &request)->topics;
	int64 within = start->offset - 1;
	int64 beyond;
	int64 step = 1;

	if (start->partition >= topic->partition_count || !topic->partitions[start->partition].known)
	{
		Failure failure;

		metadata_explain(metadata_client, topic, &failure);
		failure_raise(&failure, NULL);
	}

	for (beyond = topic->partitions[start->partition].end; beyond - within > 1;)
	{
		int64 offset = within + Min(step, (beyond - within) / 2);

		if (is_within(options, start, offset))
		{
			within = offset;
			step = Max(2 * (offset - start->offset), 1);
		}
		else
			beyond = offset;
	}
	return within + 1;
}
