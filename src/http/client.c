/*
 * client.c
 *		Many HTTP calls at once, in one process that never waits for any of them.
 *
 * The calls run on libcurl's multi interface.  A WaitEventSet cannot remove a socket, so all
 * sockets are in one epoll descriptor of ours, and the caller waits for that.
 *
 * For each call, libcurl searches all of its connections for a free one.  With thousands open, that
 * would cost more than the call.  So we keep several multi handles, the lanes, with LANE_CALLS
 * each. That is also about as many calls as a server allows on one HTTP/2 connection.
 *
 * A handle keeps its options from call to call, and is replaced when the service's options change.
 * curl_easy_reset() will not do: it forgets the size of a read buffer that the handle may still
 * have.
 *
 * libcurl's callbacks must not raise errors, so all memory here is from malloc().
 */
#include "postgres.h"

#include <signal.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "utils/wait_event.h"

#include "http/client.h"
#include "http/outcome.h"
#include "schedule/memory.h"

#define LANE_CALLS 100
#define EVENTS_AT_ONCE 256
#define MAX_HEADER_BYTES ((size_t) 256 * 1024)

/* Each open call has a buffer of this size. */
#define READ_BUFFER_BYTES 4096L

/* Descriptors that are left for librdkafka and the name resolver, beside PostgreSQL's own. */
#define SPARE_DESCRIPTORS 256

typedef struct Transfer
{
	struct Lane *lane;
	CURL *handle;
	uint64 service_version; /* that the handle is configured for, or 0 */
	struct Transfer *next;	/* among the lane's spare transfers, or the client's ended ones */

	/* For one call. */
	void *owner;
	struct curl_slist *headers;
	size_t request_bytes;
	Answer *answer;
	size_t capacity; /* of `answer` */
	Outcome outcome;
} Transfer;

typedef struct Lane
{
	HttpClient *client;
	int number;
	CURLM *multi;
	Instant due_at;
	int open;
	int used; /* of `transfers` */
	Transfer *spare;
	Transfer transfers[LANE_CALLS];
} Lane;

struct HttpClient
{
	int epoll;
	CURLSH *share; /* the lanes share what they know of names and TLS sessions */
	int64 timeout;
	long lane_connections;
	size_t budget;
	size_t bytes; /* of open calls, and of the answers that the caller has */
	Transfer *ended;

	const Transfer *resolving; /* it has started to look the service's name up */
	bool blocks_signals;
	sigset_t usual_signals;

	int lane_count;
	Lane *lanes[FLEXIBLE_ARRAY_MEMBER]; /* NULL until they are used */
};

static _Noreturn void
refuse_setup(const char *what)
{
	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES), errmsg("could not set up %s", what));
}

/* Over HTTP/1.1 each open call has a connection.  Returns how many there can be, up to `wanted`. */
static long
raise_descriptor_limit(long wanted)
{
	long others = max_safe_fds + SPARE_DESCRIPTORS;
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) != 0)
		refuse_setup("the limit on open files");
	if (limit.rlim_cur < (rlim_t) (others + wanted))
	{
		limit.rlim_cur = Min(limit.rlim_max, (rlim_t) (others + wanted));
		if (setrlimit(RLIMIT_NOFILE, &limit) != 0)
			refuse_setup("the limit on open files");
	}
	return Max((long) Min(limit.rlim_cur, (rlim_t) (others + wanted)) - others,
			   Min(wanted, LANE_CALLS));
}

HttpClient *
http_client_create(int in_flight, int64 timeout, size_t budget)
{
	int lanes = (in_flight + LANE_CALLS - 1) / LANE_CALLS;
	size_t size = offsetof(HttpClient, lanes) + lanes * sizeof(Lane *);
	long connections = raise_descriptor_limit((long) lanes * LANE_CALLS);
	int epoll = transfer_init() ? epoll_create1(EPOLL_CLOEXEC) : -1;
	HttpClient *client;

	if (epoll < 0)
		refuse_setup("libcurl");
	client = memset(memory_resize(NULL, size), 0, size);
	client->epoll = epoll;
	client->timeout = timeout;
	client->lane_count = lanes;
	client->lane_connections = Max(connections / lanes, 1);

	/* With half of it free, a call that is alone always has room. */
	client->budget = Max(budget, 3 * CLIENT_MAX_RESPONSE_BYTES);

	client->share = curl_share_init();
	curl_share_setopt(client->share, CURLSHOPT_SHARE, CURL_LOCK_DATA_DNS);
	curl_share_setopt(client->share, CURLSHOPT_SHARE, CURL_LOCK_DATA_SSL_SESSION);
	return client;
}

