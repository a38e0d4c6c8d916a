/*
 * dialect.h
 *		Works out whether sampled text is CSV, with which delimiter, and what its cells are called.
 */
#ifndef KAFKASTREAM_API_INFER_DIALECT_H
#define KAFKASTREAM_API_INFER_DIALECT_H

#include "api/infer/sample.h"

/* Returns whether the values are CSV, as they are if `is_known`.  If so, adds the format options.
 */
extern bool dialect_detect(Sample *sample, bool is_known);

#endif
