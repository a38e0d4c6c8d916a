/*
 * datetime.h
 *		Values to the date and time types, never by the session's DateStyle or time zone.
 */
#ifndef KAFKASTREAM_FORMAT_CONVERT_DATETIME_H
#define KAFKASTREAM_FORMAT_CONVERT_DATETIME_H

#include "format/convert/convert.h"

extern Datum datetime_to_date(Converter *converter, Source *source, const Value *value);
extern Datum datetime_to_timestamp(Converter *converter, Source *source, const Value *value);
extern Datum datetime_to_time(Converter *converter, Source *source, const Value *value);
extern Datum datetime_to_interval(Converter *converter, Source *source, const Value *value);

/* ISO 8601 for a value whose logical type is a date, a time or a length of time. */
extern char *datetime_render(const Value *value);

#endif
