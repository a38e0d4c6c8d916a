/*
 * number.h
 *		Values to the numeric types.
 */
#ifndef KAFKASTREAM_FORMAT_CONVERT_NUMBER_H
#define KAFKASTREAM_FORMAT_CONVERT_NUMBER_H

#include "format/convert/convert.h"

/* Room for anything that number_pack() writes. */
#define NUMBER_PACKED_BYTES 48

extern Datum number_to_integer(Converter *converter, Source *source, const Value *value);
extern Datum number_to_float(Converter *converter, Source *source, const Value *value);
extern Datum number_to_numeric(Converter *converter, Source *source, const Value *value);
extern Datum number_to_money(Converter *converter, Source *source, const Value *value);

/*
 * Writes plain digits, with an optional minus and point, as a numeric at `result`, which is
 * aligned. Returns false for other text, and for a number that is long or must be rounded.
 */
extern bool number_pack(Span text, int32 typmod, void *result);

/* As numeric's input function, with no limit on the form.  Counts toward exponent.c's limits. */
extern Datum number_parse(Source *source, Span text, int32 typmod);

/* The digits of a LOGICAL_DECIMAL or LOGICAL_SCALED value. */
extern Span number_render_decimal(const Value *value);

#endif
