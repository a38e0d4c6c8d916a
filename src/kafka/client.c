/*
 * client.c
 *		A librdkafka handle that is safe to have inside a PostgreSQL process.
 *
 * librdkafka runs threads, and several of its calls can block for as long as a broker stays silent.
 * A PostgreSQL process must keep answering interrupts, so its main thread makes none of those
 * calls.  A blocking call goes like this:
 *
 *	1. The main thread passes the call to client_run_in_thread(), and sleeps in client_wait().
 *	2. A new thread makes the call, with all signals blocked.  It uses no palloc and no ereport.
 *	3. That thread writes to the process's wakeup pipe, which wakes the main thread.
 *
 * The main thread may stop waiting and close the client at any time, so a client has a reference
 * count.  Destroying a handle can block too, and is left to the thread that drops the last
 * reference.
 *
 * librdkafka reports most connection problems only in its log.  We keep the last such line as the
 * client's "trouble", and give it as the likely cause when a wait takes long.
 */
#include "postgres.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <syslog.h>
#include <unistd.h>

#include <librdkafka/rdkafka.h>

#include "commands/defrem.h"
#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "utils/wait_event.h"

#include "common/option_list.h"
#include "common/thread.h"
#include "kafka/client.h"
#include "kafka/login.h"
#include "kafka/options.h"

/* fd.c cannot see librdkafka's sockets and pipes, so we reserve this many for each client. */
#define DESCRIPTORS_PER_CLIENT 32

/* librdkafka's default for message.max.bytes. */
#define MESSAGE_MAX_BYTES 1000000

#define MAX_SECRETS 8
#define NO_TOPIC_ID "AAAAAAAAAAAAAAAAAAAAAA"

struct Client
{
	rd_kafka_t *handle;
	char *secrets[MAX_SECRETS]; /* option values to blank out of messages */
	bool uses_scram;
	Login *login; /* or NULL; only for the main thread */
	pg_atomic_uint32 was_refused;
	pg_atomic_uint32 saw_new_topic_id;
	pg_atomic_uint32 connections;
	FetchTraffic traffic;

	pthread_mutex_t mutex; /* protects the fields below */
	int users;			   /* reference count: the owner, and each running thread */
	char trouble[CLIENT_MESSAGE_SIZE];
	int open_sockets;
	Instant closed_at; /* when the last socket was closed, or else the client created */
};

typedef struct ThreadJob
{
	Client *client;
	void (*work)(void *argument); /* NULL only drops the reference */
	void *argument;
} ThreadJob;

static const ClientSetting common_settings[] = {
	{"client.id", "kafkastream"},
	{"allow.auto.create.topics", "false"},
	{"enable.random.seed", "false"},
	{"log.connection.close", "false"},
	{"log.thread.name", "false"},
	{"reconnect.backoff.max.ms", "2000"},
	{"socket.connection.setup.timeout.ms", "5000"},
	{"socket.keepalive.enable", "true"},
	{"socket.nagle.disable", "true"},
	{NULL, NULL},
};

/* Options that some supported librdkafka lacks, and the version that brought each. */
static const ClientSetting newer_options[] = {
	{"client.dns.lookup", "2.2.0"},
	{NULL, NULL},
};

static int wakeup_pipe[2] = {-1, -1};

const char *
client_library_version(void)
{
	return rd_kafka_version_str();
}

bool
client_library_is_at_least(int major, int minor, int patch)
{
	return rd_kafka_version() >= (major << 24 | minor << 16 | patch << 8);
}

