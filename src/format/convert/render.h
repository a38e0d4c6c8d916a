/*
 * render.h
 *		Values as text, spelled as PostgreSQL's to_json() would spell their types.
 */
#ifndef KAFKASTREAM_FORMAT_CONVERT_RENDER_H
#define KAFKASTREAM_FORMAT_CONVERT_RENDER_H

#include "format/convert/convert.h"

/* The text of a scalar or of a LOGICAL_SCALED object, in UTF-8 and without quotes. */
extern Span render_scalar(const Value *value);

/* Whether JSON has a number for the value. */
extern bool render_is_number(const Value *value);

/* JSON text, in the database's encoding. */
extern Span render_json(Source *source, const Value *value);

/* Raises an error once a document has grown to more than a Datum should hold. */
extern void render_check_size(int64 size);

#endif
