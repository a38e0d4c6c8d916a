/*
 * launcher.c
 *		Starts all of our background processes except workers, which consumers start.
 *
 * The launcher connects to no database.  All that it knows is in the task registry, so a new
 * launcher carries on where a dead one stopped, and the other processes never notice.
 *
 * For each database that accepts connections it starts a discovery process, which registers the
 * database's tasks and exits.  After that, control calls register and recheck their streams
 * themselves.  The launcher never reads a stream's definition.  It starts the task's process, and
 * that process reads the database and sets the task's launch policy:
 *
 *		LAUNCH_NOW            Start a process, which finds out the real policy.  A new task begins
 *		                      here, and any control call on the task leads back here.
 *		LAUNCH_ALWAYS         The process stays.  If it ends, start another after a back-off.
 *		LAUNCH_WHEN_ADMITTED  Start a process when there are worker slots for the stream.
 *		LAUNCH_PERIODICALLY   Start a process now and then, to refresh a stopped stream's lag.
 *		LAUNCH_ON_DEMAND      Start no process until a commit leaves it work; see wakeup.c.
 *		LAUNCH_NEVER          Remove the task.
 *
 * For example, pausing a running stream evicts its consumer and sets LAUNCH_NOW.  The next consumer
 * reads that the stream is paused, sets LAUNCH_PERIODICALLY, measures the lag and exits.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/htup_details.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_database.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/ipc.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "common/compat.h"
#include "common/settings.h"
#include "runtime/background.h"
#include "runtime/capacity.h"
#include "runtime/fence.h"
#include "runtime/launcher.h"

/* How often we list the databases and count the free worker slots. */
#define REFRESH_INTERVAL SECONDS(1)

/* A process that has not claimed its task by then is taken to have failed to start. */
#define START_TIMEOUT SECONDS(5)

/*
 * With no free worker slot, we retry this often, and report a shortage after this long.  The delay
 * must be short, since streams that wait for their turn also try for each slot that comes free.
 */
#define SLOT_RETRY_DELAY MILLISECONDS(10)
#define SLOT_SHORTAGE_TIME SECONDS(1)

/*
 * A kind of process that does one thing and exits: discovery, or the consumer that checks a stopped
 * stream's lag.  We run one of each kind at a time, or a monitoring query could take every free
 * worker slot.  The task that has waited longest goes next.
 */
typedef struct ShortJob
{
	int64 timeout; /* after this, a process that is stuck no longer holds up the rest */
	TaskKey task;  /* the task that was started last */
	Instant started_at;
	Task *next; /* the longest-waiting task seen in this pass over the registry */
} ShortJob;

typedef struct Database
{
	Oid oid;
	bool open; /* it accepts connections and is not a template */
} Database;

static const char *const roles[] = {[TASK_DISCOVERY] = "discovery", [TASK_STREAM] = "consumer",
									[TASK_PUBLISHER] = "publisher", [TASK_PURGER] = "purger",
									[TASK_MEMBER] = "member",		[TASK_RESTORER] = "restorer"};

static HTAB *databases;
static Instant listed_at;
static ShortJob discovery = {.timeout = SECONDS(1)};
static ShortJob lag_check = {.timeout = SECONDS(15)};

extern KS_EXPORT void kafkastream_launcher_main(Datum unused);

void
launcher_register(void)
{
	BackgroundWorker worker = background_describe("launcher");

	worker.bgw_restart_time = 1;
	RegisterBackgroundWorker(&worker);
}

/* Rebuilds `databases` from pg_database, which is shared and so needs no connection. */
static void
list_databases(void)
{
	HASHCTL table = {.keysize = sizeof(Oid), .entrysize = sizeof(Database)};
	MemoryContext before = CurrentMemoryContext;
	Relation catalog;
	TableScanDesc scan;
	HeapTuple tuple;

	hash_destroy(databases);
	databases = hash_create("kafkastream databases", 16, &table, HASH_ELEM | HASH_BLOBS);
	listed_at = clock_now();

	StartTransactionCommand();
	catalog = table_open(DatabaseRelationId, AccessShareLock);
	scan = table_beginscan_catalog(catalog, 0, NULL);
	while ((tuple = heap_getnext(scan, ForwardScanDirection)))
	{
		Form_pg_database form = (Form_pg_database) GETSTRUCT(tuple);
		Database *database = hash_search(databases, &form->oid, HASH_ENTER, NULL);

		/* A limit below -1 marks a database whose DROP was interrupted. */
		database->open = form->datallowconn && !form->datistemplate && form->datconnlimit >= -1;
	}
	table_endscan(scan);
	table_close(catalog, AccessShareLock);
	CommitTransactionCommand();
	MemoryContextSwitchTo(before);
}

