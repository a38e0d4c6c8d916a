/*
 * deadline.h
 *		How long we wait for Kafka before we say so, and before we start again with a new client.
 *
 * A broker that freezes keeps its connections open, so librdkafka waits on each of them in turn,
 * and some of its calls ignore their timeouts altogether.  A new client knows only the brokers that
 * are alive.  So our answer to any silence is the same: drop the client and open another.
 */
#ifndef KAFKASTREAM_DEADLINE_H
#define KAFKASTREAM_DEADLINE_H

#include "nodes/pg_list.h"

#include "common/failure.h"
#include "kafka/client.h"

/* Called every second while a wait is taking long, with what it is for. */
typedef void (*WaitReporter)(const Failure *failure);

typedef struct Deadline
{
	int milliseconds; /* that Kafka may stay silent */
	int64 heard_at;
	int64 report_at;
} Deadline;

/* For a client with these options, which can ask for another length. */
extern int deadline_length(List *options);

/* Any thread may call these two. */
extern Deadline deadline_start(int milliseconds);
extern bool deadline_has_passed(const Deadline *deadline);

/* True after a few seconds, and then once a second. */
extern bool deadline_should_report(Deadline *deadline);

/*
 * Says that we wait for Kafka "to `what`".  The client's last trouble, if it has any, is given as
 * the likely cause; `hint` is for when it has none.  `client` may be NULL.
 */
extern void deadline_explain(Failure *failure, Client *client, const char *server, const char *what,
							 const char *hint);

#endif
