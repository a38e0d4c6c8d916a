/*
 * processor_keys.h
 *		Calls a processor that may use timers, and tells set_timer() whose timers those are.
 */
#ifndef KAFKASTREAM_WORKER_PROCESSOR_KEYS_H
#define KAFKASTREAM_WORKER_PROCESSOR_KEYS_H

#include "stream/stage.h"

typedef struct ProcessorKeys ProcessorKeys;

/* One call of the processor. */
typedef void (*ProcessorCall)(void *processor, const Record *const *records, int count,
							  Progress *progress);

/* For a stream with on_timer.  The result lasts as a stage's state does. */
extern ProcessorKeys *processor_keys_prepare(const StageSetup *setup, bool takes_batch);

/* Whether the processor that this process has last prepared so takes one record in a call. */
extern bool processor_keys_are_single(void);

/* These go around a batch's calls.  The second writes the timers. */
extern void processor_keys_begin(ProcessorKeys *keys);
extern void processor_keys_end(ProcessorKeys *keys);

/* Makes the call, or several if more than one of the records has the same key. */
extern void processor_keys_call(ProcessorKeys *keys, ProcessorCall call, void *processor,
								const Record *const *records, int count, Progress *progress);

#endif
