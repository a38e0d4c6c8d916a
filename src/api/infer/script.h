/*
 * script.h
 *		Designs a table and a stream for a sample, and writes them as SQL.
 */
#ifndef KAFKASTREAM_API_INFER_SCRIPT_H
#define KAFKASTREAM_API_INFER_SCRIPT_H

#include "api/infer/sample.h"

/* The sample must have its settings.  `name` is for both the table and the stream. */
extern char *script_write(Sample *sample, const char *name, const char *server, const char *topic);

#endif
