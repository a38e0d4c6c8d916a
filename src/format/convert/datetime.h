/*
 * datetime.h
 *		Values to date, timestamp and time, never by the session's DateStyle or time zone.
 */
#ifndef KAFKASTREAM_FORMAT_CONVERT_DATETIME_H
#define KAFKASTREAM_FORMAT_CONVERT_DATETIME_H

#include "format/convert/convert.h"

extern Datum datetime_to_date(Converter *converter, Source *source, const Value *value);
extern Datum datetime_to_timestamp(Converter *converter, Source *source, const Value *value);
extern Datum datetime_to_time(Converter *converter, Source *source, const Value *value);

#endif
