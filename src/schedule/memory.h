/*
 * memory.h
 *		The allocator that the plain C modules expect of the program that they are linked into.
 */
#ifndef KAFKASTREAM_MEMORY_H
#define KAFKASTREAM_MEMORY_H

#include <stddef.h>

/* Like realloc(), but it never returns NULL.  The result is released with free(). */
extern void *memory_resize(void *memory, size_t size);

#endif