/* Frees what one call has used. */
static void
clear_transfer(Transfer *transfer)
{
	transfer->lane->client->bytes -= transfer->request_bytes + transfer->capacity;
	curl_slist_free_all(transfer->headers);
	free(transfer->answer);
	*transfer = (Transfer){transfer->lane, transfer->handle, transfer->service_version};
}

void
http_client_close(HttpClient *client)
{
	for (int i = 0; i < client->lane_count && client->lanes[i]; i++)
	{
		Lane *lane = client->lanes[i];

		for (Transfer *each = lane->transfers; each < lane->transfers + lane->used; each++)
		{
			curl_multi_remove_handle(lane->multi, each->handle);
			curl_easy_cleanup(each->handle);
			clear_transfer(each);
		}
		curl_multi_cleanup(lane->multi);
		free(lane);
		client->lanes[i] = NULL;
	}
	client->ended = NULL;
	client->resolving = NULL;
}

void
http_client_destroy(HttpClient *client)
{
	http_client_close(client);
	curl_share_cleanup(client->share);
	close(client->epoll);
	free(client);
}

int
http_client_socket(const HttpClient *client)
{
	return client->epoll;
}

Instant
http_client_due_at(const HttpClient *client)
{
	Instant soonest = client->ended ? 0 : NEVER;

	for (int i = 0; i < client->lane_count && client->lanes[i]; i++)
		soonest = Min(soonest, client->lanes[i]->due_at);
	return soonest;
}

/* Until the name is known, each new call would start a thread of its own to look it up. */
bool
http_client_has_room(const HttpClient *client)
{
	return !client->resolving && client->bytes < client->budget / 2;
}

/* libcurl says what to wait for on a socket.  An event carries the socket and the lane's number. */
static int
watch_socket(CURL *handle, curl_socket_t socket, int what, void *argument, void *is_watched)
{
	Lane *lane = argument;
	struct epoll_event event = {.data.u64 = (uint64) lane->number << 32 | (uint32) socket};

	if (what == CURL_POLL_REMOVE)
	{
		(void) epoll_ctl(lane->client->epoll, EPOLL_CTL_DEL, socket, NULL);
		return 0;
	}

	/* If this fails, the call meets its timeout. */
	event.events = (what & CURL_POLL_IN ? EPOLLIN : 0) | (what & CURL_POLL_OUT ? EPOLLOUT : 0);
	if (epoll_ctl(lane->client->epoll, is_watched ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, socket,
				  &event) != 0)
		(void) epoll_ctl(lane->client->epoll, is_watched ? EPOLL_CTL_ADD : EPOLL_CTL_MOD, socket,
						 &event);
	curl_multi_assign(lane->multi, socket, lane);
	return 0;
}

static int
set_timer(CURLM *multi, long milliseconds, void *lane)
{
	((Lane *) lane)->due_at = milliseconds < 0 ? NEVER : clock_now() + MILLISECONDS(milliseconds);
	return 0;
}

/* The resolver's thread inherits this mask, and so never runs PostgreSQL's handlers. */
static int
before_resolving(void *state, void *reserved, void *argument)
{
	const Transfer *transfer = argument;
	HttpClient *client = transfer->lane->client;
	sigset_t all;

	client->resolving = transfer;
	sigfillset(&all);
	if (!client->blocks_signals)
		pthread_sigmask(SIG_BLOCK, &all, &client->usual_signals);
	client->blocks_signals = true;
	return 0;
}

static int
before_connecting(void *argument, curl_socket_t socket, curlsocktype purpose)
{
	((const Transfer *) argument)->lane->client->resolving = NULL;
	return CURL_SOCKOPT_OK;
}

/* Appends to the answer.  Returns false, with the reason in the outcome, if there is no room. */
static bool
append(Transfer *transfer, const char *bytes, size_t size)
{
	HttpClient *client = transfer->lane->client;
	size_t used = answer_size(transfer->answer);

	if (used + size > transfer->capacity)
	{
		size_t capacity = Min(Max(2 * transfer->capacity, used + size),
							  CLIENT_MAX_RESPONSE_BYTES + MAX_HEADER_BYTES + sizeof(Answer));

		/* A call's own request does not count, or a huge one could never get its response. */
		size_t others = client->bytes - transfer->request_bytes - transfer->capacity;
		Answer *larger =
			others + capacity <= client->budget ? realloc(transfer->answer, capacity) : NULL;

		transfer->outcome.is_crowded = !larger;
		if (!larger)
			return false;
		client->bytes += capacity - transfer->capacity;
		transfer->answer = larger;
		transfer->capacity = capacity;
	}
	memcpy((char *) transfer->answer + used, bytes, size);
	return true;
}

