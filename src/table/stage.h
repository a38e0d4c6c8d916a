/*
 * stage.h
 *		The `target` stage: a batch's records into a table.
 *
 * Both calls run as the stream's owner, with the stream's search_path and an active snapshot.
 */
#ifndef KAFKASTREAM_TABLE_STAGE_H
#define KAFKASTREAM_TABLE_STAGE_H

#include "format/decoder.h"
#include "stream/progress.h"
#include "stream/stream.h"

/* Raises an error, with a hint, unless the target and the mode can work.  Writes nothing. */
extern void table_writer_check(const Stream *stream, const FormatSettings *format);

/*
 * Applies the records, with the result that applying them one at a time in this order would have.
 * May leave memory in the current context, which the caller frees after the batch.
 */
extern void table_writer_run(const Stream *stream, const FormatSettings *format,
							 const Record *const *records, int count, Progress *progress);

#endif
