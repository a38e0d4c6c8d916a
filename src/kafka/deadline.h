/*
 * deadline.h
 *		How long we wait for Kafka before we report it, and before we open a new client.
 *
 * A broker that freezes keeps its connections open, so librdkafka waits on one connection after
 * another, and some of its calls ignore their timeouts altogether.  A new client knows only the
 * brokers that are alive.  So we answer every silence in the same way: drop the client and open
 * another.  By default a wait is reported after 3 s, and given up after 10 s.
 */
#ifndef KAFKASTREAM_DEADLINE_H
#define KAFKASTREAM_DEADLINE_H

#include "nodes/pg_list.h"

#include "common/failure.h"
#include "kafka/client.h"

/* Called every second during a long wait.  `failure` says what we are waiting for. */
typedef void (*WaitReporter)(const Failure *failure);

typedef struct Deadline
{
	int milliseconds; /* how long Kafka may stay silent */
	int64 heard_at;	  /* both in milliseconds of the monotonic clock */
	int64 report_at;
} Deadline;

/* The deadline in milliseconds.  The options socket.timeout.ms and request.timeout.ms change it. */
extern int deadline_length(List *options);

/* Any thread may call these two. */
extern Deadline deadline_start(int milliseconds);
extern bool deadline_has_passed(const Deadline *deadline);

/* True after a few seconds, and then once a second. */
extern bool deadline_should_report(Deadline *deadline);

/*
 * Sets `failure` to "still waiting for the Kafka brokers ... to `what`".  If the client has logged
 * an error, that error is given as the likely cause, with its own hint before `hint`.  We keep both
 * hints because the error may be beside the point.  For example, a dead broker refuses connections
 * while the live ones wait for replicas.  `client` may be NULL.
 */
extern void deadline_explain(Failure *failure, Client *client, const char *server, const char *what,
							 const char *hint);

#endif
