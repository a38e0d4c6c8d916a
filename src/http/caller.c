/*
 * caller.c
 *		A thread that makes HTTP calls on libcurl's multi interface.
 *
 * It takes calls from the queue's `waiting`, runs them with all their sockets in one epoll
 * descriptor, and puts them in `ended`.  Between caller_start() and caller_stop(), only the thread
 * touches libcurl's handles.  It uses no palloc and no ereport.
 *
 * For each call, libcurl searches all of its connections for a free one.  With thousands open, that
 * would cost more than the call.  So we keep several multi handles, the lanes.
 *
 * A thousand handles and sockets do not fit in the CPU's cache.  So when a call ends, we start the
 * next at once, on the handle and the connection that are still there.  A handle keeps its options
 * from call to call, and is replaced when the service's options change.  curl_easy_reset() will not
 * do: it forgets the size of a read buffer that the handle may still have.
 */
#include "postgres.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/clock.h"
#include "http/caller.h"
#include "schedule/memory.h"

#define EVENTS_AT_ONCE 64

/* Waking the main thread is costly, so a busy caller hands calls back no more often than this. */
#define PUBLISH_INTERVAL MILLISECONDS(4)

/* A handle keeps its last response's headers, so we keep no handle that has had more than this. */
#define MAX_KEPT_HEADER_BYTES 8192

/* An epoll event carries a lane's number and a socket, or this. */
#define WAKEUP_EVENT PG_UINT64_MAX

typedef struct Transfer
{
	struct Lane *lane;
	CURL *handle;
	uint64 version;		/* of the template that the handle is a copy of, or 0 */
	Exchange *exchange; /* NULL while it is spare */
	struct Transfer *next_spare;
} Transfer;

typedef struct Lane
{
	Caller *caller;
	CURLM *multi; /* NULL until the lane is used */
	Instant due_at;
	Transfer *spare;
	Transfer transfers[CALLER_MAX_LANE_CALLS];
} Lane;

struct Caller
{
	CallQueue *queue;
	pthread_t thread;
	int wakeup; /* an eventfd */
	pg_atomic_flag must_stop;

	int epoll;
	CURLSH *share; /* the lanes share what they know of names and TLS sessions */
	dlist_head ended;
	const Transfer *resolving; /* it has started to look the service's name up */

	/* libcurl has finished with this socket, but epoll still watches it for reading; or -1. */
	curl_socket_t finished_socket;

	int lane_calls;
	int lane_count;
	Lane lanes[FLEXIBLE_ARRAY_MEMBER];
};

void
caller_move_calls(dlist_head *to, dlist_head *from)
{
	if (dlist_is_empty(from))
		return;
	from->head.next->prev = to->head.prev;
	from->head.prev->next = &to->head;
	to->head.prev->next = from->head.next;
	to->head.prev = from->head.prev;
	dlist_init(from);
}

static void
unwatch_finished_socket(Caller *caller)
{
	if (caller->finished_socket >= 0)
		(void) epoll_ctl(caller->epoll, EPOLL_CTL_DEL, caller->finished_socket, NULL);
	caller->finished_socket = -1;
}

/*
 * libcurl says what to wait for on a socket.  The next call mostly reads from the socket that the
 * last has finished with, so we put off removing that one, which saves two system calls.  We must
 * remove it before we wait, and before libcurl opens a socket that could get the same number.
 */
static int
watch_socket(CURL *handle, curl_socket_t socket, int what, void *argument, void *reader)
{
	Lane *lane = argument;
	Caller *caller = lane->caller;
	struct epoll_event event = {.data.u64 =
									(uint64) (lane - caller->lanes) << 32 | (uint32) socket};

	if (what == CURL_POLL_REMOVE)
	{
		unwatch_finished_socket(caller);
		caller->finished_socket = socket;
		if (!reader || caller->resolving)
			unwatch_finished_socket(caller);
		return 0;
	}

	/* If this fails, the call meets its timeout. */
	event.events = (what & CURL_POLL_IN ? EPOLLIN : 0) | (what & CURL_POLL_OUT ? EPOLLOUT : 0);
	if ((socket != caller->finished_socket || what != CURL_POLL_IN) &&
		epoll_ctl(caller->epoll, EPOLL_CTL_ADD, socket, &event) != 0)
		(void) epoll_ctl(caller->epoll, EPOLL_CTL_MOD, socket, &event);
	if (socket == caller->finished_socket)
		caller->finished_socket = -1;
	curl_multi_assign(lane->multi, socket, what == CURL_POLL_IN ? lane : NULL);
	return 0;
}

