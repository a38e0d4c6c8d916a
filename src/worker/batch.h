/*
 * batch.h
 *		Runs a batch, and finds the record that an error is about.
 */
#ifndef KAFKASTREAM_WORKER_BATCH_H
#define KAFKASTREAM_WORKER_BATCH_H

#include "worker/batch_buffer.h"
#include "worker/worker.h"

/* Runs the batch in the worker's mailbox.  Fills in the answer there, and each record's outcome. */
extern void batch_run(Worker *worker, BatchRecord *records, uint8 *outcomes);

#endif
