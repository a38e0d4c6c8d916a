/*
 * processor.h
 *		The `processor` stage: calls the user's function, a record at a time or with a batch.
 *
 * A Processor lives in the current memory context, and no longer than the transaction.
 */
#ifndef KAFKASTREAM_WORKER_PROCESSOR_H
#define KAFKASTREAM_WORKER_PROCESSOR_H

#include "format/decoder.h"
#include "stream/progress.h"
#include "stream/stream.h"

typedef struct Processor Processor;

/* Raises an error, with a hint, unless the current user can call it as a processor. */
extern Processor *processor_open(const Stream *stream, const FormatSettings *format);

/* The OIDs of the types that its keys and values are decoded into. */
extern List *processor_decoded_types(const Processor *processor);

extern bool processor_returns_void(const Processor *processor);

/* Returns how many records it got through, which is all unless `progress` cut it short. */
extern int processor_run(Processor *processor, const Record *const *records, int count,
						 Progress *progress);

#endif
