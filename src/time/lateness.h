/*
 * lateness.h
 *		Whether a record is late, and what its dead letter then says.
 */
#ifndef KAFKASTREAM_TIME_LATENESS_H
#define KAFKASTREAM_TIME_LATENESS_H

#include "stream/dead_letter.h"
#include "stream/stream.h"

/* These take a record that has its event time and its cutoff. */

/* Whether it counts in status.late. */
extern bool lateness_is_counted(const Stream *stream, const Record *record);

/* Whether on_late keeps it from the later stages. */
extern bool lateness_drops(const Stream *stream, const Record *record);

/* Why a dropped record is a dead letter, in the current memory context. */
extern DeadLetterReason *lateness_reason(const Record *record);

/* Raises the same as an error, for a dead letter that is retried and must stay. */
extern _Noreturn void lateness_raise(const Record *record);

#endif