static int
set_timer(CURLM *multi, long milliseconds, void *lane)
{
	((Lane *) lane)->due_at = milliseconds < 0 ? NEVER : clock_now() + MILLISECONDS(milliseconds);
	return 0;
}

static int
before_resolving(void *state, void *reserved, void *argument)
{
	const Transfer *transfer = argument;

	unwatch_finished_socket(transfer->lane->caller);
	transfer->lane->caller->resolving = transfer;
	return 0;
}

static int
before_connecting(void *argument, curl_socket_t socket, curlsocktype purpose)
{
	Caller *caller = argument;

	unwatch_finished_socket(caller);
	caller->resolving = NULL;
	return CURL_SOCKOPT_OK;
}

/* Until the name is known, each new call would start a thread of its own to look it up. */
static Exchange *
take_waiting(Caller *caller)
{
	CallQueue *queue = caller->queue;
	dlist_node *link = NULL;

	pthread_mutex_lock(&queue->lock);
	if (!caller->resolving && !dlist_is_empty(&queue->waiting))
		link = dlist_pop_head_node(&queue->waiting);
	pthread_mutex_unlock(&queue->lock);
	return link ? dlist_container(Exchange, link, link) : NULL;
}

/*
 * The call that was looking the name up has ended.  If the name is to blame, the calls that have
 * waited for it must not each try again.  They share no other failure, which could cost an attempt.
 */
static void
end_resolving(Caller *caller, const Outcome *outcome)
{
	Exchange *exchange;

	caller->resolving = NULL;
	if (outcome->code != CURLE_COULDNT_RESOLVE_HOST &&
		(outcome->code != CURLE_OPERATION_TIMEDOUT || outcome->was_sent))
		return;
	while ((exchange = take_waiting(caller)))
	{
		exchange->outcome = *outcome;
		dlist_push_tail(&caller->ended, &exchange->link);
	}
}

static void
end_call(Transfer *transfer)
{
	Lane *lane = transfer->lane;

	if (transfer->handle)
	{
		curl_multi_remove_handle(lane->multi, transfer->handle);
		exchange_detach(transfer->handle);
	}
	if (transfer->exchange->outcome.header_bytes > MAX_KEPT_HEADER_BYTES)
	{
		curl_easy_cleanup(transfer->handle);
		transfer->handle = NULL;
		transfer->version = 0;
	}
	dlist_push_tail(&lane->caller->ended, &transfer->exchange->link);
	transfer->exchange = NULL;
	transfer->next_spare = lane->spare;
	lane->spare = transfer;
}

static bool
open_lane(Lane *lane)
{
	long connections = lane->caller->lane_calls;

	/* From libcurl 8.20, a multi handle has a descriptor of its own for us to watch. */
	unwatch_finished_socket(lane->caller);
	if (!(lane->multi = transfer_create_multi()))
		return false;
	curl_multi_setopt(lane->multi, CURLMOPT_SOCKETFUNCTION, watch_socket);
	curl_multi_setopt(lane->multi, CURLMOPT_SOCKETDATA, lane);
	curl_multi_setopt(lane->multi, CURLMOPT_TIMERFUNCTION, set_timer);
	curl_multi_setopt(lane->multi, CURLMOPT_TIMERDATA, lane);
	curl_multi_setopt(lane->multi, CURLMOPT_MAXCONNECTS, connections);
	curl_multi_setopt(lane->multi, CURLMOPT_MAX_TOTAL_CONNECTIONS, connections);
	return true;
}

