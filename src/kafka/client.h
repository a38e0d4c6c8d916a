/*
 * client.h
 *		A librdkafka handle that is safe to have inside a PostgreSQL process.
 *
 * Only src/kafka sees the handle itself.
 */
#ifndef KAFKASTREAM_CLIENT_H
#define KAFKASTREAM_CLIENT_H

#include "nodes/pg_list.h"
#include "port/atomics.h"

#include "common/clock.h"

#define CLIENT_MESSAGE_SIZE 512

typedef struct Client Client;

typedef struct ClientSetting
{
	const char *name; /* NULL ends a list */
	const char *value;
} ClientSetting;

/*
 * Broker ids and partition numbers are taken modulo this.  A collision costs only an extra check.
 */
#define INTERRUPTION_ENTRIES 128

/*
 * What librdkafka's threads tell a fetcher.  These threads can outlive the fetcher's memory
 * context, so the counters are stored in the client.
 */
typedef struct FetchTraffic
{
	pg_atomic_uint32 brokers; /* how many have answered a fetch */
	pg_atomic_uint32 bytes;	  /* in their answers, since the fetcher last took this count */
	pg_atomic_uint32 largest_answer;

	/*
	 * An interruption is a reconnect, a refused fetch or a long silence, during which a log may
	 * have changed.  `interruptions` counts them.  The arrays hold the value that the count had at
	 * each broker's and each partition's latest interruption.
	 */
	pg_atomic_uint64 interruptions;
	pg_atomic_uint64 of_broker[INTERRUPTION_ENTRIES];
	pg_atomic_uint64 of_partition[INTERRUPTION_ENTRIES];
} FetchTraffic;

extern const char *client_library_version(void);
extern bool client_library_is_at_least(int major, int minor, int patch);

/* Raises an error unless this librdkafka accepts the value.  `secret` keeps it out of the error. */
extern void client_check_option(const char *name, const char *value, bool secret);

/*
 * Creates a client, or raises an error.  `kind` is OPTION_CONSUMER or OPTION_PRODUCER.  The user's
 * `options` override the caller's `settings`.  `configure`, if not NULL, can install callbacks.
 */
struct rd_kafka_conf_s;
extern Client *client_create(int kind, List *options, const ClientSetting *settings,
							 void (*configure)(struct rd_kafka_conf_s *conf));

extern struct rd_kafka_s *client_handle(const Client *client);
extern FetchTraffic *client_traffic(Client *client);

/*
 * Records an interruption of broker or partition `number`.  `entries` is the client's
 * FetchTraffic.of_broker or of_partition.  Any thread may call this.
 */
extern void client_count_interruption(Client *client, pg_atomic_uint64 *entries, uint32 number);

/* The value that one of librdkafka's integer settings has. */
extern int client_setting(const Client *client, const char *name);

/*
 * Runs work(argument) on a new thread, and then makes client_wakeup_socket() readable.  `work` must
 * not call into PostgreSQL.  The client stays alive until the thread has finished.
 */
extern void client_run_in_thread(Client *client, void (*work)(void *argument), void *argument);

/* Gives up the client.  Never waits and raises no error, so it is safe in a reset callback. */
extern void client_close(Client *client);

/*
 * Gives the last error that librdkafka logged, and a hint, both palloc'd.  Returns false if none
 * was logged since client_forget_trouble().
 */
extern bool client_trouble(Client *client, char **message, char **hint);
extern void client_forget_trouble(Client *client);

/* Whether the client waits for its first token.  client_trouble() then says why. */
extern bool client_lacks_token(const Client *client);

/*
 * Whether a topic that the client knew has been recreated with another id.  librdkafka reads on
 * from the old offset, and reports the change only in a debug message.  This therefore works only
 * with librdkafka 2.4 or later and the setting debug=topic.
 */
extern bool client_saw_new_topic_id(Client *client);

/* How many connections to brokers the client has started.  Any thread may call this. */
extern uint32 client_connections(Client *client);

/* Since when the client has neither had a connection nor tried to make one, or NEVER. */
extern Instant client_unconnected_since(Client *client);

/* A copy of the text with the client's secrets blanked out. */
extern char *client_scrub(const Client *client, const char *text);

/* Blanks the latest tokens out of the error that is kept for client_trouble(). */
extern void client_scrub_trouble(Client *client);

/* One descriptor for the whole process, readable when a thread ends or a watched queue has news. */
extern int client_wakeup_socket(void);
extern void client_clear_wakeups(void);

/* Has librdkafka signal the wakeup socket when the queue stops being empty. */
struct rd_kafka_queue_s;
extern void client_watch_queue(struct rd_kafka_queue_s *queue);

/* Waits for the wakeup socket, the latch or the timeout. */
extern void client_sleep(long milliseconds);

/* The same, and then serves interrupts and renews tokens.  Nearly every wait should use this. */
extern void client_wait(long milliseconds);

#endif
