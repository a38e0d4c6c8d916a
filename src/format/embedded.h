/*
 * embedded.h
 *		Strings that hold JSON, as in {"doc": "{\"a\": 1}"}.
 */
#ifndef KAFKASTREAM_FORMAT_EMBEDDED_H
#define KAFKASTREAM_FORMAT_EMBEDDED_H

#include "format/convert/convert.h"

/*
 * Parses a string of the source's document, into the current memory context.  Raises an error that
 * blames the string if it holds no JSON.
 */
extern const Value *embedded_parse(Source *source, const Value *string);

/* Makes a converter to json or jsonb, or to an array of those, parse the strings that it should. */
extern void embedded_prepare(const FormatOptions *options, Converter *converter);

#endif
