/*
 * jsonb.h
 *		A value as jsonb, written straight into its stored form.
 */
#ifndef KAFKASTREAM_FORMAT_CONVERT_JSONB_H
#define KAFKASTREAM_FORMAT_CONVERT_JSONB_H

#include "format/convert/convert.h"

/* If several fields have the same name, the last is kept, as jsonb's input function does. */
extern Jsonb *jsonb_from_value(Source *source, const Value *value);

#endif
