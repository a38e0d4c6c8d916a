/*
 * fingerprint.h
 *		What we remember of the last record read from a partition, to recognize its log.
 *
 * An offset alone does not name a record.  After an unclean leader election, or when a topic is
 * created again, other records stand at the same offsets.  If the last record that we read is still
 * in its place, so are all that came before it.  Positions store a fingerprint, so the checksum
 * cannot change without an upgrade.
 */
#ifndef KAFKASTREAM_COMMON_FINGERPRINT_H
#define KAFKASTREAM_COMMON_FINGERPRINT_H

#include "common/record.h"

typedef struct Fingerprint
{
	int64 offset; /* -1 if there is no fingerprint */
	int64 end;	  /* between `offset` and this, the log had only markers, aborted records or gaps */
	uint32 checksum;
	int32 leader_epoch; /* -1 if librdkafka or the broker does not tell */
} Fingerprint;

#define NO_FINGERPRINT ((Fingerprint) {.offset = -1, .end = 0, .checksum = 0, .leader_epoch = -1})

/* A CRC-32C of the timestamp, the key and the value. */
extern uint32 fingerprint_checksum(const RecordBytes *record);

#endif