static size_t
receive_header(char *line, size_t one, size_t size, void *argument)
{
	Transfer *transfer = argument;

	/* Trailers, which follow the body, are dropped.  So are the headers of a 100 Continue. */
	transfer->outcome.header_bytes += size;
	if (transfer->answer->body_size == 0 && size > 5 && memcmp(line, "HTTP/", 5) == 0)
		transfer->answer->headers_size = 0;
	transfer->outcome.is_too_large = transfer->outcome.header_bytes > MAX_HEADER_BYTES;
	if (transfer->outcome.is_too_large)
		return 0;
	if (transfer->answer->body_size > 0)
		return size;
	if (!append(transfer, line, size))
		return 0;
	transfer->answer->headers_size += size;
	return size;
}

static size_t
receive_body(char *bytes, size_t one, size_t size, void *argument)
{
	Transfer *transfer = argument;

	transfer->outcome.is_too_large = size > CLIENT_MAX_RESPONSE_BYTES - transfer->answer->body_size;
	if (transfer->outcome.is_too_large || !append(transfer, bytes, size))
		return 0;
	transfer->answer->body_size += size;
	return size;
}

static void
end_transfer(Transfer *transfer, CURLcode code)
{
	Lane *lane = transfer->lane;
	HttpClient *client = lane->client;

	outcome_read(&transfer->outcome, transfer->handle, code);
	curl_multi_remove_handle(lane->multi, transfer->handle);
	if (client->resolving == transfer)
		client->resolving = NULL;

	/* The memory is free for the other calls at once, or they would all be crowded out too. */
	if (code != CURLE_OK)
	{
		client->bytes -= transfer->capacity;
		free(transfer->answer);
		transfer->answer = NULL;
		transfer->capacity = 0;
	}
	transfer->next = client->ended;
	client->ended = transfer;
}

/* Lets libcurl act on one socket, or on its timers for CURL_SOCKET_TIMEOUT. */
static void
act(Lane *lane, curl_socket_t socket, int events)
{
	HttpClient *client = lane->client;
	const CURLMsg *message;
	int count;

	if (socket == CURL_SOCKET_TIMEOUT)
		lane->due_at = NEVER;
	(void) curl_multi_socket_action(lane->multi, socket, events, &count);

	/* libcurl calls set_timer() only for a new deadline, and we may have come a little early. */
	if (lane->due_at == NEVER)
	{
		long milliseconds = -1;

		(void) curl_multi_timeout(lane->multi, &milliseconds);
		(void) set_timer(lane->multi, milliseconds, lane);
	}
	if (client->blocks_signals)
		pthread_sigmask(SIG_SETMASK, &client->usual_signals, NULL);
	client->blocks_signals = false;

	while ((message = curl_multi_info_read(lane->multi, &count)))
	{
		char *transfer;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
		end_transfer((Transfer *) transfer, message->data.result);
	}
}

