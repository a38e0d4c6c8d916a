/*
 * datetime_text.h
 *		Dates and times that are written out, as text or as an array of fields.
 */
#ifndef KAFKASTREAM_FORMAT_CONVERT_DATETIME_TEXT_H
#define KAFKASTREAM_FORMAT_CONVERT_DATETIME_TEXT_H

#include "utils/date.h"

#include "format/convert/convert.h"

/* A date or a timestamp as the record states it, before a column's type or `timezone` applies. */
typedef struct DateTimeValue
{
	Timestamp clock; /* what a clock in its zone shows */
	bool has_zone;
	int zone; /* seconds west of Greenwich */

	/* The day that text names.  23:59:59.9999999 rounds `clock` into the next one. */
	bool names_day;
	DateADT day;
} DateTimeValue;

/* The fast path, for the common forms of RFC 3339.  Returns false for any other text. */
extern bool datetime_text_parse_iso(const char *at, int size, DateTimeValue *datetime);

/* Reads a date or a timestamp in any written form, or raises an error. */
extern DateTimeValue datetime_text_parse(Converter *converter, Source *source, const Value *value);

/* A written date or time as a string in PostgreSQL's syntax, or an error. */
extern char *datetime_text_normalize(Converter *converter, Source *source, const Value *value);

/* Whether digits spell a valid date from 1900 on: YYYYMMDD, then perhaps HHMM, SS and a fraction.
 */
extern bool datetime_text_spells_date(Span digits);

/* Whether an array holds the fields of one value of the converter's type, as in [2026, 3, 4]. */
extern bool datetime_text_is_fields(const Converter *converter, const Value *array);

#endif
