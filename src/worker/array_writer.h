/*
 * array_writer.h
 *		Builds an array of composites or other varlenas, and copies each element only once.
 */
#ifndef KAFKASTREAM_WORKER_ARRAY_WRITER_H
#define KAFKASTREAM_WORKER_ARRAY_WRITER_H

typedef struct ArrayWriter ArrayWriter;

/* Begins an array of exactly `count` elements, in the memory context that is current now. */
extern ArrayWriter *array_writer_begin(Oid element, int count);

/* Copies the next element, so the caller may free it afterwards. */
extern void array_writer_add(ArrayWriter *writer, Datum value, bool isnull);

/* Returns the array, once all of its elements have been added. */
extern Datum array_writer_end(ArrayWriter *writer);

#endif