static Lane *
create_lane(HttpClient *client, int number)
{
	CURLM *multi = curl_multi_init();
	Lane *lane;

	if (!multi)
		refuse_setup("libcurl");
	lane = memset(memory_resize(NULL, sizeof(Lane)), 0, sizeof(Lane));
	lane->client = client;
	lane->number = number;
	lane->multi = multi;
	lane->due_at = NEVER;
	curl_multi_setopt(multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
	curl_multi_setopt(multi, CURLMOPT_SOCKETDATA, lane);
	curl_multi_setopt(multi, CURLMOPT_TIMERFUNCTION, set_timer);
	curl_multi_setopt(multi, CURLMOPT_TIMERDATA, lane);
	curl_multi_setopt(multi, CURLMOPT_MAXCONNECTS, client->lane_connections);
	curl_multi_setopt(multi, CURLMOPT_MAX_TOTAL_CONNECTIONS, client->lane_connections);
	return lane;
}

/* Takes a transfer from the first lane that has room, so that few connections are kept busy. */
static Transfer *
take_transfer(HttpClient *client)
{
	int number = 0;
	Transfer *transfer;
	Lane *lane;

	while (client->lanes[number] && client->lanes[number]->open == LANE_CALLS)
		number++;
	Assert(number < client->lane_count);
	if (!client->lanes[number])
		client->lanes[number] = create_lane(client, number);
	lane = client->lanes[number];

	if ((transfer = lane->spare))
		lane->spare = transfer->next;
	else
	{
		transfer = &lane->transfers[lane->used++];
		*transfer = (Transfer){lane};
	}
	lane->open++;
	return transfer;
}

static bool
set_request(Transfer *transfer, const HttpRequest *request)
{
	CURL *handle = transfer->handle;
	bool is_head = strcmp(request->method, "HEAD") == 0;
	int failed = 0;
	ListCell *cell;

	foreach (cell, request->headers)
	{
		struct curl_slist *longer = curl_slist_append(transfer->headers, lfirst(cell));

		if (!longer)
			return false;
		transfer->headers = longer;
	}
	failed |= curl_easy_setopt(handle, CURLOPT_HTTPHEADER, transfer->headers);
	failed |= curl_easy_setopt(handle, CURLOPT_URL, request->url);
	failed |= curl_easy_setopt(handle, CURLOPT_HTTPGET, 1L);

	/* Servers want a Content-Length with POST, PUT and PATCH, even if there is no body. */
	if (!is_head && (request->body || request->method[0] == 'P'))
	{
		transfer->request_bytes = request->body ? VARSIZE_ANY_EXHDR(request->body) : 0;
		failed |= curl_easy_setopt(handle, CURLOPT_POSTFIELDSIZE_LARGE,
								   (curl_off_t) transfer->request_bytes);
		failed |= curl_easy_setopt(handle, CURLOPT_COPYPOSTFIELDS,
								   request->body ? VARDATA_ANY(request->body) : "");
	}
	failed |= curl_easy_setopt(handle, CURLOPT_NOBODY, (long) is_head);
	failed |= curl_easy_setopt(handle, CURLOPT_CUSTOMREQUEST, request->method);
	return !failed;
}

/* Gives the transfer a new handle, with the options that all calls to the service share. */
static bool
configure(Transfer *transfer, const HttpService *service)
{
	const HttpClient *client = transfer->lane->client;
	CURL *handle = curl_easy_init();
	int failed = 0;

	if (!handle)
		return false;
	curl_easy_cleanup(transfer->handle);
	transfer->handle = handle;
	failed |= curl_easy_setopt(handle, CURLOPT_PATH_AS_IS, 1L);
	failed |= curl_easy_setopt(handle, CURLOPT_PRIVATE, transfer);
	failed |= curl_easy_setopt(handle, CURLOPT_SHARE, client->share);
	failed |= curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, transfer->outcome.detail);
	failed |= curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, READ_BUFFER_BYTES);
	failed |= curl_easy_setopt(handle, CURLOPT_ACCEPT_ENCODING, "");
	failed |= curl_easy_setopt(handle, CURLOPT_TCP_KEEPALIVE, 1L);
	failed |= curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, receive_header);
	failed |= curl_easy_setopt(handle, CURLOPT_HEADERDATA, transfer);
	failed |= curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, receive_body);
	failed |= curl_easy_setopt(handle, CURLOPT_WRITEDATA, transfer);
	failed |= curl_easy_setopt(handle, CURLOPT_RESOLVER_START_FUNCTION, before_resolving);
	failed |= curl_easy_setopt(handle, CURLOPT_RESOLVER_START_DATA, transfer);
	failed |= curl_easy_setopt(handle, CURLOPT_SOCKOPTFUNCTION, before_connecting);
	failed |= curl_easy_setopt(handle, CURLOPT_SOCKOPTDATA, transfer);

	/* Wait to see whether the first connection speaks HTTP/2, before opening others. */
	if (pg_strncasecmp(service->url, "https:", 6) == 0)
		failed |= curl_easy_setopt(handle, CURLOPT_PIPEWAIT, 1L);

	/* With only a file of certificates, libcurl reads it once for a lane, not for each connection.
	 */
	if (curl_version_info(CURLVERSION_NOW)->cainfo)
		curl_easy_setopt(handle, CURLOPT_CAPATH, NULL);

	failed |= !transfer_configure(handle, service->url, &service->access,
								  (long) Min((client->timeout + 999) / 1000, PG_INT32_MAX));
	transfer->service_version = failed ? 0 : service->version;
	return !failed;
}

