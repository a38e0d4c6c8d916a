/*
 * checks.h
 *		What the fuzz targets share: memory, and the promises that every document keeps.
 */
#ifndef KAFKASTREAM_CHECKS_H
#define KAFKASTREAM_CHECKS_H

#include <assert.h>

#include "format/value.h"

extern const Allocator checks_allocator;

/* Frees all that the allocator has handed out. */
extern void checks_free_all(void);

/* Reads all that the conversion layer could read, after a success or after a failure. */
extern void checks_document(const Document *document, bool parsed);

extern int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#endif
