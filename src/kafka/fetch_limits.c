/*
 * fetch_limits.c
 *		Keeps adjusting how much a fetcher asks for, how much it holds, and how long it waits.
 *
 * fetch.max.bytes limits compressed bytes, and librdkafka unpacks a whole answer at once.  A topic
 * of 900 kB records that compress to 120 bytes would turn a 2 MB answer into 15 GB.  So fetches
 * start at 4 kB.  They grow while answers come back full, but only as far as the expansion that we
 * have seen keeps them within UNPACKED_BYTES, and they shrink again when little comes.
 *
 * librdkafka has no call that changes a setting of a running client, and a new client for each
 * change would cost a login to every broker.  But it reads these three integers from its
 * configuration for every fetch, so we store them there.  A version that stopped doing so would
 * keep the small first values, which is slow but safe, and fails the tests.
 */
#include "postgres.h"

#include <librdkafka/rdkafka.h>

#include "utils/timestamp.h"

#include "common/clock.h"
#include "common/option_list.h"
#include "kafka/fetch_limits.h"
#include "kafka/inbox.h"

/* The memory that one answer from every broker may take in total, once unpacked. */
#define UNPACKED_BYTES (64.0 * 1024 * 1024)

#define LEAST_BYTES 1
#define FIRST_BYTES 4096
#define GROWTH 4
#define SHRINK_AFTER_MS 1000

/*
 * A fetch of 2 MB holds only 600 of Debezium's events with their schemas, which makes for many
 * fetches and small batches.  So unless the user has set a limit, a fetch may grow to hold this
 * many records, up to this size.
 */
#define LARGE_FETCH_RECORDS 2000
#define LARGE_FETCH_BYTES (8 * 1024 * 1024)

/*
 * librdkafka's limit on the queue's bytes counts only values.  To bound large keys and headers too,
 * we set its limit on records to as many as fit in PREFETCH_BYTES.
 */
#define PREFETCH_BYTES (FETCH_PREFETCH_KILOBYTES * 1024.0)
#define FIRST_RECORDS 32
#define LEAST_RECORDS 4
#define MOST_RECORDS 20000

/* What librdkafka spends on a record, besides the record. */
#define RECORD_OVERHEAD 300

/* The limits are adjusted whenever this much, or a quarter of the queue's records, is taken. */
#define STRIDE_BYTES ((int64) 1024 * 1024)

#define MOST_WAIT_MS 5000
#define IDLE_WAIT_MS 1000
#define BRIEF_WAIT_MS 10

/* Kafka's numbers for these requests. */
#define API_FETCH 1
#define API_VERSIONS 18

/* Without topic ids, a topic could be replaced unnoticed while no fetch is waiting for it. */
#define UNWATCHED_SECONDS 1.0

/*
 * The state of one broker.  librdkafka calls on_request() and on_answer() on a thread that it keeps
 * for each broker, so a thread-local variable needs no lock.
 */
static _Thread_local struct
{
	bool has_answered;
	double fetched_at;
	size_t empty_size;	/* size of the last fetch's answer, had it no records */
	size_t answer_size; /* bytes of records not yet added to FetchTraffic */
} broker;

/* Interceptor for responses: remembers about how many bytes of records a fetch brought. */
static rd_kafka_resp_err_t
on_answer(rd_kafka_t *handle, int descriptor, const char *name, int32_t id, int16_t api,
		  int16_t version, int32_t correlation, size_t size, int64_t time,
		  rd_kafka_resp_err_t error, void *unused)
{
	FetchTraffic *traffic = client_traffic(rd_kafka_opaque(handle));

	if (api != API_FETCH || error)
		return RD_KAFKA_RESP_ERR_NO_ERROR;
	if (!broker.has_answered)
		(void) pg_atomic_fetch_add_u32(&traffic->brokers, 1);
	broker.has_answered = true;
	broker.answer_size = size - Min(size, broker.empty_size);
	return RD_KAFKA_RESP_ERR_NO_ERROR;
}

/*
 * Whether more than UNWATCHED_SECONDS may have passed with no fetch waiting at this broker.  The
 * previous fetch waited there for fetch.wait.max.ms at most.  Must be called for every fetch, since
 * it also records the time.
 */
static bool
was_unwatched(const Client *client)
{
	double before = broker.fetched_at;
	double gap;

	if (client_library_is_at_least(2, 5, 0))
		return false;
	broker.fetched_at = (double) clock_now() / 1e6;
	gap = broker.fetched_at - before - UNWATCHED_SECONDS;
	return gap > 0 && gap * 1000 > client_setting(client, "fetch.wait.max.ms");
}

/*
 * Interceptor for requests: counts interruptions, and adds the previous answer to FetchTraffic.  We
 * count an answer only at the next fetch, because by then all of its records are in the queue.
 */
