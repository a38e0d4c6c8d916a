/*
 * deadline.c
 *		How long we wait for Kafka before we report it, and before we open a new client.
 */
#include "postgres.h"

#include "common/clock.h"
#include "common/option_list.h"
#include "kafka/deadline.h"

/* By default Kafka replaces a silent broker after 9 s, so a new client then finds its successor. */
#define USUAL_MS 10000

/* A healthy cluster takes up to 3 s to tell a producer that a topic is missing. */
#define SHORTEST_MS 5000

#define FIRST_REPORT_MS 3000
#define NEXT_REPORT_MS 1000

int
deadline_length(List *options)
{
	int request_ms = Max(USUAL_MS, option_list_int(options, "request.timeout.ms", 0));

	return Max(SHORTEST_MS, option_list_int(options, "socket.timeout.ms", request_ms));
}

Deadline
deadline_start(int milliseconds)
{
	int64 now = clock_now() / 1000;

	return (Deadline){milliseconds, now, now + FIRST_REPORT_MS};
}

bool
deadline_has_passed(const Deadline *deadline)
{
	return clock_now() / 1000 - deadline->heard_at >= deadline->milliseconds;
}

bool
deadline_should_report(Deadline *deadline)
{
	int64 now = clock_now() / 1000;

	if (now < deadline->report_at)
		return false;
	deadline->report_at = now + NEXT_REPORT_MS;
	return true;
}

void
deadline_explain(Failure *failure, Client *client, const char *server, const char *what,
				 const char *hint)
{
	char *cause = NULL;
	char *cause_hint = NULL;
	bool has_cause = client && client_trouble(client, &cause, &cause_hint);
	char hints[FAILURE_MESSAGE_SIZE / 2];

	if (has_cause)
		snprintf(hints, sizeof(hints), "%s The wait may also have another cause. %s", cause_hint,
				 hint);
	failure_set(failure, ERRCODE_CONNECTION_FAILURE, has_cause ? hints : hint,
				"still waiting for the Kafka brokers of server \"%s\" to %s%s%s", server, what,
				has_cause ? ": " : "", has_cause ? cause : "");
	if (cause)
	{
		pfree(cause);
		pfree(cause_hint);
	}
}