void
client_check_option(const char *name, const char *value, bool secret)
{
	rd_kafka_conf_t *conf = rd_kafka_conf_new();
	char reason[CLIENT_MESSAGE_SIZE];
	rd_kafka_conf_res_t result = rd_kafka_conf_set(conf, name, value, reason, sizeof(reason));

	rd_kafka_conf_destroy(conf);
	if (result == RD_KAFKA_CONF_OK)
		return;

	for (const ClientSetting *newer = newer_options; newer->name; newer++)
	{
		if (result == RD_KAFKA_CONF_UNKNOWN && strcmp(newer->name, name) == 0)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errhidestmt(true),
					errmsg("option \"%s\" needs librdkafka %s or later", name, newer->value),
					errdetail("This server has librdkafka %s.", client_library_version()));
	}
	if (strstr(reason, "not supported in this build"))
		ereport(
			ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED), errhidestmt(true),
			errmsg("option \"%s\" is not supported by this build of librdkafka %s", name,
				   client_library_version()),
			secret ? 0 : errdetail_internal("%s.", reason),
			errhint(
				"Use a librdkafka that was built with it, such as conda-forge's or Confluent's."));
	ereport(ERROR, errcode(ERRCODE_FDW_INVALID_ATTRIBUTE_VALUE), errhidestmt(true),
			errmsg("invalid value for option \"%s\"", name),
			secret ? 0 : errdetail_internal("%s.", reason));
}

int
client_wakeup_socket(void)
{
	if (wakeup_pipe[0] >= 0)
		return wakeup_pipe[0];

	if (pipe(wakeup_pipe) < 0)
		ereport(ERROR, errcode_for_file_access(), errmsg("could not create a pipe: %m"));
	for (int end = 0; end < 2; end++)
	{
		(void) fcntl(wakeup_pipe[end], F_SETFL, O_NONBLOCK);
		(void) fcntl(wakeup_pipe[end], F_SETFD, FD_CLOEXEC);
		ReserveExternalFD();
	}
	thread_prepare_exit();
	return wakeup_pipe[0];
}

void
client_clear_wakeups(void)
{
	char bytes[256];

	while (read(client_wakeup_socket(), bytes, sizeof(bytes)) == sizeof(bytes))
		;
}

void
client_watch_queue(rd_kafka_queue_t *queue)
{
	rd_kafka_queue_io_event_enable(queue, wakeup_pipe[1], "q", 1);
}