static rd_kafka_resp_err_t
on_request(rd_kafka_t *handle, int descriptor, const char *name, int32_t id, int16_t api,
		   int16_t version, int32_t correlation, size_t size, void *unused)
{
	FetchTraffic *traffic = client_traffic(rd_kafka_opaque(handle));

	/* Every connection begins by asking for versions. */
	if ((api == API_VERSIONS || (api == API_FETCH && was_unwatched(rd_kafka_opaque(handle)))) &&
		broker.has_answered)
		client_count_interruption(rd_kafka_opaque(handle), traffic->of_broker, id);

	/* For each partition a request has 28 bytes and an answer 42, or from version 12, 33 and 37. */
	if (api == API_FETCH)
		broker.empty_size = version < 12 ? size * 42 / 28 : size * 37 / 33;

	if (api == API_FETCH && broker.answer_size > 0)
	{
		if (broker.answer_size > pg_atomic_read_u32(&traffic->largest_answer))
			pg_atomic_write_u32(&traffic->largest_answer, broker.answer_size);
		(void) pg_atomic_fetch_add_u32(&traffic->bytes, (int32) broker.answer_size);
		broker.answer_size = 0;
	}
	return RD_KAFKA_RESP_ERR_NO_ERROR;
}

static rd_kafka_resp_err_t
on_new_client(rd_kafka_t *handle, const rd_kafka_conf_t *conf, void *unused, char *reason,
			  size_t reason_size)
{
	(void) rd_kafka_interceptor_add_on_request_sent(handle, "kafkastream", on_request, NULL);
	return rd_kafka_interceptor_add_on_response_received(handle, "kafkastream", on_answer, NULL);
}

void
fetch_limits_configure(rd_kafka_conf_t *conf)
{
	(void) rd_kafka_conf_interceptor_add_on_new(conf, "kafkastream", on_new_client, NULL);
}

/* Changes a setting of the running client.  `current` is our copy of that setting. */
static void
set_limit(const FetchLimits *limits, const char *name, int *current, int value)
{
	const rd_kafka_conf_t *conf = rd_kafka_conf(client_handle(limits->client));
	char text[16];

	if (value == *current)
		return;
	*current = value;
	snprintf(text, sizeof(text), "%d", value);
	(void) rd_kafka_conf_set(unconstify(rd_kafka_conf_t *, conf), name, text, NULL, 0);
}

void
fetch_limits_init(FetchLimits *limits, Client *client, const Inbox *inbox, List *options)
{
	*limits = (FetchLimits){.client = client,
							.inbox = inbox,
							.most_bytes = client_setting(client, "fetch.max.bytes"),
							.least_wait_ms = client_setting(client, "fetch.wait.max.ms"),
							.allowed_bytes = FIRST_BYTES,
							.must_wake = !client_library_is_at_least(2, 2, 0),
							.username = option_list_value(options, "sasl.username"),
							.password = option_list_value(options, "sasl.password")};
	limits->wait_ms = limits->least_wait_ms;
	if (!option_list_value(options, "fetch.max.bytes"))
		limits->most_large_bytes =
			Min(LARGE_FETCH_BYTES, client_setting(client, "receive.message.max.bytes") / 2);
	set_limit(limits, "fetch.max.bytes", &limits->bytes, Min(FIRST_BYTES, limits->most_bytes));
	set_limit(limits, "queued.min.messages", &limits->records, FIRST_RECORDS);
}

void
fetch_limits_widen(FetchLimits *limits)
{
	limits->most_bytes = Max(limits->most_bytes, limits->most_large_bytes);
}

/*
 * Before librdkafka 2.2, a broker thread that finds the prefetch queue full sleeps for a second,
 * and nothing wakes it when the queue drains.  Setting the SASL credentials wakes all broker
 * threads, so we set them to the values that they already have.
 */
static void
wake_brokers(const FetchLimits *limits)
{
	rd_kafka_error_t *error;

	if (!limits->must_wake)
		return;
	error = rd_kafka_sasl_set_credentials(client_handle(limits->client),
										  limits->username ? limits->username : "",
										  limits->password ? limits->password : "");
	if (error)
		rd_kafka_error_destroy(error);
}

/*
 * Unpacked bytes for each fetched byte.  `queued` is the bytes that still wait in the queue.  They
 * are counted again when they are taken, which only makes fetches smaller.
 */
static double
ratio_of(const Expansion *expansion, double queued)
{
	return Max((expansion->unpacked + queued) / expansion->fetched, 1);
}

/*
 * Recomputes allowed_bytes from the worse of two ratios.  The recent ratio shows a change at once.
 * The lasting ratio keeps a few answers that hardly expand from raising the limit.
 */
