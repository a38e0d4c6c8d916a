/*
 * consumer.h
 *		What the parts of the consumer process share.  main.c says how they fit together.
 */
#ifndef KAFKASTREAM_CONSUMER_CONSUMER_H
#define KAFKASTREAM_CONSUMER_CONSUMER_H

#include "runtime/slot.h"
#include "schedule/governor.h"
#include "schedule/scheduler.h"
#include "stream/stream.h"

typedef struct Consumer
{
	Task *task;
	uint64 generation;
	Stream *stream;
	List *server_options;
	Oid ledger;
	bool watching;		/* the stream is stopped: bring its positions up to date, and leave */
	bool policy_is_new; /* the last consumer had another, or a control call has come since */

	Scheduler *scheduler;
	Governor governor;
	Instant now; /* as of the start of this round */
	Instant wake_at;
} Consumer;

extern Consumer consumer;

/* Asks for another round by then. */
static inline void
consumer_wake_by(Instant instant)
{
	consumer.wake_at = Min(consumer.wake_at, instant);
}

/* Whether it is time for something that is done at `instant`; if not, a round is asked for then. */
static inline bool
consumer_is_due(Instant instant)
{
	if (consumer.now < instant)
		consumer_wake_by(instant);
	return consumer.now >= instant;
}

/* A transaction behind the fence.  If the generation is over, the process exits instead. */
extern void consumer_begin(void);
extern void consumer_commit(void);

/* The part of kafkastream.buffer_size for records that wait; the rest is for batches in transit. */
extern size_t consumer_queue_bytes(void);
extern size_t consumer_transit_bytes(void);

#endif