/* Gives each open database a discovery task, and stores how many worker slots we may use. */
static void
refresh_databases(void)
{
	int capacity = capacity_measure();
	HASH_SEQ_STATUS scan;
	Database *database;

	/* Clear the flag first, so that a change during the scan sets it again. */
	task_registry->databases_changed = false;
	pg_memory_barrier();
	list_databases();

	task_lock(LW_EXCLUSIVE);
	task_registry->capacity = capacity;
	hash_seq_init(&scan, databases);
	while ((database = hash_seq_search(&scan)))
	{
		if (database->open)
			(void) task_find_or_add((TaskKey){TASK_DISCOVERY, database->oid, 0}, InvalidOid);
	}
	task_unlock();
}

/* Whether the process that was started last has neither ended nor timed out. */
static bool
short_job_is_running(const ShortJob *job, Instant now)
{
	const Task *task = task_find(job->task);

	return task && task->ended_at < job->started_at && now - job->started_at < job->timeout;
}

/* Returns NULL if the task's process is not a short job. */
static ShortJob *
short_job_for(const Task *task)
{
	return task->key.kind == TASK_DISCOVERY		 ? &discovery
		   : task->policy == LAUNCH_PERIODICALLY ? &lag_check
												 : NULL;
}

static bool
wants_process(const Task *task)
{
	if (task->process || task->holds > 0 || task->policy == LAUNCH_ON_DEMAND ||
		task->policy == LAUNCH_NEVER)
		return false;
	return task->policy != LAUNCH_WHEN_ADMITTED || capacity_admits(task, task_registry->capacity);
}

/* Asks the postmaster for the task's process, and sets when to try again if none claims it. */
static void
start_process(Task *task, Instant now)
{
	ShortJob *job = short_job_for(task);

	if (background_start(roles[task->key.kind], &task->key, sizeof(TaskKey)))
	{
		task->start_at = now + START_TIMEOUT;
		task->refused_since = 0;
		if (job)
		{
			job->task = task->key;
			job->started_at = now;
		}
		return;
	}

	/* The slots of the previous process and its workers take a moment to come free. */
	task->start_at = now + SLOT_RETRY_DELAY;
	if (task->refused_since == 0)
		task->refused_since = now;
	if (now - task->refused_since > SLOT_SHORTAGE_TIME && task->policy != LAUNCH_PERIODICALLY)
		capacity_report_shortage(task);
}

/* Completes the sentence "the stream's consumer ..." from the consumer's wait event. */
static const char *
describe_wait(const PGPROC *consumer)
{
	uint32 event = *(volatile const uint32 *) &consumer->wait_event_info;

	if (event == 0)
		return "is busy, perhaps in \"order_by\"";

	/* A consumer's only long wait of this kind is for the fence. */
	if (event == PG_WAIT_EXTENSION)
		return "waits for an earlier worker to exit, or for a transaction that changed the stream "
			   "to end\nHINT: See pg_prepared_xacts and kafkastream.workers.";
	return psprintf("waits for %s:%s\nHINT: See pg_stat_activity and pg_blocking_pids().",
					pgstat_get_wait_event_type(event), pgstat_get_wait_event(event));
}

/*
 * Says in the stream's status what it waits for, once no consumer has reported for TASK_STALL_TIME.
 * A consumer that is blocked, or cannot start, has no way to say so itself.
 */
