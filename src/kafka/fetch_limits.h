/*
 * fetch_limits.h
 *		Keeps adjusting how much a fetcher asks for, how much it holds, and how long it waits.
 */
#ifndef KAFKASTREAM_FETCH_LIMITS_H
#define KAFKASTREAM_FETCH_LIMITS_H

#include "datatype/timestamp.h"

#include "kafka/client.h"

/*
 * librdkafka stops fetching while it holds this many bytes of values.  It is twice the largest
 * answer, so that the next fetch can start while we take the records of the last.
 */
#define FETCH_PREFETCH_KILOBYTES 16384

/* Bytes as they came from the brokers, and in memory once they were unpacked. */
typedef struct Expansion
{
	double fetched;
	double unpacked;
} Expansion;

/* Only fetch_limits.c changes the fields. */
typedef struct FetchLimits
{
	Client *client;
	const struct Inbox *inbox;

	/* The current fetch.max.bytes, queued.min.messages and fetch.wait.max.ms. */
	int bytes;
	int records;
	int wait_ms;

	/* The configured fetch.max.bytes and fetch.wait.max.ms. */
	int most_bytes;
	int least_wait_ms;

	int most_large_bytes; /* the limit for fetches of large records; 0 if the user has set one */

	int64 taken_records; /* since the last adjustment */
	int64 taken_bytes;
	double record_bytes; /* mean size of a record */
	Expansion recent;
	Expansion lasting;
	int allowed_bytes; /* the largest fetch that both ratios allow */
	TimestampTz resized_at;

	/* For wake_brokers() */
	bool must_wake;
	bool has_room; /* the queue may have been full, and is no longer */
	const char *username;
	const char *password;
} FetchLimits;

/* Installs the interceptors that measure fetches.  Pass it to client_create(). */
extern void fetch_limits_configure(struct rd_kafka_conf_s *conf);

/* Sets the small first limits.  Call it before the first partition is assigned. */
extern void fetch_limits_init(FetchLimits *limits, Client *client, const struct Inbox *inbox,
							  List *options);

/* Lets fetches of any records grow as far as those of large records. */
extern void fetch_limits_widen(FetchLimits *limits);

/* Call for each record taken from the queue, with the size of its key, value and headers. */
extern void fetch_limits_count_record(FetchLimits *limits, size_t size);

/* Recomputes the limits.  Call it whenever the queue is found empty. */
extern void fetch_limits_adjust(FetchLimits *limits);

/* Call after a seek, a pause or an unassignment has thrown records out of the queue. */
extern void fetch_limits_count_purge(FetchLimits *limits);

/* Whether so much comes that fetches have grown to their full size. */
static inline bool
fetch_limits_are_reached(const FetchLimits *limits)
{
	return limits->bytes >= limits->most_bytes;
}

/* The first raises fetch.wait.max.ms by a step.  The second restores the configured value. */
extern void fetch_limits_wait_longer(FetchLimits *limits);
extern void fetch_limits_wait_least(FetchLimits *limits);

/* For a time in which a paused partition may be resumed at any moment. */
extern void fetch_limits_wait_briefly(FetchLimits *limits);

/* For a fetcher to which nothing has come for a while: has it ask the brokers less often. */
extern void fetch_limits_wait_idle(FetchLimits *limits);

#endif
