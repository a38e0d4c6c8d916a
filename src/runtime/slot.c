/*
 * slot.c
 *		A place in shared memory for each consumer and worker.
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
	/* A consumer keeps the slot of a worker that has died until it has looked at it. */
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
	for (const Slot *slot = slots; slot < slots + slot_count(); slot++)
	{
		if (!slot->process || slot->process == MyProc || !task_keys_equal(slot->task, task))
			continue;

		if (slot->is_worker || all)
			(void) kill(slot->process->pid, signal);
		SetLatch(&slot->process->procLatch);
	}
}