void
http_client_start(HttpClient *client, const HttpRequest *request, void *owner)
{
	Transfer *transfer = take_transfer(client);
	bool has_handle = transfer->service_version == request->service->version ||
					  configure(transfer, request->service);
	bool is_ready = has_handle && set_request(transfer, request);

	transfer->owner = owner;
	strlcpy(transfer->outcome.service, request->service->name, NAMEDATALEN);
	transfer->outcome.timeout = client->timeout;
	transfer->capacity = 512;
	transfer->answer = memset(memory_resize(NULL, transfer->capacity), 0, sizeof(Answer));
	client->bytes += transfer->request_bytes + transfer->capacity;

	if (is_ready && curl_multi_add_handle(transfer->lane->multi, transfer->handle) == CURLM_OK)
		act(transfer->lane, CURL_SOCKET_TIMEOUT, 0);
	else
	{
		/* The handle still has the status of its last call, which is not this one's. */
		transfer->outcome.code = has_handle && !is_ready ? CURLE_URL_MALFORMAT : CURLE_FAILED_INIT;
		transfer->next = client->ended;
		client->ended = transfer;
	}
}

void
http_client_work(HttpClient *client)
{
	struct epoll_event events[EVENTS_AT_ONCE];
	int count = epoll_wait(client->epoll, events, lengthof(events), 0);
	Instant now;

	for (const struct epoll_event *event = events; event < events + count; event++)
	{
		CHECK_FOR_INTERRUPTS();
		act(client->lanes[event->data.u64 >> 32], (curl_socket_t) (uint32) event->data.u64,
			(event->events & EPOLLIN ? CURL_CSELECT_IN : 0) |
				(event->events & EPOLLOUT ? CURL_CSELECT_OUT : 0) |
				(event->events & (EPOLLERR | EPOLLHUP) ? CURL_CSELECT_ERR : 0));
	}

	/* Responses that have come go first, so that a busy process does not make them time out. */
	now = clock_now();
	for (int i = 0; i < client->lane_count && client->lanes[i]; i++)
	{
		if (client->lanes[i]->due_at <= now)
			act(client->lanes[i], CURL_SOCKET_TIMEOUT, 0);
	}
}

bool
http_client_next(HttpClient *client, CallResult *result)
{
	Transfer *transfer = client->ended;
	Lane *lane;

	if (!transfer)
		return false;
	client->ended = transfer->next;
	result->owner = transfer->owner;
	result->answer = NULL;
	result->retry_after = transfer->outcome.retry_after;
	if (!outcome_failure(&transfer->outcome, &result->failure))
	{
		result->answer = memory_resize(transfer->answer, answer_size(transfer->answer));
		result->answer->status = (int) transfer->outcome.status;
		client->bytes += answer_size(result->answer);
		transfer->answer = NULL;
	}

	lane = transfer->lane;
	curl_easy_setopt(transfer->handle, CURLOPT_POSTFIELDS, NULL); /* frees the copy of the body */
	clear_transfer(transfer);
	transfer->next = lane->spare;
	lane->spare = transfer;
	lane->open--;
	return true;
}

void
http_client_free_answer(HttpClient *client, Answer *answer)
{
	client->bytes -= answer_size(answer);
	free(answer);
}

static void
wait_for_result(HttpClient *client, CallResult *result)
{
	while (!http_client_next(client, result))
	{
		(void) WaitLatchOrSocket(
			MyLatch, WL_LATCH_SET | WL_SOCKET_READABLE | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
			client->epoll, clock_timeout(http_client_due_at(client), clock_now()),
			PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		http_client_work(client);
	}
}

Answer *
http_client_call(const HttpRequest *request, int64 timeout)
{
	HttpClient *client = http_client_create(1, timeout, 0);
	CallResult *result = palloc0(sizeof(CallResult));
	Answer *volatile copy = NULL;

	PG_TRY();
	{
		http_client_start(client, request, NULL);
		wait_for_result(client, result);
		if (!result->answer)
			failure_raise(&result->failure, NULL);
		copy = memcpy(palloc(answer_size(result->answer)), result->answer,
					  answer_size(result->answer));
	}
	PG_FINALLY();
	{
		free(result->answer);
		http_client_destroy(client);
	}
	PG_END_TRY();
	return copy;
}