static bool
copy_template(Transfer *transfer, const ExchangeTemplate *template)
{
	Caller *caller = transfer->lane->caller;
	CURL *handle;
	int failed = 0;

	/* Only one thread at a time may use a handle, even to copy it. */
	pthread_mutex_lock(&caller->queue->lock);
	handle = template->handle ? curl_easy_duphandle(template->handle) : NULL;
	pthread_mutex_unlock(&caller->queue->lock);
	if (!handle)
		return false;

	curl_easy_cleanup(transfer->handle);
	transfer->handle = handle;
	failed |= curl_easy_setopt(handle, CURLOPT_PRIVATE, transfer);
	failed |= curl_easy_setopt(handle, CURLOPT_SHARE, caller->share);
	failed |= curl_easy_setopt(handle, CURLOPT_RESOLVER_START_FUNCTION, before_resolving);
	failed |= curl_easy_setopt(handle, CURLOPT_RESOLVER_START_DATA, transfer);
	failed |= curl_easy_setopt(handle, CURLOPT_SOCKOPTFUNCTION, before_connecting);
	failed |= curl_easy_setopt(handle, CURLOPT_SOCKOPTDATA, caller);
	transfer->version = failed ? 0 : template->version;
	return !failed;
}

/* Gives the lane, which has room, the next call that waits.  Returns false if there is none. */
static bool
add_call(Lane *lane)
{
	Exchange *exchange = take_waiting(lane->caller);
	Transfer *transfer = lane->spare;
	bool has_handle;

	if (!exchange)
		return false;
	lane->spare = transfer->next_spare;
	transfer->exchange = exchange;
	has_handle = (lane->multi || open_lane(lane)) &&
				 ((transfer->version != 0 && transfer->version == exchange->template->version) ||
				  copy_template(transfer, exchange->template));

	if (has_handle && !exchange_attach(exchange, transfer->handle))
		exchange->outcome.code = CURLE_URL_MALFORMAT;
	else if (!has_handle || curl_multi_add_handle(lane->multi, transfer->handle) != CURLM_OK)
		exchange->outcome.code = CURLE_FAILED_INIT;
	if (exchange->outcome.code != CURLE_OK)
		end_call(transfer);
	return true;
}

/* Lets libcurl act on a socket, or on its timers.  Returns whether any call has ended. */
static bool
act(Lane *lane, curl_socket_t socket, int events)
{
	const CURLMsg *message;
	bool has_ended = false;
	int count;

	if (!lane->multi)
		return false;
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

	while ((message = curl_multi_info_read(lane->multi, &count)))
	{
		char *private;
		Transfer *transfer;

		curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &private);
		transfer = (Transfer *) private;
		exchange_finish(transfer->exchange, transfer->handle, message->data.result);
		if (lane->caller->resolving == transfer)
			end_resolving(lane->caller, &transfer->exchange->outcome);
		end_call(transfer);
		has_ended = true;
	}
	return has_ended;
}

static bool
start_call(Lane *lane)
{
	if (!add_call(lane))
		return false;
	(void) act(lane, CURL_SOCKET_TIMEOUT, 0);
	return true;
}

/* Fills the first lanes that have room, to use few connections.  True if it stops at `most`. */
static bool
start_calls(Caller *caller, int most)
{
	for (Lane *lane = caller->lanes; lane < caller->lanes + caller->lane_count; lane++)
	{
		while (lane->spare)
		{
			if (!start_call(lane))
				return false;
			if (--most == 0)
				return true;
		}
	}
	return false;
}

static void
take_event(Caller *caller, const struct epoll_event *event)
{
	eventfd_t wakeups;
	Lane *lane;

	if (event->data.u64 == WAKEUP_EVENT)
	{
		(void) eventfd_read(caller->wakeup, &wakeups);
		return;
	}
	lane = &caller->lanes[event->data.u64 >> 32];
	if (act(lane, (curl_socket_t) (uint32) event->data.u64,
			(event->events & EPOLLIN ? CURL_CSELECT_IN : 0) |
				(event->events & EPOLLOUT ? CURL_CSELECT_OUT : 0) |
				(event->events & (EPOLLERR | EPOLLHUP) ? CURL_CSELECT_ERR : 0)))
		(void) start_call(lane);
	unwatch_finished_socket(caller);
}

static void
publish_ended(Caller *caller)
{
	CallQueue *queue = caller->queue;
	bool is_first;

	if (dlist_is_empty(&caller->ended))
		return;
	pthread_mutex_lock(&queue->lock);
	is_first = dlist_is_empty(&queue->ended);
	caller_move_calls(&queue->ended, &caller->ended);
	pthread_mutex_unlock(&queue->lock);
	if (is_first)
		(void) eventfd_write(queue->ended_event, 1);
}

