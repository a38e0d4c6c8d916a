/*
 * interval.h
 *		Values to interval, never by the session's IntervalStyle.
 */
#ifndef KAFKASTREAM_FORMAT_CONVERT_INTERVAL_H
#define KAFKASTREAM_FORMAT_CONVERT_INTERVAL_H

#include "format/convert/convert.h"

extern Datum interval_from_value(Converter *converter, Source *source, const Value *value);

#endif
