/*
 * watermark_call.h
 *		The calls that follow the watermark: how far they have got, and the user's on_watermark.
 */
#ifndef KAFKASTREAM_TIME_WATERMARK_CALL_H
#define KAFKASTREAM_TIME_WATERMARK_CALL_H

#include "utils/snapshot.h"

#include "stream/stage.h"

/* Calls on_watermark.  It takes no records. */
extern const Stage watermark_call_stage;

/* The time up to which calls have been made, or DT_NOBEGIN. */
extern TimestampTz watermark_call_reached(int32 stream, int32 partition);

/* The same in a given snapshot. */
extern TimestampTz watermark_call_reached_in(int32 stream, int32 partition, Snapshot snapshot);

/* Stores that time, in the transaction of the call. */
extern void watermark_call_store(int32 stream, int32 partition, TimestampTz to);

/* Has the next call start at DT_NOBEGIN again. */
extern void watermark_call_reset(int32 stream);

#endif
