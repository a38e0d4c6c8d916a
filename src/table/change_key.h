/*
 * change_key.h
 *		Finds the key of the row that a change is about, where the value does not give all of it.
 */
#ifndef KAFKASTREAM_TABLE_CHANGE_KEY_H
#define KAFKASTREAM_TABLE_CHANGE_KEY_H

#include "table/change_row.h"

typedef struct KeyReader KeyReader;

extern KeyReader *table_record_key_create(RowReader *rows);

/* The first column of the target's key that has no value, or -1. */
static inline int
table_record_key_missing(const Target *target, const Change *change)
{
	for (int i = 0; i < target->key_count; i++)
	{
		if (change->nulls[target->keys[i].column])
			return target->keys[i].column;
	}
	return -1;
}

/* Completes the target's key from the record's key, or raises an error. */
extern void table_record_key_require(KeyReader *keys, Change *change, const Event *event);

/*
 * The same for a delete event, just after table_row_read_key() has read its old row.  Also refuses
 * a key that Debezium may have made up.
 */
extern void table_record_key_of_delete(KeyReader *keys, Change *change, const Event *event);

/*
 * For a MongoDB document that table_row_read() has just read: refuses one whose row a delete would
 * not find.
 */
extern void table_record_key_check_document(const KeyReader *keys, const Value *document);

/*
 * Fills absent columns from the record's key: those of the target's key for an upsert, and
 * otherwise any.  Returns false if it fills none.
 */
extern bool table_record_key_fill(KeyReader *keys, Change *change, const Event *event);

/* Reads the new key that Debezium announces in a delete's header.  Returns false if there is none.
 */
extern bool table_record_key_announced(KeyReader *keys, Change *change);

#endif
