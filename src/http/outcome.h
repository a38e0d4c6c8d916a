/*
 * outcome.h
 *		Whether a call that has ended has failed, and who is to blame.
 */
#ifndef KAFKASTREAM_HTTP_OUTCOME_H
#define KAFKASTREAM_HTTP_OUTCOME_H

#include "common/failure.h"
#include "common/transfer.h"

typedef struct Outcome
{
	/* Set while the call runs. */
	char service[NAMEDATALEN];
	int64 timeout;
	size_t header_bytes;
	bool is_too_large;
	bool is_crowded; /* the other calls had left no memory for its response */
	char detail[CURL_ERROR_SIZE];

	/* Set by outcome_read(). */
	CURLcode code;
	long status;
	bool was_sent;
	int64 retry_after;
} Outcome;

/* For a transfer that has just ended.  It raises no error. */
extern void outcome_read(Outcome *outcome, CURL *handle, CURLcode code);

/* Returns false if the response is for the processor.  Otherwise fills in the failure. */
extern bool outcome_failure(const Outcome *outcome, Failure *failure);

#endif
