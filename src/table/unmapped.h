/*
 * unmapped.h
 *		Counts the fields that fill no column, for the view unmapped_fields.
 */
#ifndef KAFKASTREAM_TABLE_UNMAPPED_H
#define KAFKASTREAM_TABLE_UNMAPPED_H

#include "table/change_row.h"

typedef struct Unmapped Unmapped;

extern Unmapped *table_unmapped_create(void);

/* Starts a batch.  The current memory context must last until table_unmapped_store(). */
extern void table_unmapped_begin(Unmapped *unmapped);

/* For a row whose fields have just been matched.  Outside a batch it does nothing. */
extern void table_unmapped_count(const RowReader *rows, const Record *record, const Value *row);

/* Ends the batch, and stores its counts in the current transaction. */
extern void table_unmapped_store(Unmapped *unmapped, const Stream *stream);

#endif