void
client_sleep(long milliseconds)
{
	(void) WaitLatchOrSocket(MyLatch,
							 WL_LATCH_SET | WL_SOCKET_READABLE | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
							 client_wakeup_socket(), milliseconds, PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	client_clear_wakeups();
}

void
client_wait(long milliseconds)
{
	client_sleep(milliseconds);
	CHECK_FOR_INTERRUPTS();
	login_renew_all();
}

void
client_count_interruption(Client *client, pg_atomic_uint64 *entries, uint32 number)
{
	pthread_mutex_lock(&client->mutex);
	pg_atomic_write_u64(&entries[number % INTERRUPTION_ENTRIES],
						pg_atomic_add_fetch_u64(&client->traffic.interruptions, 1));
	pthread_mutex_unlock(&client->mutex);
}

/*
 * librdkafka's log callback, which runs on its threads.  Keeps the last error for client_trouble(),
 * and watches for two events that librdkafka reports nowhere else: a changed topic id and a refused
 * fetch.
 */
static void
remember_trouble(const rd_kafka_t *handle, int level, const char *facility, const char *message)
{
	Client *client = rd_kafka_opaque(handle);
	bool is_summary = strcmp(facility, "ERROR") == 0;

	if (strstr(message, " changed id from ") && !strstr(message, " from " NO_TOPIC_ID))
		(void) pg_atomic_exchange_u32(&client->saw_new_topic_id, true);

	/* A broker has refused a fetch, since it no longer leads the partition or has no such topic. */
	if (strcmp(facility, "BROKERUA") == 0 && strstr(message, " ["))
		client_count_interruption(client, client->traffic.of_partition,
								  strtoul(strstr(message, " [") + 2, NULL, 10));

	if (level > LOG_ERR && (level == LOG_DEBUG || strcmp(facility, "FAIL") != 0))
		return;

	if (strcasestr(message, "authentication"))
		(void) pg_atomic_exchange_u32(&client->was_refused, true);

	/* A summary, such as "all brokers are down", must not replace the line that says why. */
	pthread_mutex_lock(&client->mutex);
	if (!is_summary || client->trouble[0] == '\0')
		strlcpy(client->trouble, message, sizeof(client->trouble));
	pthread_mutex_unlock(&client->mutex);
}

bool
client_saw_new_topic_id(Client *client)
{
	return pg_atomic_read_u32(&client->saw_new_topic_id);
}

/* librdkafka's connect callback, which runs on its threads.  See client_connections(). */
static int
count_and_connect(int descriptor, const struct sockaddr *address, int size, const char *broker,
				  void *argument)
{
	Client *client = argument;

	(void) pg_atomic_fetch_add_u32(&client->connections, 1);
	pthread_mutex_lock(&client->mutex);
	client->open_sockets++;
	pthread_mutex_unlock(&client->mutex);
	return connect(descriptor, address, size) == 0 || errno == EINPROGRESS ? 0 : errno;
}

/* librdkafka's close callback, which runs on its threads.  See client_unconnected_since(). */
static int
count_and_close(int descriptor, void *argument)
{
	Client *client = argument;

	/* A socket that could not be set up is closed without a try at connecting. */
	pthread_mutex_lock(&client->mutex);
	client->open_sockets = Max(client->open_sockets - 1, 0);
	client->closed_at = clock_now();
	pthread_mutex_unlock(&client->mutex);
	return close(descriptor);
}

Instant
client_unconnected_since(Client *client)
{
	Instant since;

	pthread_mutex_lock(&client->mutex);
	since = client->open_sockets > 0 ? NEVER : client->closed_at;
	pthread_mutex_unlock(&client->mutex);
	return since;
}

uint32
client_connections(Client *client)
{
	return pg_atomic_read_u32(&client->connections);
}

char *
client_scrub(const Client *client, const char *text)
{
	char *copy = pstrdup(text);

	for (int i = 0; i < MAX_SECRETS && client->secrets[i]; i++)
	{
		size_t length = strlen(client->secrets[i]);

		for (const char *at = text; (at = strstr(at, client->secrets[i])); at += length)
			memset(copy + (at - text), '*', length);
	}
	if (client->login)
		login_scrub(client->login, copy);
	return copy;
}

void
client_scrub_trouble(Client *client)
{
	pthread_mutex_lock(&client->mutex);
	login_scrub(client->login, client->trouble);
	pthread_mutex_unlock(&client->mutex);
}

static void
free_client(Client *client)
{
	for (int i = 0; i < MAX_SECRETS; i++)
		free(client->secrets[i]);
	pthread_mutex_destroy(&client->mutex);
	free(client);
}

/* Skips settings whose value is NULL.  Returns false and fills in `reason` if one is refused. */
static bool
apply_settings(rd_kafka_conf_t *conf, const ClientSetting *setting, char *reason)
{
	for (; setting->name; setting++)
	{
		if (setting->value && rd_kafka_conf_set(conf, setting->name, setting->value, reason,
												CLIENT_MESSAGE_SIZE) != RD_KAFKA_CONF_OK)
			return false;
	}
	return true;
}

/* Applies the settings that avoid librdkafka's bugs and awkward defaults. */
static bool
apply_workarounds(rd_kafka_conf_t *conf, int kind, List *options, char *reason)
{
	const char *fetch_bytes = option_list_value(options, "fetch.max.bytes");
	bool fetches_little =
		kind == OPTION_CONSUMER && fetch_bytes && strtol(fetch_bytes, NULL, 0) < MESSAGE_MAX_BYTES;
	bool has_two_protocols = kind == OPTION_CONSUMER && client_library_is_at_least(2, 4, 0);
	const ClientSetting settings[] = {
		/* This limits only producers, but librdkafka refuses a fetch.max.bytes below it. */
		{"message.max.bytes", fetches_little ? fetch_bytes : NULL},

		/* The default, 50 MB, would rule out a smaller receive.message.max.bytes. */
		{"fetch.max.bytes", kind == OPTION_CONSUMER ? CppAsString2(MESSAGE_MAX_BYTES) : NULL},

		/* The default is due to change, and our fencing relies on classic generations. */
		{"group.protocol", has_two_protocols ? "classic" : NULL},

		/*
		 * The histograms for these take memory for every broker.  Before 2.10.1, a broker that
		 * subscribes to them can also make librdkafka abort or overrun a buffer.
		 */
		{"enable.metrics.push", client_library_is_at_least(2, 5, 0) ? "false" : NULL},
		{NULL, NULL},
	};

	return apply_settings(conf, settings, reason);
}

/* Raises an error if the options ask for SASL without naming a mechanism. */
static void
check_mechanism(List *options)
{
	const char *protocol = option_list_value(options, "security.protocol");

	/* librdkafka would pick GSSAPI, which runs kinit through a shell. */
	if (protocol && strcasestr(protocol, "sasl") && !options_mechanism(options))
		ereport(ERROR, errcode(ERRCODE_FDW_OPTION_NAME_NOT_FOUND),
				errmsg("security.protocol \"%s\" needs option \"sasl.mechanism\"", protocol),
				errhint("Set it to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER."));
}

Client *
client_create(int kind, List *options, const ClientSetting *settings,
			  void (*configure)(rd_kafka_conf_t *conf))
{
	ClientSetting *chosen = palloc0((list_length(options) + 1) * sizeof(ClientSetting));
	const char *mechanism = options_mechanism(options);
	char reason[CLIENT_MESSAGE_SIZE];
	rd_kafka_conf_t *conf;
	Client *client;
	Login *login;
	ListCell *cell;
	int count = 0;
	int secrets = 0;

	check_mechanism(options);
	(void) client_wakeup_socket();
	login = login_prepare(options);

	client = calloc(1, sizeof(Client));
	if (!client)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"));
	pthread_mutex_init(&client->mutex, NULL);
	pg_atomic_init_u32(&client->saw_new_topic_id, false);
	pg_atomic_init_u32(&client->was_refused, false);
	pg_atomic_init_u32(&client->connections, 0);
	pg_atomic_init_u32(&client->traffic.brokers, 0);
	pg_atomic_init_u32(&client->traffic.bytes, 0);
	pg_atomic_init_u32(&client->traffic.largest_answer, 0);
	pg_atomic_init_u64(&client->traffic.interruptions, 0);
	for (int i = 0; i < INTERRUPTION_ENTRIES; i++)
	{
		pg_atomic_init_u64(&client->traffic.of_broker[i], 0);
		pg_atomic_init_u64(&client->traffic.of_partition[i], 0);
	}
	client->users = 1;
	client->closed_at = clock_now();
	client->uses_scram = mechanism && pg_strncasecmp(mechanism, "SCRAM", 5) == 0;

	foreach (cell, options)
	{
		DefElem *option = lfirst_node(DefElem, cell);
		int flags = options_flags(option->defname);
		const char *value = defGetString(option);

		if (flags & kind)
			chosen[count++] = (ClientSetting){option->defname, value};
		if ((flags & kind) && (flags & OPTION_SECRET) && value[0] && secrets < MAX_SECRETS)
			client->secrets[secrets++] = strdup(value);
	}

	conf = rd_kafka_conf_new();
	rd_kafka_conf_set_opaque(conf, client);
	rd_kafka_conf_set_log_cb(conf, remember_trouble);
	rd_kafka_conf_set_connect_cb(conf, count_and_connect);
	rd_kafka_conf_set_closesocket_cb(conf, count_and_close);

	/* Requests for a token go to a queue that nobody reads; see login.c. */
	rd_kafka_conf_enable_sasl_queue(conf, login != NULL);
	if (configure)
		configure(conf);
	if (apply_settings(conf, common_settings, reason) &&
		apply_workarounds(conf, kind, options, reason) && apply_settings(conf, settings, reason) &&
		apply_settings(conf, chosen, reason))
		client->handle =
			rd_kafka_new(kind == OPTION_PRODUCER ? RD_KAFKA_PRODUCER : RD_KAFKA_CONSUMER, conf,
						 reason, sizeof(reason));
	if (!client->handle)
	{
		char *message = client_scrub(client, reason);

		rd_kafka_conf_destroy(conf);
		free_client(client);
		ereport(ERROR, errcode(ERRCODE_FDW_UNABLE_TO_ESTABLISH_CONNECTION),
				errmsg("could not set up a Kafka client: %s", message),
				errhint("Check the options of the server and the user mapping."));
	}

	for (int i = 0; i < DESCRIPTORS_PER_CLIENT; i++)
		ReserveExternalFD();
	pfree(chosen);
	if (login)
		login_attach(login, client->handle, &client->was_refused);
	client->login = login;
	return client;
}

rd_kafka_t *
client_handle(const Client *client)
{
	return client->handle;
}

FetchTraffic *
client_traffic(Client *client)
{
	return &client->traffic;
}

int
client_setting(const Client *client, const char *name)
{
	char value[16] = "";
	size_t size = sizeof(value);

	(void) rd_kafka_conf_get(rd_kafka_conf(client->handle), name, value, &size);
	return (int) strtol(value, NULL, 10);
}

/* Changes the reference count, and returns the new count. */
static int
add_users(Client *client, int change)
{
	int users;

	pthread_mutex_lock(&client->mutex);
	users = client->users += change;
	pthread_mutex_unlock(&client->mutex);
	return users;
}

/* Runs the job, wakes the main thread, and drops the reference that the job came with. */
static void *
thread_main(void *argument)
{
	ThreadJob job = *(ThreadJob *) argument;

	free(argument);
	if (job.work)
	{
		job.work(job.argument);

		/* A full pipe is readable already. */
		(void) !write(wakeup_pipe[1], "t", 1);
	}
	if (add_users(job.client, -1) == 0)
	{
		/*
		 * We do not ask librdkafka to skip closing a consumer.  If a request still waits for the
		 * group's coordinator, librdkafka would then spin for up to the session timeout.  A normal
		 * close waits just as long, but sleeps.
		 */
		rd_kafka_destroy(job.client->handle);
		free_client(job.client);
	}
	return NULL;
}

/* Starts a thread, which takes over one reference to the client.  Returns 0 or an errno. */
static int
start_thread(ThreadJob job)
{
	ThreadJob *copy = malloc(sizeof(ThreadJob));
	pthread_t thread;
	int error;

	if (!copy)
		return ENOMEM;
	*copy = job;
	error = thread_start(&thread, thread_main, copy);
	if (error == 0)
		pthread_detach(thread);
	else
		free(copy);
	return error;
}

void
client_run_in_thread(Client *client, void (*work)(void *argument), void *argument)
{
	add_users(client, 1);
	errno = start_thread((ThreadJob){client, work, argument});
	if (errno != 0)
	{
		add_users(client, -1);
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
				errmsg("could not start a thread: %m"));
	}
}

