/*
 * asking.h
 *		Runs the request function in the consumer, for the records that will reach it.
 */
#ifndef KAFKASTREAM_CONSUMER_ASKING_H
#define KAFKASTREAM_CONSUMER_ASKING_H

#include "consumer/call.h"

typedef struct Asking Asking;

extern Asking *asking_create(Consumer *consumer);

/* Starts a read-only transaction.  Returns whether the function takes a batch. */
extern bool asking_begin(Asking *asking);

/*
 * Fills in what the call has asked for, and sets *request, to NULL for no call.  Returns false if
 * one of the records must wait, because another call has a record with its dedup id.  The request
 * is good until the next call of this function.
 */
extern bool asking_ask(Asking *asking, Call *call, const HttpRequest **request);

extern void asking_end(Asking *asking);

/* For PG_CATCH around those three: aborts the transaction. */
extern void asking_recover(Asking *asking, Failure *failure);

/* For a call that has ended: other records may have its dedup ids again. */
extern void asking_forget(Asking *asking, Call *call);

#endif
