/*
 * exact.h
 *		A value as the number, time, text or bytes that a schema's field holds, without any loss.
 *
 * The functions that take an Encoder follow encoder.h: false means that a misfit is recorded.
 */
#ifndef KAFKASTREAM_FORMAT_WRITE_EXACT_H
#define KAFKASTREAM_FORMAT_WRITE_EXACT_H

#include "datatype/timestamp.h"

#include "format/write/encoder.h"

/* exact_number.c */

/* `digits` times 10^exponent.  The digits have no zero at either end, so that 0 has none. */
typedef struct Decimal
{
	bool negative;
	Span digits;
	int64 exponent;
	int64 scale; /* the decimal places that were written, such as 2 for 1.50 */
} Decimal;

/* Returns false if the value is not a finite number.  A float gives its shortest digits. */
extern bool exact_read_decimal(const Value *value, Decimal *decimal);

/* Negative, zero or positive, as for a sort. */
extern int exact_compare(const Decimal *a, const Decimal *b);

extern bool exact_integer(Encoder *encoder, const Value *value, int bits, bool is_signed,
						  int64 *result);

/* Appends an IEEE float of `size` bytes, little-endian. */
extern bool exact_append_float(Encoder *encoder, const Value *value, int size);

/* The number times 10^scale, in big-endian two's complement.  A `precision` of 0 sets no limit. */
extern bool exact_unscaled(Encoder *encoder, const Value *value, int precision, int scale,
						   Span *result);

/* The same for a field that carries its own scale, which is the one that the number has. */
extern bool exact_scaled(Encoder *encoder, const Value *value, int *scale, Span *result);

/* exact_time.c */

#define NANOS_PER_SECOND 1000000000

/* From 1970 or from midnight, or a length of time.  `nanos` is never negative. */
typedef struct Seconds
{
	int64 seconds;
	int32 nanos;
} Seconds;

/* `logical` is a LOGICAL_DATE, LOGICAL_DURATION or one of those between them. */
extern bool exact_seconds(Encoder *encoder, const Value *value, Logical logical, Seconds *result);

/* The same in days, or in units of 10^-scale seconds.  A number is taken to be in that unit. */
extern bool exact_count(Encoder *encoder, const Value *value, Logical logical, int scale,
						int64 *result);

extern bool exact_interval(Encoder *encoder, const Value *value, Interval *result);

/* Whether text is a date, a time with an offset or both, as RFC 3339 writes them. */
extern bool exact_is_rfc3339(Span text, Logical logical);

/* exact_text.c */

/* UTF-8.  `holds_json` says that the field is for JSON text, and so takes an object or an array. */
extern bool exact_text(Encoder *encoder, const Value *value, bool holds_json, Span *result);

extern bool exact_bytes(Encoder *encoder, const Value *value, Span *result);

/* Returns false unless the text is a UUID in its usual form.  `bytes` has room for 16. */
extern bool exact_parse_uuid(Span text, char *bytes);

/* Appends the value as to_json() would spell it, but with times in UTC and intervals in ISO 8601.
 */
extern bool exact_append_json(Encoder *encoder, const Value *value);

/* Appends UTF-8 text as a JSON string. */
extern void exact_append_string(StringInfo json, Span text);

#endif