static void
report_silent_consumer(Task *task, bool may_run, Instant now)
{
	const char *stall = "the stream's consumer has not started";

	if (!may_run || task->policy == LAUNCH_PERIODICALLY || task->policy == LAUNCH_ON_DEMAND ||
		task->status.state == TASK_RETRYING)
	{
		task->heard_at = now;
		task_set_stall(task, "");
	}
	if (now - task->heard_at < TASK_STALL_TIME)
		return;

	if (task->holds > 0)
		stall = "the stream waits for the end of a transaction that changes it";
	else if (task->process)
		stall = psprintf("the stream's consumer, process %d, %s", task->process->pid,
						 describe_wait(task->process));
	else if (task->policy == LAUNCH_WHEN_ADMITTED || task->refused_since != 0)
		stall = "the stream waits for a background worker slot";
	task_set_stall(task, stall);
}

/*
 * Applies the task's launch policy, which can remove the task.  A short job is only nominated here,
 * and run_short_job() starts it.  Returns when the task must next be checked.
 */
static Instant
check_task(Task *task, Instant now)
{
	const Database *database = hash_search(databases, &task->key.database, HASH_FIND, NULL);
	ShortJob *job;

	Assert(LWLockHeldByMeInMode(task_registry->lock, LW_EXCLUSIVE));

	/* The list may be stale, or older than this task's database.  Have it read again first. */
	if (task_registry->databases_changed || (!database && task->created_at >= listed_at))
	{
		task_registry->databases_changed = true;
		return now;
	}
	if (!database || task->policy == LAUNCH_NEVER)
	{
		if (task->pins == 0)
			task_remove(task);
		return NEVER;
	}
	if (task->key.kind == TASK_STREAM)
		report_silent_consumer(task, database->open && settings_enabled, now);
	if (!database->open || !settings_enabled)
	{
		if (task->process)
			(void) fence_evict(task, false);
		task->admitted = false;
		task_set_state(task, TASK_STARTING);
		return NEVER;
	}

	if (task->policy == LAUNCH_ON_DEMAND && task->due_at != NEVER && !task->process)
	{
		if (task->due_at > now)
			return task->due_at;
		task_set_policy(task, LAUNCH_NOW);
	}
	if (!wants_process(task))
		return NEVER;
	if (task->start_at > now)
		return task->start_at;

	job = short_job_for(task);
	if (!job)
	{
		start_process(task, now);
		return task->start_at;
	}
	if (!job->next || task->start_at < job->next->start_at)
		job->next = task;
	return NEVER;
}

/* Starts the nominated task if no other is running.  Returns when to check again. */
static Instant
run_short_job(ShortJob *job, Instant now)
{
	Task *task = job->next;

	job->next = NULL;
	if (!task || short_job_is_running(job, now))
		return NEVER;
	start_process(task, now);
	return task->start_at;
}

/* Makes one pass over the registry, and returns when the next is due. */
static Instant
check_all_tasks(Instant now)
{
	Instant wake_at = listed_at + REFRESH_INTERVAL;
	Instant due;
	Task *next;

	task_lock(LW_EXCLUSIVE);
	for (Task *task = task_next(NULL); task; task = next)
	{
		next = task_next(task);
		due = check_task(task, now);
		wake_at = Min(wake_at, due);
	}
	due = run_short_job(&discovery, now);
	wake_at = Min(wake_at, due);
	due = run_short_job(&lag_check, now);
	capacity_share_out();
	task_unlock();
	return Min(wake_at, due);
}

static void
launcher_on_exit(int code, Datum unused)
{
	task_registry->launcher = NULL;
}

void
kafkastream_launcher_main(Datum unused)
{
	MemoryContext loop_context =
		AllocSetContextCreate(TopMemoryContext, "kafkastream launcher", ALLOCSET_DEFAULT_SIZES);

	background_handle_signals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);
	pgstat_report_appname("kafkastream");
	before_shmem_exit(launcher_on_exit, 0);
	task_registry->launcher = MyProc;

	for (;;)
	{
		Instant now = clock_now();
		Instant wake_at;

		MemoryContextSwitchTo(loop_context);
		background_check_interrupts();
		if (!databases || task_registry->databases_changed || now - listed_at >= REFRESH_INTERVAL)
			refresh_databases();
		wake_at = check_all_tasks(now);
		MemoryContextReset(loop_context);

		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 clock_timeout(wake_at, clock_now()), PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
	}
}
