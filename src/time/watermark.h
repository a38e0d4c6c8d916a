/*
 * watermark.h
 *		A stream's stored watermark: the event time before which all on-time records are committed.
 */
#ifndef KAFKASTREAM_TIME_WATERMARK_H
#define KAFKASTREAM_TIME_WATERMARK_H

#include "datatype/timestamp.h"

/* The latest that is committed, or that this transaction has stored.  DT_NOBEGIN at first. */
extern TimestampTz watermark_read(int32 stream);

/*
 * Raises the stored watermark to `time`, unless it is higher already.  `held_by` is the text for
 * status.watermark_held_by, or NULL.  Only the consumer may call this while the stream runs.
 */
extern void watermark_raise(int32 stream, TimestampTz time, const char *held_by);

/* Sets the watermark back to DT_NOBEGIN. */
extern void watermark_reset(int32 stream);

#endif
