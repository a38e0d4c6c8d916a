/*
 * requester.h
 *		A stream's request function, and the `request` stage.
 */
#ifndef KAFKASTREAM_WORKER_REQUESTER_H
#define KAFKASTREAM_WORKER_REQUESTER_H

#include "http/request.h"
#include "worker/binding.h"

/* The stage's state. */
typedef struct Requester
{
	const Stream *stream;
	Binding *binding;
	HttpService *service;
} Requester;

extern const Stage request_stage;

/*
 * Runs the function for the batch's records, of which there is one unless it takes a batch. Returns
 * NULL for no call.  The caller has called binding_begin(), and made the transaction read-only. The
 * result is good until binding_reset().
 */
extern HttpRequest *requester_ask(const Requester *requester, StageBatch batch);

/*
 * Raises an error unless the processor fits the stream's request function, or its lack of one.
 * Returns the types that the request function decodes.
 */
extern List *requester_check_processor(const StageSetup *setup, const Binding *processor);

#endif
