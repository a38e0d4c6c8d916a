/*
 * delay_service.c
 *		An HTTP/1.1 service that answers after a fixed delay, and takes little processor time.
 *
 * Usage: delay_service PORT MILLISECONDS.  It listens on loopback, and knows three requests:
 *
 *		GET /score?n=7				{"value": 15}, which is 2n + 1
 *		GET /claim?n=7&id=abc		{"value": 7}, or the n of the first claim of that id
 *		GET /counts					{"calls": 2, "most_open": 1}, since the last such request
 *
 * All calls wait equally long, so they fall due in the order in which they came.  While any waits,
 * we sleep between looks at the sockets.  Otherwise each request would wake us, at the client's
 * expense, which a service on another machine does not.  So an answer can be late, but never early.
 */
#define _GNU_SOURCE
#include <err.h>
#include <netinet/in.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define MAX_SOCKETS 65536
#define MAX_IDS (1 << 22)
#define MAX_EVENTS 1024
#define NAP_MICROSECONDS 500

typedef struct Connection
{
	unsigned generation; /* of the descriptor, so that no answer goes to its next connection */
	size_t length;
	char request[1024];
} Connection;

typedef struct Waiting
{
	int socket;
	unsigned generation;
	long value;
	double due;
} Waiting;

static Connection connections[MAX_SOCKETS];
static Waiting queue[MAX_SOCKETS];
static long received, answered, counted, most_open;
static double delay;

static double
now_in_milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double) now.tv_sec * 1e3 + (double) now.tv_nsec / 1e6;
}

static void
answer(int socket, const char *body)
{
	char text[256];
	int length = snprintf(text, sizeof(text),
						  "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n"
						  "Content-Length: %zu\r\n\r\n%s",
						  strlen(body), body);

	/* This fails only if the client has left, which the next read shows. */
	send(socket, text, length, MSG_NOSIGNAL);
}

/* The value of a query parameter, which a space or an ampersand ends. */
static const char *
parameter(const char *request, const char *name)
{
	const char *found = strstr(request, name);

	if (!found)
		errx(1, "no %s in %s", name, request);
	return found + strlen(name);
}

static long
claim(const char *id, long n)
{
	ENTRY wanted = {strndup(id, strcspn(id, " &")), malloc(sizeof(long))};
	const ENTRY *stored;

	*(long *) wanted.data = n;
	if (!(stored = hsearch(wanted, ENTER)))
		errx(1, "too many ids");
	if (stored->key != wanted.key)
	{
		free(wanted.key);
		free(wanted.data);
	}
	return *(long *) stored->data;
}

static void
take_request(int socket, const char *request)
{
	char body[64];
	long n;

	if (strncmp(request, "GET /counts ", 12) == 0)
	{
		snprintf(body, sizeof(body), "{\"calls\": %ld, \"most_open\": %ld}", received - counted,
				 most_open);
		answer(socket, body);
		counted = received;
		most_open = 0;
		return;
	}
	n = strtol(parameter(request, "n="), NULL, 10);
	queue[received++ % MAX_SOCKETS] = (Waiting){
		.socket = socket,
		.generation = connections[socket].generation,
		.value = request[5] == 'c' ? claim(parameter(request, "id="), n) : 2 * n + 1,
		.due = now_in_milliseconds() + delay,
	};
	if (received - answered > most_open)
		most_open = received - answered;
}

static void
read_from(int socket)
{
	Connection *connection = &connections[socket];
	size_t room = sizeof(connection->request) - 1 - connection->length;
	ssize_t length = recv(socket, connection->request + connection->length, room, 0);

	if (length <= 0)
	{
		connection->generation++;
		connection->length = 0;
		close(socket);
		return;
	}
	connection->length += length;
	connection->request[connection->length] = '\0';
	if (connection->length > 4 &&
		strcmp(connection->request + connection->length - 4, "\r\n\r\n") == 0)
	{
		connection->length = 0;
		take_request(socket, connection->request);
	}
}

static void
answer_those_due(void)
{
	for (; answered < received; answered++)
	{
		const Waiting *call = &queue[answered % MAX_SOCKETS];
		char body[64];

		if (call->due > now_in_milliseconds())
			return;
		snprintf(body, sizeof(body), "{\"value\": %ld}", call->value);
		if (connections[call->socket].generation == call->generation)
			answer(call->socket, body);
	}
}

static void
watch(int poller, int socket)
{
	struct epoll_event event = {.events = EPOLLIN, .data.fd = socket};

	if (socket >= MAX_SOCKETS || epoll_ctl(poller, EPOLL_CTL_ADD, socket, &event) != 0)
		err(1, "cannot watch socket %d", socket);
}

int
main(int argc, char **argv)
{
	struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
	struct rlimit files;
	int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);
	int poller = epoll_create1(0);

	if (argc != 3)
		errx(2, "usage: delay_service PORT MILLISECONDS");
	address.sin_port = htons(strtol(argv[1], NULL, 10));
	delay = strtod(argv[2], NULL);
	getrlimit(RLIMIT_NOFILE, &files);
	files.rlim_cur = files.rlim_max;
	if (setrlimit(RLIMIT_NOFILE, &files) != 0 || !hcreate(MAX_IDS) ||
		bind(listener, (struct sockaddr *) &address, sizeof(address)) != 0 ||
		listen(listener, MAX_SOCKETS) != 0)
		err(1, "cannot start");
	watch(poller, listener);
	puts("listening");
	fflush(stdout);

	for (;;)
	{
		struct epoll_event events[MAX_EVENTS];
		int count = epoll_wait(poller, events, MAX_EVENTS, answered < received ? 0 : -1);

		for (int i = 0; i < count; i++)
		{
			if (events[i].data.fd != listener)
				read_from(events[i].data.fd);
			else
			{
				for (int client; (client = accept(listener, NULL, NULL)) >= 0;)
					watch(poller, client);
			}
		}
		answer_those_due();
		usleep(NAP_MICROSECONDS);
	}
}
