/*
 * crash.c
 *		Carries across a restart which record a process was on when it crashed.
 *
 * A crash in a processor restarts the server, and the same record would then crash it again.  When
 * the postmaster throws shared memory away, every process that left in good order or was told to
 * quit has cleared its slot.  A slot that is still on a record belongs to one that crashed or was
 * killed, and the postmaster copies the record's address to a file for the stream's next consumer.
 * It takes no lock and follows no pointer, since that memory may be corrupt.
 */
#include "postgres.h"

#include <fcntl.h>
#include <unistd.h>

#include "common/file_perm.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/interrupt.h"
#include "storage/fd.h"
#include "storage/ipc.h"

#include "process/crash.h"

static Slot *my_slot;

static void
file_name(char *path, TaskKey task)
{
	snprintf(path, MAXPGPATH, "%s/kafkastream.%u.%d.crash", PGSTAT_STAT_PERMANENT_DIRECTORY,
			 task.database, task.id);
}

static void
save_evidence(int code, Datum unused)
{
	for (int i = 0; i < slot_count(); i++)
	{
		const Slot *slot = slot_at(i);
		RecordAddress record = slot_record(slot);
		char path[MAXPGPATH];
		int file;

		if (!slot->on_record)
			continue;

		file_name(path, slot->task);
		file = open(path, O_WRONLY | O_CREAT | O_TRUNC, pg_file_create_mode);
		if (file < 0 || write(file, &record, sizeof(record)) != sizeof(record))
			ereport(LOG, errcode_for_file_access(),
					errmsg("could not write file \"%s\": %m", path));
		if (file >= 0)
			close(file);
	}
}

void
crash_watch(void)
{
	if (!IsUnderPostmaster)
		on_shmem_exit(save_evidence, 0);
}

static void
quit(SIGNAL_ARGS)
{
	my_slot->on_record = false;
	SignalHandlerForCrashExit(postgres_signal_arg);
}

void
crash_disown_quit(Slot *slot)
{
	my_slot = slot;
	pqsignal(SIGQUIT, quit);
}

bool
crash_read(TaskKey task, RecordAddress *record)
{
	char path[MAXPGPATH];
	bool found;
	int file;

	file_name(path, task);
	file = OpenTransientFile(path, O_RDONLY);
	if (file < 0)
		return false;
	found = read(file, record, sizeof(RecordAddress)) == sizeof(RecordAddress);
	CloseTransientFile(file);
	record->topic[TOPIC_NAME_SIZE - 1] = '\0';
	return found;
}

void
crash_forget(TaskKey task)
{
	char path[MAXPGPATH];

	file_name(path, task);
	(void) unlink(path);
}