void
client_close(Client *client)
{
	if (client->login)
		login_close(client->login);

	/* If no thread can be started, we leak the client rather than block here. */
	(void) start_thread((ThreadJob){client, NULL, NULL});
	for (int i = 0; i < DESCRIPTORS_PER_CLIENT; i++)
		ReleaseExternalFD();
}

/* Guesses from librdkafka's message which options the user should check. */
static char *
hint_for(const Client *client, const char *trouble)
{
	bool is_login = strcasestr(trouble, "authentication") || strstr(trouble, "token");

	if (is_login && client->uses_scram && !client_library_is_at_least(2, 6, 1))
		return psprintf("Check the user mapping. SCRAM against Kafka 4 needs librdkafka 2.6.1 or "
						"later, and this server has %s.",
						client_library_version());
	if (strstr(trouble, "SSL") || strstr(trouble, "certificate"))
		return pstrdup("Check the server's \"security.protocol\" and \"ssl.*\" options, and the "
					   "user mapping's credentials.");
	if (is_login)
		return pstrdup("Check the credentials in the user mapping, and \"sasl.mechanism\".");
	return pstrdup(
		"Check the server's \"bootstrap.servers\" and \"security.protocol\" options, and "
		"that the brokers are up and advertise addresses that this host can reach.");
}

bool
client_trouble(Client *client, char **message, char **hint)
{
	char trouble[CLIENT_MESSAGE_SIZE];

	if (client->login && login_trouble(client->login, message, hint))
		return true;

	pthread_mutex_lock(&client->mutex);
	strlcpy(trouble, client->trouble, sizeof(trouble));
	pthread_mutex_unlock(&client->mutex);

	*message = client_scrub(client, trouble);
	*hint = hint_for(client, trouble);
	return trouble[0] != '\0';
}

bool
client_lacks_token(const Client *client)
{
	return client->login && login_has_failed(client->login);
}

void
client_forget_trouble(Client *client)
{
	pthread_mutex_lock(&client->mutex);
	client->trouble[0] = '\0';
	pthread_mutex_unlock(&client->mutex);
}
