/*
 * crash.c
 *		Carries across a restart that a process crashed, and which record it was on.
 *
 * A crash in a processor restarts the server, and the same record would then crash it again.  To
 * break that loop, the stream's next consumer must learn which record it was:
 *
 *		1. Before a process runs a user's code, it writes the record's address in its slot.
 *		2. A process that exits in good order clears its slot.  So does one that the postmaster
 * tells to quit because another has crashed.
 *		3. Before the postmaster throws shared memory away, it looks for slots that are still on a
 *		   record.  Their processes crashed or were killed.  It copies each address to a file.
 *		4. The stream's next consumer reads the file, and counts a crash against that record.
 *
 * The postmaster takes no lock and follows no pointer, since shared memory may be corrupt.
 *
 * A process can also crash on no record, as when librdkafka runs out of memory.  So the postmaster
 * counts every crash in a second file, and crash_loop.c stops a task that has too many.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/file_perm.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"

#include "runtime/crash.h"

static Slot *my_slot;

static void
record_file_name(char *path, TaskKey task)
{
	snprintf(path, MAXPGPATH, "%s/kafkastream.%u.%d.crash", PGSTAT_STAT_PERMANENT_DIRECTORY,
			 task.database, task.id);
}

static void
count_file_name(char *path, TaskKey task)
{
	snprintf(path, MAXPGPATH, "%s/kafkastream.%u.%d.%d.crashes", PGSTAT_STAT_PERMANENT_DIRECTORY,
			 task.database, task.id, (int) task.kind);
}

/* Returns false if the file is missing or too short. */
static bool
read_file(const char *path, void *data, size_t size)
{
	int file = open(path, O_RDONLY, 0);
	bool found = file >= 0 && read(file, data, size) == (ssize_t) size;

	if (file >= 0)
		close(file);
	return found;
}

/* Only logs a failure, because an error in the postmaster would end the server. */
static void
write_file(const char *path, const void *data, size_t size)
{
	int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, pg_file_create_mode);

	if (file < 0 || write(file, data, size) != (ssize_t) size)
		ereport(LOG, errcode_for_file_access(), errmsg("could not write file \"%s\": %m", path));
	if (file >= 0)
		close(file);
}

char *
crash_count_file(TaskKey task)
{
	char path[MAXPGPATH];

	count_file_name(path, task);
	return pstrdup(path);
}

CrashCount
crash_count_read(TaskKey task)
{
	char path[MAXPGPATH];
	CrashCount count;

	count_file_name(path, task);
	return read_file(path, &count, sizeof(count)) ? count : (CrashCount){0};
}

void
crash_count_write(TaskKey task, CrashCount count)
{
	char path[MAXPGPATH];

	count_file_name(path, task);
	if (count.weight == 0)
		(void) unlink(path);
	else
		write_file(path, &count, sizeof(count));
}

/* Runs in the postmaster, after every child has exited and before shared memory is released. */
static void
save_crashes(int code, Datum unused)
{
	for (int i = 0; i < slot_count(); i++)
	{
		const Slot *slot = slot_at(i);
		RecordAddress record = slot_record(slot);
		char path[MAXPGPATH];

		if (slot->process && slot->crash_weight > 0)
		{
			CrashCount count = crash_count_read(slot->task);

			/* A crash on a record has a lower limit of its own, which names the record. */
			count.weight += slot->on_record ? CRASH_WEIGHT_AFTER_PROGRESS
											: Min(slot->crash_weight, CRASH_WEIGHT_AT_START);
			count.crashes++;
			crash_count_write(slot->task, count);
		}
		if (slot->on_record)
		{
			record_file_name(path, slot->task);
			write_file(path, &record, sizeof(record));
		}
	}
}

void
crash_watch(void)
{
	if (!IsUnderPostmaster)
		on_shmem_exit(save_crashes, 0);
}

/* The postmaster sends SIGQUIT when another process has crashed, so this one is not to blame. */
static void
handle_sigquit(SIGNAL_ARGS)
{
	my_slot->on_record = false;
	my_slot->crash_weight = 0;
	SignalHandlerForCrashExit(postgres_signal_arg);
}

void
crash_disown_quit(Slot *slot)
{
	my_slot = slot;
	pqsignal(SIGQUIT, handle_sigquit);
	slot->crash_weight = slot->is_worker ? CRASH_WEIGHT_AFTER_PROGRESS : CRASH_WEIGHT_AT_START;
}

bool
crash_read(TaskKey task, RecordAddress *record)
{
	char path[MAXPGPATH];
	bool found;

	record_file_name(path, task);
	found = read_file(path, record, sizeof(RecordAddress));
	record->topic[TOPIC_NAME_SIZE - 1] = '\0';
	return found;
}

void
crash_forget(TaskKey task)
{
	char path[MAXPGPATH];

	record_file_name(path, task);
	(void) unlink(path);
}
