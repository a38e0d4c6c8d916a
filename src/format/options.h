/*
 * options.h
 *		A stream's format settings, checked and in the form that the decoders use.
 */
#ifndef KAFKASTREAM_FORMAT_OPTIONS_H
#define KAFKASTREAM_FORMAT_OPTIONS_H

#include "pgtime.h"

#include "format/csv/csv.h"
#include "format/decoder.h"

#define OPTION_UNSET PG_INT16_MIN

/* An epoch unit is the number of decimal places of a second, or this. */
#define UNIT_DAYS (-1)

typedef enum Format
{
	FORMAT_JSON,
	FORMAT_CSV,
	FORMAT_AVRO,
	FORMAT_TEXT
} Format;

typedef enum Envelope
{
	ENVELOPE_NONE,
	ENVELOPE_CONNECT,
	ENVELOPE_DEBEZIUM
} Envelope;

typedef enum Header
{
	HEADER_NONE,
	HEADER_FIRST_LINE,
	HEADER_SKIP
} Header;

typedef enum Binary
{
	BINARY_BASE64,
	BINARY_HEX,
	BINARY_TEXT
} Binary;

/* The options that can differ by column.  Each may be OPTION_UNSET. */
typedef struct ColumnOptions
{
	int epoch_unit;
	int decimal_scale;
	int binary;
} ColumnOptions;

/* Strings are UTF-8, as the records are. */
typedef struct FormatOptions
{
	Format format;
	Format key_format;
	bool key_format_stated;
	Envelope envelope;
	List *server_options;
	struct DocumentCache *documents;

	const Value *paths;
	const Value *columns;
	const Value *epoch_unit;
	const Value *decimal_scale;
	const Value *binary;

	bool strip_nul;
	bool refuse_unknown_fields;
	bool ignore_tombstones;
	bool single_partition;
	bool decimal_strings;
	int encoding;
	int date_order;	 /* DATEORDER_*, or OPTION_UNSET */
	pg_tz *timezone; /* NULL if not stated */
	char decimal_separator;
	const char *thousands_separator; /* NULL if there is none */
	const char *unavailable_value;
	CsvDialect csv;
	Header header;
} FormatOptions;

/* Raises an error, with a hint, for a setting or a combination that makes no sense. */
extern FormatOptions *options_parse(const FormatSettings *settings);

/* `column` is UTF-8, or NULL for a value that goes into no column. */
extern ColumnOptions options_for_column(const FormatOptions *options, const char *column);

/* The value of a server or user mapping option, or NULL. */
extern const char *options_of_server(const FormatOptions *options, const char *name);

#endif
