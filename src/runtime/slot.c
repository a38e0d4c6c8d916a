/*
 * slot.c
 *		A place in shared memory for each of our processes except the launcher.
 *
 * The slots are an array of fixed size, so that the postmaster can read them after a crash without
 * following a pointer; see crash.c.  They are not PostgreSQL's background worker slots, which
 * capacity.c shares out.
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"
#include "storage/shmem.h"

#include "runtime/slot.h"

static Slot *slots;

int
slot_count(void)
{
	/* Add some spare: a dead worker's slot stays taken until its consumer has read the error. */
	return max_worker_processes + 8;
}

void
slot_request_memory(void)
{
	RequestAddinShmemSpace(mul_size(slot_count(), sizeof(Slot)));
}

void
slot_attach_memory(void)
{
	bool found;

	slots = ShmemInitStruct("kafkastream slots", mul_size(slot_count(), sizeof(Slot)), &found);
	if (!found)
		memset(slots, 0, slot_count() * sizeof(Slot));
}

Slot *
slot_at(int index)
{
	return &slots[index];
}

int
slot_index(const Slot *slot)
{
	return (int) (slot - slots);
}

RecordAddress
slot_record(const Slot *slot)
{
	RecordAddress record = slot->record;

	record.topic[TOPIC_NAME_SIZE - 1] = '\0';
	return record;
}

Slot *
slot_reserve(TaskKey task)
{
	Assert(LWLockHeldByMeInMode(task_registry->lock, LW_EXCLUSIVE));
	for (Slot *slot = slots; slot < slots + slot_count(); slot++)
	{
		if (slot->process || slot->consumer)
			continue;

		memset(slot, 0, sizeof(Slot));
		slot->task = task;
		slot->ticket = ++task_registry->last_generation;
		pg_atomic_init_u32(&slot->mailbox.phase, MAILBOX_STARTING);
		return slot;
	}
	return NULL;
}

void
slot_signal(TaskKey task, int signal, bool all)
{
	Assert(LWLockHeldByMe(task_registry->lock));
	for (const Slot *slot = slots; slot < slots + slot_count(); slot++)
	{
		if (!slot->process || slot->process == MyProc || !task_keys_equal(slot->task, task))
			continue;

		if (slot->is_worker || all)
			(void) kill(slot->process->pid, signal);
		SetLatch(&slot->process->procLatch);
	}
}
