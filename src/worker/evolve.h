/*
 * evolve.h
 *		The transaction in which a worker changes the target's tables for a record.
 */
#ifndef KAFKASTREAM_WORKER_EVOLVE_H
#define KAFKASTREAM_WORKER_EVOLVE_H

#include "worker/worker.h"

/*
 * For a record that has just failed.  If `failure` says that it needs a new table or column, makes
 * the change and returns true.  If the change fails too, replaces `failure` with that error.
 */
extern bool evolve_if_needed(Worker *worker, const Record *record, Failure *failure);

#endif