static void
measure_expansion(FetchLimits *limits)
{
	uint32 brokers = Max(pg_atomic_read_u32(&client_traffic(limits->client)->brokers), 1);
	double queued = (double) inbox_length(limits->inbox) * limits->record_bytes;
	double ratio;

	limits->lasting.fetched += limits->recent.fetched;
	limits->lasting.unpacked += limits->recent.unpacked;
	ratio = Max(ratio_of(&limits->recent, queued), ratio_of(&limits->lasting, queued));
	limits->allowed_bytes = (int) Max(UNPACKED_BYTES / brokers / ratio, LEAST_BYTES);

	limits->recent = (Expansion){0};
	if (limits->lasting.unpacked > 2 * UNPACKED_BYTES)
		limits->lasting = (Expansion){limits->lasting.fetched / 2, limits->lasting.unpacked / 2};
}

/*
 * Sets fetch.max.bytes to GROWTH times the largest recent answer, within the limits.  Does so
 * whenever half of a full fetch has arrived, and otherwise after SHRINK_AFTER_MS.
 */
static void
resize_fetches(FetchLimits *limits)
{
	FetchTraffic *traffic = client_traffic(limits->client);
	TimestampTz now = GetCurrentTimestamp();
	double large = Min(LARGE_FETCH_RECORDS * limits->record_bytes, limits->most_large_bytes);
	int most = Max(limits->most_bytes, (int) large);
	int64 wanted;

	limits->recent.fetched += pg_atomic_exchange_u32(&traffic->bytes, 0);
	if (2 * limits->recent.fetched >= limits->bytes)
		measure_expansion(limits);
	else if (!TimestampDifferenceExceeds(limits->resized_at, now, SHRINK_AFTER_MS))
		return;

	limits->resized_at = now;
	wanted = GROWTH * (int64) pg_atomic_exchange_u32(&traffic->largest_answer, 0);
	wanted = Min(Max(wanted, FIRST_BYTES), limits->allowed_bytes);
	set_limit(limits, "fetch.max.bytes", &limits->bytes, (int) Min(wanted, most));
}

void
fetch_limits_adjust(FetchLimits *limits)
{
	if (limits->taken_records > 0)
	{
		bool may_have_been_full =
			limits->taken_records >= limits->records / 4 || limits->taken_bytes >= STRIDE_BYTES;
		double fitting;

		limits->record_bytes = (double) limits->taken_bytes / (double) limits->taken_records;
		limits->recent.unpacked += (double) limits->taken_bytes;
		limits->taken_records = limits->taken_bytes = 0;

		fitting = Min(PREFETCH_BYTES / limits->record_bytes, MOST_RECORDS);
		set_limit(limits, "queued.min.messages", &limits->records,
				  (int) Max(fitting, LEAST_RECORDS));
		limits->has_room |= may_have_been_full;
	}
	if (limits->has_room)
		wake_brokers(limits);
	limits->has_room = false;
	resize_fetches(limits);
}

void
fetch_limits_count_record(FetchLimits *limits, size_t size)
{
	limits->taken_bytes += (int64) size + RECORD_OVERHEAD;
	if (++limits->taken_records >= limits->records / 4 || limits->taken_bytes >= STRIDE_BYTES)
		fetch_limits_adjust(limits);
}

void
fetch_limits_count_purge(FetchLimits *limits)
{
	/* The records leave the queue a little later, so the brokers are woken again then. */
	wake_brokers(limits);
	limits->has_room = true;
}

void
fetch_limits_wait_longer(FetchLimits *limits)
{
	int longer = Min(GROWTH * Max(limits->wait_ms, 100), MOST_WAIT_MS);

	set_limit(limits, "fetch.wait.max.ms", &limits->wait_ms, Max(longer, limits->least_wait_ms));
}

void
fetch_limits_wait_least(FetchLimits *limits)
{
	set_limit(limits, "fetch.wait.max.ms", &limits->wait_ms, limits->least_wait_ms);
}

void
fetch_limits_wait_briefly(FetchLimits *limits)
{
	set_limit(limits, "fetch.wait.max.ms", &limits->wait_ms,
			  Min(BRIEF_WAIT_MS, limits->least_wait_ms));
}

/*
 * A fetch that waits at the broker returns as soon as a record comes, so a longer wait delays only
 * a partition that is assigned meanwhile.  That is not so if the user asks for fuller answers.
 */
void
fetch_limits_wait_idle(FetchLimits *limits)
{
	int wait_ms = client_setting(limits->client, "fetch.min.bytes") == 1 ? IDLE_WAIT_MS : 0;

	set_limit(limits, "fetch.wait.max.ms", &limits->wait_ms, Max(wait_ms, limits->least_wait_ms));
}
