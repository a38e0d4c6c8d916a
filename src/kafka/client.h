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

#define CLIENT_MESSAGE_SIZE 512

typedef struct Client Client;

typedef struct ClientSetting
{
	const char *name; /* NULL ends a list */
	const char *value;
} ClientSetting;

/* Brokers, and partition numbers, that are this far apart share an entry. */
#define INTERRUPTION_ENTRIES 128

/* What librdkafka's threads tell a fetcher.  It is part of the client so as to last as long. */
typedef struct FetchTraffic
{
	pg_atomic_uint32 brokers; /* that have answered a fetch */
	pg_atomic_uint32 bytes;	  /* in their answers, since the fetcher last took this count */
	pg_atomic_uint32 largest_answer;

	/*
	 * An interruption is a reconnect, a refused fetch or a long silence, during which a log may
	 * have changed.  They are numbered, and each broker and partition has the number of its last.
	 */
	pg_atomic_uint64 interruptions;
	pg_atomic_uint64 of_broker[INTERRUPTION_ENTRIES];
	pg_atomic_uint64 of_partition[INTERRUPTION_ENTRIES];
} FetchTraffic;

extern const char *client_library_version(void);
extern bool client_library_is_at_least(int major, int minor, int patch);

/* Raises an error unless this librdkafka takes the value. */
extern void client_check_option(const char *name, const char *value, bool secret);

/* `kind` is OPTION_CONSUMER or OPTION_PRODUCER.  The user's `options` override `settings`. */
struct rd_kafka_conf_s;
extern Client *client_create(int kind, List *options, const ClientSetting *settings,
							 void (*configure)(struct rd_kafka_conf_s *conf));

extern struct rd_kafka_s *client_handle(const Client *client);
extern FetchTraffic *client_traffic(Client *client);

/* `entries` is the traffic's of_broker or of_partition.  Any thread may call this. */
extern void client_count_interruption(Client *client, pg_atomic_uint64 *entries, uint32 number);

/* The value that one of librdkafka's integer settings has. */
extern int client_setting(const Client *client, const char *name);

/*
 * Runs work(argument) on a thread of its own, which must not call into PostgreSQL, and then makes
 * client_wakeup_socket() readable.  The client stays alive until it has finished.
 */
extern void client_run_in_thread(Client *client, void (*work)(void *argument), void *argument);

/* Never waits, and raises no error. */
extern void client_close(Client *client);

/*
 * The last trouble that librdkafka reported, with a hint for it, or false if there was none since
 * client_forget_trouble().  Both are allocated in the current memory context.
 */
extern bool client_trouble(Client *client, char **message, char **hint);
extern void client_forget_trouble(Client *client);

/*
 * Whether a topic that the client knew has come back with another id.  librdkafka reads on from the
 * old offset, and says so only in a debug message, which takes 2.4 and the setting debug=topic.
 */
extern bool client_saw_new_topic_id(Client *client);

/* How many connections to brokers it has begun.  Any thread may ask. */
extern uint32 client_connections(Client *client);

/* A copy of the text with the client's secrets blanked out. */
extern char *client_scrub(const Client *client, const char *text);

/* Readable when any client of this process has news. */
extern int client_wakeup_socket(void);
extern void client_clear_wakeups(void);

/* Has librdkafka signal that socket when the queue stops being empty. */
struct rd_kafka_queue_s;
extern void client_watch_queue(struct rd_kafka_queue_s *queue);

/* Waits for that socket, the latch or the timeout, and serves interrupts. */
extern void client_wait(long milliseconds);

#endif
