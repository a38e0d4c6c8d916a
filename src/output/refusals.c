/*
 * refusals.c
 *		Works out, from an aborted Kafka transaction, which records can never be delivered.
 *
 * A broker refuses a whole request, so we blame a record only if it was alone in its request.
 * Otherwise the next attempt uses smaller requests, until the record is alone.
 *
 * The first refusal ends a transaction, so finding a thousand bad records one by one would take a
 * thousand transactions.  We therefore apply each refusal to all records that must fail for the
 * same reason.  For example, if an uncompressed record of 2 MB is too large for its topic, so is
 * every larger record for that topic.
 */
#include "postgres.h"

#include "nodes/value.h"
#include "utils/timestamp.h"

#include "common/option_list.h"
#include "output/destination.h"
#include "output/refusals.h"

/*
 * After this many attempts at one batch, a refusal sets aside all of the batch's records for that
 * topic, so that the other topics' records can be sent.
 */
#define MAX_ROUNDS 50

/* Requests that were shrunk to isolate a refused record return to normal after this long. */
#define SMALL_REQUEST_TIME SECONDS(60)

int
refusals_request_bytes(const RequestSize *size, List *options)
{
	return size->small_bytes ? size->small_bytes
							 : option_list_int(options, "batch.size", PRODUCER_REQUEST_BYTES);
}

void
refusals_shrink_requests(RequestSize *size, int bytes)
{
	*size = (RequestSize){bytes, clock_now()};
}

bool
refusals_restore_requests(RequestSize *size)
{
	if (size->small_bytes != 1 &&
		!(size->small_bytes && clock_now() - size->shrunk_at > SMALL_REQUEST_TIME))
		return false;
	size->small_bytes = 0;
	return true;
}

static size_t
size_of(const Outgoing *record)
{
	return record->bytes.key_size + record->bytes.value_size;
}

/*
 * Whether the record was refused because a compacted topic takes no record without a key.  Kafka
 * gives the same error when a broker's own validation refuses a record, so we must read the topic's
 * settings.  If we may not read them, we assume compaction after MAX_ROUNDS.
 */
static bool
lacks_needed_key(const SendAttempt *attempt, const Outgoing *refused)
{
	const char *policy;
	Failure ignored;

	if (refused->refusal != REFUSAL_RECORD || refused->bytes.key)
		return false;
	policy = producer_topic_setting(attempt->producer, refused->topic, "cleanup.policy", &ignored);
	return policy ? strstr(policy, "compact") != NULL : attempt->round >= MAX_ROUNDS;
}

/* Whether `other` is to be set aside for the same reason as `refused`. */
static bool
shares_fate(const SendAttempt *attempt, const Outgoing *refused, bool needs_key,
			const Outgoing *other)
{
	const char *compression = option_list_value(attempt->options, "compression.type");

	if (other == refused)
		return true;
	if (other->topic != refused->topic && strcmp(other->topic, refused->topic) != 0)
		return false;

	if (needs_key)
		return !other->bytes.key;
	if (attempt->round >= MAX_ROUNDS)
		return true;

	switch (refused->refusal)
	{
		case REFUSAL_SIZE:
			return size_of(other) >= size_of(refused) &&
				   other->bytes.headers_size >= refused->bytes.headers_size &&
				   (!compression || strcmp(compression, "none") == 0);
		case REFUSAL_RECORD:
			return false;
		case REFUSAL_TIME:
			/* The timestamp is too far from the present, and so is any that is further out. */
			return other->bytes.has_timestamp &&
				   (refused->bytes.timestamp < GetCurrentTimestamp()
						? other->bytes.timestamp <= refused->bytes.timestamp
						: other->bytes.timestamp >= refused->bytes.timestamp);
		default:
			return true;
	}
}

/*
 * Marks the record, and all records like it, to be set aside.  Raises an error if the refused
 * record is the marker, without which nothing can be sent.
 */
static void
mark_refused(const SendAttempt *attempt, const Outgoing *refused, RefusalVerdict *verdict)
{
	const char *error = psprintf(
		attempt->round >= MAX_ROUNDS
			? "Kafka refused one record after another for topic \"%s\", perhaps not this one: %s"
			: "Kafka refused it for topic \"%s\": %s",
		refused->topic, refused->reason);
	bool needs_key = lacks_needed_key(attempt, refused);

	if (attempt->has_marker && refused == attempt->records)
		ereport(ERROR, errcode(ERRCODE_FDW_ERROR),
				errmsg("could not write to topic \"%s\" on server \"%s\": %s", refused->topic,
					   attempt->server, refused->reason),
				errhint("Allow the Kafka user to read and write it."));

	for (int i = attempt->has_marker ? 1 : 0; i < attempt->count; i++)
	{
		if (!verdict->errors[i] && shares_fate(attempt, refused, needs_key, &attempt->records[i]))
		{
			verdict->errors[i] = error;
			verdict->refused++;
		}
	}
}

