/*
 * slot.h
 *		A place in shared memory for each consumer and worker.
 *
 * It lets others find and signal the process, shows which record it is on, and for a worker holds
 * the mailbox through which the consumer hands it batches.
 */
#ifndef KAFKASTREAM_RUNTIME_SLOT_H
#define KAFKASTREAM_RUNTIME_SLOT_H

#include "storage/dsm.h"

#include "runtime/task.h"
#include "schedule/governor.h"

/* Each phase names the side that may touch the mailbox, and that side moves it on. */
typedef enum MailboxPhase
{
	MAILBOX_STARTING, /* the worker's */
	MAILBOX_EMPTY,	  /* the consumer's */
	MAILBOX_FULL,	  /* the worker's */
	MAILBOX_ANSWERED, /* the consumer's */
	MAILBOX_CLOSED	  /* the worker is to leave */
} MailboxPhase;

typedef struct Mailbox
{
	pg_atomic_uint32 phase;

	dsm_handle segment; /* holds the records; see parcel.h */
	int64 batch;
	int count;
	uint64 holds_version; /* see holds_begin_batch(); 0 if no key has been held */
	TimestampTz sent_at;
	int64 output_delay; /* see outbox_allow_delay() */

	BatchReport report;
	int failed_record;	 /* its index in the batch, if report.failed */
	bool filled_backlog; /* the batch has left the backlog of `full_backlog` over its limit */
	TaskKey full_backlog;
	bool found_undecodable; /* nothing failed, and `failure` is of a record that was set aside */
	Failure failure;		/* of the record that failed, or why the worker died */
} Mailbox;

typedef struct Slot
{
	/* Guarded by task_lock().  The slot is free when both pointers are NULL. */
	PGPROC *process;
	PGPROC *consumer; /* that reserved it for a worker */
	TaskKey task;
	uint64 ticket;
	uint64 generation;
	bool is_worker;

	Oid ledger;
	volatile bool exited;
	volatile bool must_yield; /* a cancel means: you are in a deadlock with a user's transaction */

	/* Written by the process alone, with no lock; a reader can see it half changed. */
	volatile int crash_weight; /* what a crash of this process would count; see crash.c */
	volatile bool on_record;
	volatile RecordAddress record;

	Mailbox mailbox;
} Slot;

/* What a consumer passes to a new worker.  The ticket shows that the slot is still meant for it. */
typedef struct WorkerArgument
{
	int slot;
	uint64 ticket;
	Oid owner;
} WorkerArgument;

extern void slot_request_memory(void);
extern void slot_attach_memory(void);

extern int slot_count(void);
extern Slot *slot_at(int index);
extern int slot_index(const Slot *slot);

/* A copy of `record` that is at least terminated. */
extern RecordAddress slot_record(const Slot *slot);

/* These need task_lock(); slot_reserve() needs it exclusively, and returns NULL if none is free. */
extern Slot *slot_reserve(TaskKey task);

/* Signals the task's workers, and its consumer too if `all`; never this process. */
extern void slot_signal(TaskKey task, int signal, bool all);

static inline MailboxPhase
mailbox_phase(Mailbox *mailbox)
{
	MailboxPhase phase = pg_atomic_read_u32(&mailbox->phase);

	pg_read_barrier();
	return phase;
}

static inline void
mailbox_hand_over(Mailbox *mailbox, MailboxPhase phase, PGPROC *to)
{
	pg_memory_barrier();
	pg_atomic_write_u32(&mailbox->phase, phase);
	if (to)
		SetLatch(&to->procLatch);
}

#endif
