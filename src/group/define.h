/*
 * define.h
 *		What defining and dropping a stream must do for its group.
 */
#ifndef KAFKASTREAM_GROUP_DEFINE_H
#define KAFKASTREAM_GROUP_DEFINE_H

#include "stream/stream.h"

/* Refuses what cannot be kept exact, and guards the state tables.  `before` is NULL if new. */
extern void grouping_define(const Stream *before, const Stream *after);

/* Deletes this server's share of the state, and frees the tables. */
extern void grouping_drop(const Stream *stream);

#endif
