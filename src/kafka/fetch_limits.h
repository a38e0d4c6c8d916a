/*
 * fetch_limits.h
 *		Keeps adjusting how much a fetcher asks for, how much it holds, and how long it waits.
 */
#ifndef KAFKASTREAM_FETCH_LIMITS_H
#define KAFKASTREAM_FETCH_LIMITS_H

#include "datatype/timestamp.h"

#include "kafka/client.h"

/* librdkafka stops fetching while it holds this many bytes of values. */
#define FETCH_PREFETCH_KILOBYTES 4096

/* Bytes as they came from the brokers, and in memory once they were unpacked. */
typedef struct Expansion
{
	double fetched;
	double unpacked;
} Expansion;

/* Only fetch_limits.c uses the fields. */
typedef struct FetchLimits
{
	Client *client;
	struct rd_kafka_queue_s *queue;

	/* As librdkafka has them now, and as they were configured. */
	int bytes;
	int records;
	int wait_ms;
	int most_bytes;
	int least_wait_ms;

	int64 taken_records; /* since the last adjustment */
	int64 taken_bytes;
	double record_bytes; /* their mean */
	Expansion recent;
	Expansion lasting;
	int allowed_bytes; /* by those two */
	TimestampTz resized_at;

	/* For wake_brokers() */
	bool must_wake;
	bool has_room; /* the queue may have been full, and is no longer */
	const char *username;
	const char *password;
} FetchLimits;

/* For client_create(). */
extern void fetch_limits_configure(struct rd_kafka_conf_s *conf);

/* Before the first partition is assigned. */
extern void fetch_limits_init(FetchLimits *limits, Client *client, struct rd_kafka_queue_s *queue,
							  List *options);

/* For each record that is taken from the queue, with the size of its key, value and headers. */
extern void fetch_limits_count_record(FetchLimits *limits, size_t size);

/* Whenever the queue is found empty, and after records have been thrown out of it. */
extern void fetch_limits_adjust(FetchLimits *limits);
extern void fetch_limits_count_purge(FetchLimits *limits);

/* Lets brokers take longer to answer, and goes back to the configured wait. */
extern void fetch_limits_wait_longer(FetchLimits *limits);
extern void fetch_limits_wait_least(FetchLimits *limits);

#endif