/* Checks again, since a broker may create a topic when it is first asked for that topic. */
static bool
is_still_missing(const SendAttempt *attempt, const char *topic)
{
	return destination_count_partitions(attempt->server, attempt->options, topic, true) == 0;
}

/*
 * Marks all records for partitions that the topic does not have.  We count the partitions again,
 * since the producer may not have heard of a new one.
 */
static void
mark_missing_partitions(const SendAttempt *attempt, const char *topic, RefusalVerdict *verdict)
{
	int count = destination_count_partitions(attempt->server, attempt->options, topic, true);

	for (int i = attempt->has_marker ? 1 : 0; i < attempt->count; i++)
	{
		const Outgoing *record = &attempt->records[i];

		if (verdict->errors[i] || !record->is_placed || record->partition < count ||
			strcmp(record->topic, topic) != 0)
			continue;
		verdict->errors[i] = psprintf("topic \"%s\" has no partition %d", topic, record->partition);
		verdict->refused++;
	}
}

/* Adds the topic to *seen.  Returns false if it was there already. */
static bool
is_new_topic(List **seen, const char *topic)
{
	String *name = makeString(unconstify(char *, topic));

	if (list_member(*seen, name))
		return false;
	*seen = lappend(*seen, name);
	return true;
}

/*
 * Finds a forbidden topic that Kafka did not name, by sending one record of each topic in a
 * transaction that is then aborted.  Stops at the first failure, which spends the producer.
 */
static void
try_each_topic(const SendAttempt *attempt, RefusalVerdict *verdict)
{
	List *tried = NIL;

	for (Outgoing *record = attempt->records; record < attempt->records + attempt->count; record++)
	{
		Failure failure;
		SendResult result;

		if (!is_new_topic(&tried, record->topic))
			continue;
		record->reason = NULL;
		result = producer_send(attempt->producer, record, 1, true, &failure);
		if (result == SEND_FENCED || result == SEND_LATE || result == SEND_UNKNOWN)
			failure_raise(&failure, NULL);
		if (result == SEND_FORBIDDEN)
		{
			record->refusal = REFUSAL_TOPIC;
			record->reason = "the Kafka user is not authorized to write to it";
			mark_refused(attempt, record, verdict);
		}
		if (result != SEND_COMMITTED)
			return;
	}
}

RefusalVerdict
refusals_judge(const SendAttempt *attempt)
{
	RefusalVerdict verdict = {palloc0(attempt->count * sizeof(char *)), 0, attempt->request_bytes};
	size_t smaller = 0;
	List *looked_for = NIL;
	List *counted = NIL;

	for (int i = 0; i < attempt->count; i++)
	{
		const Outgoing *record = &attempt->records[i];
		bool was_alone =
			attempt->request_bytes == 1 || size_of(record) >= (size_t) attempt->request_bytes;

		if (record->refusal == REFUSAL_NONE || verdict.errors[i])
			continue;
		if (record->refusal == REFUSAL_NO_TOPIC)
		{
			if (is_new_topic(&looked_for, record->topic) &&
				is_still_missing(attempt, record->topic))
				mark_refused(attempt, record, &verdict);
		}
		else if (record->refusal == REFUSAL_NO_PARTITION)
		{
			if (is_new_topic(&counted, record->topic))
				mark_missing_partitions(attempt, record->topic, &verdict);
		}
		else if (record->refusal == REFUSAL_TOPIC || was_alone)
			mark_refused(attempt, record, &verdict);
		else if (record->refusal == REFUSAL_SIZE)
			smaller = Max(smaller, Max(size_of(record), ((size_t) attempt->request_bytes + 7) / 8));
		else
			verdict.request_bytes = 1;
	}

	if (smaller > 0)
		verdict.request_bytes = Min((int) smaller, verdict.request_bytes);
	if (verdict.refused == 0 && attempt->result == SEND_FORBIDDEN)
		try_each_topic(attempt, &verdict);
	return verdict;
}
