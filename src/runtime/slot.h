/*
 * slot.h
 *		A place in shared memory for each of our processes except the launcher.
 *
 * A slot lets other processes find and signal its process, and shows which record that process is
 * on.  A worker's slot also holds the mailbox through which the consumer hands it batches.  The
 * mailbox needs no lock, because its phase says which side may touch it:
 *
 *		1. The worker starts, and moves the phase from STARTING to EMPTY.
 *		2. The consumer describes a batch, and sets FULL.
 *		3. The worker runs the batch, writes its report, and sets ANSWERED.
 *		4. The consumer reads the report and sets EMPTY.  It then goes back to 2, or sets CLOSED.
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

	/* The batch, written by the consumer. */
	dsm_handle segment; /* holds the records; see worker/batch_buffer.h */
	int64 batch;
	int count;	   /* of its records, which can be 0 */
	size_t due_at; /* where its DueBatch is, if `has_due`; see worker/due.h */
	bool has_due;
	size_t
		answers_at;	  /* where the answers of its HTTP calls are, or 0; see worker/batch_buffer.h */
	bool is_one_call; /* its records share one answer, and so cannot run apart */
	uint64 holds_version; /* see holds_begin_batch(); 0 if no key has been held */
	TimestampTz sent_at;
	int64 output_delay; /* see outbox_allow_delay() */

	/* The answer, written by the worker. */
	BatchReport report;
	int failed_record;	 /* its index in the batch, if report.failed */
	bool filled_backlog; /* the batch has left the backlog of `full_backlog` over its limit */
	TaskKey full_backlog;
	bool found_undecodable; /* nothing failed, and `failure` is of a record that was set aside */
	Failure failure;		/* of the record that failed, or why the worker died */
} Mailbox;

typedef struct Slot
{
	/* Protected by task_lock().  The slot is free when both pointers are NULL. */
	PGPROC *process;
	PGPROC *consumer; /* that reserved it for a worker */
	TaskKey task;
	uint64 ticket;	   /* differs each time that the slot is reserved */
	uint64 generation; /* that the worker belongs to; see fence.c */
	bool is_worker;

	Oid ledger; /* the table that the worker appends to */
	volatile bool exited;
	volatile bool must_yield; /* the cancel is to end a deadlock with a user's transaction */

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

/* A copy of the slot's record address.  It may be half changed, but the topic is terminated. */
extern RecordAddress slot_record(const Slot *slot);

/*
 * Clears and returns a free slot, or NULL.  The caller holds task_lock() exclusively, and sets
 * `process` or `consumer` before releasing it.
 */
extern Slot *slot_reserve(TaskKey task);

/*
 * Sends the signal to the task's workers, and with `all` to the task's own process too.  Sets the
 * latches of both in any case.  Skips the calling process, which must hold task_lock().
 */
extern void slot_signal(TaskKey task, int signal, bool all);

/* After this call, the caller sees all that the other side wrote before it set the phase. */
static inline MailboxPhase
mailbox_phase(Mailbox *mailbox)
{
	MailboxPhase phase = pg_atomic_read_u32(&mailbox->phase);

	pg_read_barrier();
	return phase;
}

/* Publishes what the caller wrote, sets the phase, and wakes `to` unless it is NULL. */
static inline void
mailbox_hand_over(Mailbox *mailbox, MailboxPhase phase, PGPROC *to)
{
	pg_memory_barrier();
	pg_atomic_write_u32(&mailbox->phase, phase);
	if (to)
		SetLatch(&to->procLatch);
}

#endif
