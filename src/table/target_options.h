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

typedef enum Evolve
{
	EVOLVE_NONE,
	EVOLVE_COLUMNS,
	EVOLVE_TABLES
} Evolve;

/* How one table is written.  Columns are named exactly, and are NULL or NIL if not set. */
typedef struct TableOptions
{
	const char *table; /* NULL in the options for all tables */
	TargetMode mode;
	List *key; /* of char * */
	const char *version;
	const char *deleted_at;
	bool replica;
	Evolve evolve;
	int max_columns; /* "evolve" adds no column to a table that has this many */
} TableOptions;

typedef struct TargetOptions
{
	TableOptions all;
	List *tables;	/* of TableOptions, each being `all` with that table's overrides applied */
	bool evolves;	/* for some table at least */
	int max_tables; /* "evolve" creates no table in a schema that has this many */
} TargetOptions;

/* Raises an error, with a hint, for a setting or a combination that makes no sense. */
extern TargetOptions *table_options_parse(const Stream *stream, const FormatOptions *format);

/* Whether "evolve" is "tables".  This reads nothing else, and checks nothing. */
extern bool table_options_creates_tables(const Stream *stream);

/* The options for the table of that name. */
extern const TableOptions *table_options_for(const TargetOptions *options, const char *table);

#endif