/* Returns when libcurl's next timer is due. */
static Instant
run_timers(Caller *caller)
{
	Instant now = clock_now();
	Instant soonest = NEVER;

	for (Lane *lane = caller->lanes; lane < caller->lanes + caller->lane_count; lane++)
	{
		if (lane->due_at <= now)
		{
			(void) act(lane, CURL_SOCKET_TIMEOUT, 0);

			/* It may have made room for calls that wait. */
			soonest = now;
		}
		soonest = Min(soonest, lane->due_at);
	}
	return soonest;
}

static void *
caller_main(void *argument)
{
	Caller *caller = argument;
	Instant due_at = 0;
	Instant publish_at = 0;

	while (pg_atomic_unlocked_test_flag(&caller->must_stop))
	{
		struct epoll_event events[EVENTS_AT_ONCE];
		int count = epoll_wait(caller->epoll, events, lengthof(events),
							   (int) clock_timeout(due_at, clock_now()));
		bool may_have_more;

		/* Responses that have come go first, so that a busy thread does not make them time out. */
		for (int i = 0; i < count; i++)
			take_event(caller, &events[i]);
		may_have_more = start_calls(caller, count == EVENTS_AT_ONCE ? 1 : EVENTS_AT_ONCE / 2);
		due_at = run_timers(caller);
		unwatch_finished_socket(caller);
		if (count <= 0 || clock_now() >= publish_at)
		{
			publish_ended(caller);
			publish_at = clock_now() + PUBLISH_INTERVAL;
		}
		if (may_have_more || !dlist_is_empty(&caller->ended))
			due_at = 0;
	}
	return NULL;
}

static void
free_caller(Caller *caller)
{
	for (Lane *lane = caller->lanes; lane < caller->lanes + caller->lane_count; lane++)
	{
		for (Transfer *each = lane->transfers; each < lane->transfers + caller->lane_calls; each++)
		{
			if (each->exchange)
				end_call(each);
			curl_easy_cleanup(each->handle);
		}
		if (lane->multi)
			curl_multi_cleanup(lane->multi);
	}
	publish_ended(caller);
	curl_share_cleanup(caller->share);
	if (caller->epoll >= 0)
		close(caller->epoll);
	if (caller->wakeup >= 0)
		close(caller->wakeup);
	free(caller);
}

Caller *
caller_start(CallQueue *queue, int lanes, int lane_calls)
{
	size_t size = offsetof(Caller, lanes) + lanes * sizeof(Lane);
	Caller *caller = memset(memory_resize(NULL, size), 0, size);
	struct epoll_event event = {EPOLLIN, {.u64 = WAKEUP_EVENT}};
	int error;

	caller->queue = queue;
	caller->finished_socket = -1;
	caller->lane_calls = lane_calls;
	caller->lane_count = lanes;
	pg_atomic_init_flag(&caller->must_stop);
	dlist_init(&caller->ended);
	for (Lane *lane = caller->lanes; lane < caller->lanes + lanes; lane++)
	{
		lane->caller = caller;
		lane->due_at = NEVER;
		for (Transfer *each = lane->transfers; each < lane->transfers + caller->lane_calls; each++)
		{
			*each = (Transfer){lane, .next_spare = lane->spare};
			lane->spare = each;
		}
	}

	caller->share = curl_share_init();
	curl_share_setopt(caller->share, CURLSHOPT_SHARE, CURL_LOCK_DATA_DNS);
	curl_share_setopt(caller->share, CURLSHOPT_SHARE, CURL_LOCK_DATA_SSL_SESSION);
	caller->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	caller->epoll = epoll_create1(EPOLL_CLOEXEC);
	if (caller->wakeup < 0 || caller->epoll < 0 ||
		epoll_ctl(caller->epoll, EPOLL_CTL_ADD, caller->wakeup, &event) != 0)
		error = errno;
	else if ((error = thread_start(&caller->thread, caller_main, caller)) == 0)
		return caller;

	free_caller(caller);
	errno = error;
	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_RESOURCES),
			errmsg("could not start a thread for HTTP calls: %m"));
}

void
caller_wake(Caller *caller)
{
	(void) eventfd_write(caller->wakeup, 1);
}

/*
 * The thread ends within one round of its loop.  Only libcurl before 7.87 can block it, until a
 * name server answers or times out.
 */
void
caller_stop(Caller *caller)
{
	(void) pg_atomic_test_set_flag(&caller->must_stop);
	caller_wake(caller);
	pthread_join(caller->thread, NULL);
	free_caller(caller);
}
