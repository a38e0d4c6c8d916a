/*
 * processor.h
 *		The `processor` stage: calls the user's function, a record at a time or with a batch.
 */
#ifndef KAFKASTREAM_WORKER_PROCESSOR_H
#define KAFKASTREAM_WORKER_PROCESSOR_H

#include "stream/stage.h"

extern const Stage processor_stage;

#endif
