/*
 * array_writer.h
 *		Builds an array of composites or other varlenas, and copies each element only once.
 */
#ifndef KAFKASTREAM_WORKER_ARRAY_WRITER_H
#define KAFKASTREAM_WORKER_ARRAY_WRITER_H

typedef struct ArrayWriter ArrayWriter;

/* For exactly `count` elements.  The array is in the memory context that is current now. */
extern ArrayWriter *array_writer_begin(Oid element, int count);
extern void array_writer_add(ArrayWriter *writer, Datum value, bool isnull);
extern Datum array_writer_end(ArrayWriter *writer);

#endif
