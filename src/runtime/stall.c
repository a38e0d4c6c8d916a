/*
 * stall.c
 *		How a publisher, a member or a restorer says what it is waiting for.
 *
 * These processes retry for as long as Kafka is unreachable, which from outside looks like a hang.
 * So they put each error in their task's status, where the views show it.  Only the first error of
 * a stall goes to the server log, so that a long outage does not fill it.
 */
#include "postgres.h"

#include "runtime/background.h"
#include "runtime/stall.h"

/*
 * A process cannot report while it waits for a lock.  So it times out, and exits with that error.
 */
#define LOCK_TIMEOUT "30s"

static Task *watched;
static char watched_name[NAMEDATALEN * 4];
static bool is_logged;

/* An error context callback that adds a hint to the error from lock_timeout. */
static void
explain_lock_timeout(void *unused)
{
	if (geterrcode() == ERRCODE_LOCK_NOT_AVAILABLE)
		errhint("Another session holds a lock on one of the extension's tables, or on a state "
				"table. Find it with pg_blocking_pids() of the kafkastream process that waits in "
				"pg_stat_activity, and end its transaction.");
}

void
stall_watch(Task *task)
{
	static ErrorContextCallback context = {.callback = explain_lock_timeout};

	watched = task;
	context.previous = error_context_stack;
	error_context_stack = &context;
	background_set("lock_timeout", LOCK_TIMEOUT);
}

void
stall_set_name(const char *name)
{
	strlcpy(watched_name, name, sizeof(watched_name));
}

void
stall_report(const Failure *failure)
{
	task_report(watched, TASK_RETRYING, failure);
	if (is_logged)
		return;
	is_logged = true;
	if (watched->key.kind != TASK_PUBLISHER)
		failure_log(failure, watched_name, "is held up");
	else
		ereport(LOG, errcode(failure->sqlstate),
				errmsg("kafkastream publisher for server \"%s\" is held up: %s", watched_name,
					   failure->message));
}

void
stall_end(void)
{
	is_logged = false;
	task_report(watched, TASK_RUNNING, NULL);
}
