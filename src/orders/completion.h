/*
 * completion.h
 *		The records that announce completed hierarchies.
 */
#ifndef KAFKASTREAM_ORDERS_COMPLETION_H
#define KAFKASTREAM_ORDERS_COMPLETION_H

#include "nodes/pg_list.h"

/* Announces a list of root Orders as completed.  SPI must be connected. */
extern void completion_publish(List *roots);

#endif
