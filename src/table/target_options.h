/*
 * target_options.h
 *		A stream's `mode` and `target_options`, checked and in the form that the writers use.
 */
#ifndef KAFKASTREAM_TABLE_TARGET_OPTIONS_H
#define KAFKASTREAM_TABLE_TARGET_OPTIONS_H

#include "format/options.h"
#include "stream/stream.h"

typedef enum TargetMode
{
	TARGET_INSERT,
	TARGET_UPSERT,
	TARGET_INSERT_IGNORE
} TargetMode;

/* How one table is written.  Columns are named exactly, and are NULL or NIL if not set. */
typedef struct TableOptions
{
	const char *table; /* NULL in the options for all tables */
	TargetMode mode;
	List *key; /* of char * */
	const char *version;
	const char *deleted_at;
	bool replica;
} TableOptions;

typedef struct TargetOptions
{
	TableOptions all;
	List *tables; /* of TableOptions, each being `all` with that table's overrides applied */
} TargetOptions;

/* Raises an error, with a hint, for a setting or a combination that makes no sense. */
extern TargetOptions *table_options_parse(const Stream *stream, const FormatOptions *format);

/* The options for the table of that name. */
extern const TableOptions *table_options_for(const TargetOptions *options, const char *table);

#endif
