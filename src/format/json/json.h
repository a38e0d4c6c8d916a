/*
 * json.h
 *		JSON text to a document, in one pass that also checks the encoding.
 */
#ifndef KAFKASTREAM_FORMAT_JSON_JSON_H
#define KAFKASTREAM_FORMAT_JSON_JSON_H

#include "format/value.h"

/* Reads exactly one value.  After a failure, the document's last value is the one at fault. */
extern bool json_parse(Document *document, const char *bytes, size_t size);

/* Whether the text of a parsed value had a bare NaN or Infinity, which PostgreSQL's json refuses.
 */
extern bool json_has_non_finite(const Value *value);

static inline bool
json_is_space(char c)
{
	return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

#endif
