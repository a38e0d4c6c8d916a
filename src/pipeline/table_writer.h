/*
 * table_writer.h
 *		The `target` stage: a batch's records into a table.
 *
 * Both calls run as the stream's owner, with the stream's search_path and an active snapshot.
 */
#ifndef KAFKASTREAM_TABLE_WRITER_H
#define KAFKASTREAM_TABLE_WRITER_H

#include "format/decoder.h"
#include "pipeline/progress.h"
#include "store/stream.h"

/* Raises an error, with a hint, unless the target and the mode can work.  Writes nothing. */
extern void table_writer_check(const Stream *stream, const FormatSettings *format);

/*
 * Applies the records, with the result that applying them one at a time in this order would have.
 * May leave memory in the current context, which the caller frees after the batch.
 */
extern void table_writer_run(const Stream *stream, const FormatSettings *format,
							 const Record *const *records, int count, Progress *progress);

#endif
