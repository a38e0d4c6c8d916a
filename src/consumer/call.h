/*
 * call.h
 *		One HTTP call of a stream and its records, as calls.c and asking.c share it.
 */
#ifndef KAFKASTREAM_CONSUMER_CALL_H
#define KAFKASTREAM_CONSUMER_CALL_H

#include "lib/ilist.h"
#include "lib/pairingheap.h"

#include "consumer/consumer.h"
#include "http/client.h"

typedef struct Call
{
	/* One item, unless the request function takes a batch.  Its keys are busy until the call ends.
	 */
	Batch batch;
	int records; /* the items with an offset, which come first */

	/* What the request function was given: how many records, and whether each is among them. */
	int asked;
	bool *is_asked;
	uint64 *ids; /* the hashes of their dedup ids, which no other call may have */
	int id_count;

	Instant started_at;
	Answer *answer; /* NULL if no call was made */

	dlist_node link; /* among the calls that wait for a worker */
	pairingheap_node delay;
	Instant retry_at;
} Call;

#endif
