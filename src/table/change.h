/*
 * change.h
 *		What a record asks of the target: rows to write, delete or move.
 */
#ifndef KAFKASTREAM_TABLE_CHANGE_H
#define KAFKASTREAM_TABLE_CHANGE_H

#include "table/target.h"

typedef struct ChangeReader ChangeReader;

/* The change and its Datums are good only during the call, which may alter them. */
typedef void (*ChangeCallback)(void *argument, Change *change);

/* Raises an error for a table that the format cannot fill. */
extern ChangeReader *table_change_create(Target *target, const FormatSettings *settings,
										 const FormatOptions *options, ChangeCallback apply,
										 void *argument);

/* Calls back for each change, in order.  A record such as a heartbeat gives one CHANGE_NONE. */
extern void table_change_read(ChangeReader *changes, const Record *record);

#endif
