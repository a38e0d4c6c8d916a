/*
 * fixed_window.h
 *		Which of a stream's fixed windows an event time falls in.
 *
 * Windows start at each multiple of the step, counted from the Unix epoch, and exclude their end.
 * With a size of 10 s and a step of 4 s, the time 0:09 is in the windows that end at 0:10, 0:14 and
 * 0:18.  These take a finite time, and a stream whose window_size is set.
 */
#ifndef KAFKASTREAM_TIME_FIXED_WINDOW_H
#define KAFKASTREAM_TIME_FIXED_WINDOW_H

#include "common/record.h"
#include "stream/stream.h"

/* The latest start of a window that is not after `time`. */
static inline TimestampTz
fixed_window_last_start(const Stream *stream, TimestampTz time)
{
	int64 past = (time % stream->window_step + RECORD_EPOCH_SHIFT) % stream->window_step;

	return time - (past < 0 ? past + stream->window_step : past);
}

static inline TimestampTz
fixed_window_last_end(const Stream *stream, TimestampTz time)
{
	return fixed_window_last_start(stream, time) + stream->window_size;
}

/* The earliest end of a window that is after `time`. */
static inline TimestampTz
fixed_window_first_end(const Stream *stream, TimestampTz time)
{
	return fixed_window_last_end(stream, time - stream->window_size) + stream->window_step;
}

#endif
