/*
 * takeover.h
 *		start_from => 'group:NAME': takes over from another consumer, at its committed offsets.
 */
#ifndef KAFKASTREAM_API_TAKEOVER_H
#define KAFKASTREAM_API_TAKEOVER_H

#include "stream/start_offsets.h"
#include "stream/stream.h"

/*
 * If `start_from` names a group, reads the group's offsets from Kafka, and stores them for
 * `request`, which is a seek's id or START_OFFSETS_OF_STREAM.  Raises an error if starting there
 * could lose records.
 */
extern void takeover_prepare(const Stream *stream, const char *start_from, int64 request);

#endif
