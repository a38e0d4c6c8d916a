/*
 * nested.h
 *		Values to the structured types: JSON, arrays, composites, ranges, hstore and point.
 */
#ifndef KAFKASTREAM_FORMAT_CONVERT_NESTED_H
#define KAFKASTREAM_FORMAT_CONVERT_NESTED_H

#include "format/convert/convert.h"

extern Datum nested_to_jsonb(Converter *converter, Source *source, const Value *value);
extern Datum nested_to_json(Converter *converter, Source *source, const Value *value);
extern Datum nested_to_point(Converter *converter, Source *source, const Value *value);
extern Datum nested_to_hstore(Converter *converter, Source *source, const Value *value);
extern Datum nested_to_composite(Converter *converter, Source *source, const Value *value);
extern Datum nested_to_array(Converter *converter, Source *source, const Value *value);

/* Takes only text, in PostgreSQL's own syntax for the type. */
extern Datum nested_from_literal(Converter *converter, Source *source, const Value *value);

#endif
