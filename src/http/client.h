/*
 * client.h
 *		Many HTTP calls at once, in one process that never waits for any of them.
 */
#ifndef KAFKASTREAM_HTTP_CLIENT_H
#define KAFKASTREAM_HTTP_CLIENT_H

#include "common/clock.h"
#include "common/failure.h"
#include "http/answer.h"
#include "http/request.h"

/* Of one response, after it is unpacked. */
#define CLIENT_MAX_RESPONSE_BYTES ((size_t) 16 * 1024 * 1024)

typedef struct HttpClient HttpClient;

/* How a call ended. */
typedef struct CallResult
{
	void *owner;	/* as given to http_client_start() */
	Answer *answer; /* NULL if it failed; give it back with http_client_free_answer() */

	/* After a failure.  Its kind is FAILURE_ENVIRONMENT if any other call might fail too. */
	Failure failure;
	int64 retry_after; /* microseconds, as the service has asked; or 0 */
} CallResult;

/* `timeout` is for each call, in microseconds.  `budget` is for all requests and responses. */
extern HttpClient *http_client_create(int in_flight, int64 timeout, size_t budget);

/* Ends all calls, and closes the connections.  The client can be used again. */
extern void http_client_close(HttpClient *client);
extern void http_client_destroy(HttpClient *client);

/* A descriptor that is readable when http_client_work() has something to do. */
extern int http_client_socket(const HttpClient *client);

/* When to call http_client_work() even if it is not; or NEVER. */
extern Instant http_client_due_at(const HttpClient *client);

/* False while much memory is in use, or the service's name is being looked up. */
extern bool http_client_has_room(const HttpClient *client);

/* Copies the request. */
extern void http_client_start(HttpClient *client, const HttpRequest *request, void *owner);

/* Does a bounded amount of what can be done without waiting. */
extern void http_client_work(HttpClient *client);

/* Takes a call that has ended.  Returns false if there is none. */
extern bool http_client_next(HttpClient *client, CallResult *result);

extern void http_client_free_answer(HttpClient *client, Answer *answer);

/* Makes one call, and waits for it.  Raises its failure.  The answer is in the current context. */
extern Answer *http_client_call(const HttpRequest *request, int64 timeout);

#endif
