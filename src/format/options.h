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

/* An epoch unit is a number of decimal places of a second (3 for milliseconds), or UNIT_DAYS. */
#define UNIT_DAYS (-1)

typedef enum Format
{
	FORMAT_JSON,
	FORMAT_CSV,
	FORMAT_AVRO,
	FORMAT_PROTOBUF,
	FORMAT_TEXT,

	/* The big-endian bytes of Kafka's own serializers. */
	FORMAT_LONG,
	FORMAT_INTEGER,
	FORMAT_DOUBLE
} Format;

/* What the producer wraps around a row. */
typedef enum Envelope
{
	ENVELOPE_NONE,
	ENVELOPE_CONNECT,

	/* The envelopes of change events; see event.c. */
	ENVELOPE_DEBEZIUM,
	ENVELOPE_FLATTENED,
	ENVELOPE_MAXWELL,
	ENVELOPE_CANAL
} Envelope;

typedef enum UnknownFields
{
	UNKNOWN_FIELDS_IGNORE,
	UNKNOWN_FIELDS_ERROR,
	UNKNOWN_FIELDS_STRICT
} UnknownFields;

/* The CSV option "header". */
typedef enum Header
{
	HEADER_NONE,
	HEADER_FIRST_LINE,
	HEADER_SKIP
} Header;

/* How a string spells the bytes of a bytea column. */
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
	int parse_json;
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
	bool has_event_time;

	/* These options are kept as the user wrote them, once checked.  NULL if not set. */
	const Value *paths;
	const Value *columns;
	const Value *epoch_unit;
	const Value *decimal_scale;
	const Value *binary;
	const Value *parse_json;
	const Value *rows;

	/* Schemas that take the registry's place; writer_schema.c checks them. */
	const Value *descriptor_set;
	const Value *value_schema; /* "schema" for Avro, or "message" for Protobuf */
	const Value *key_schema;   /* "key_schema" or "key_message" */

	bool strip_nul;
	UnknownFields unknown_fields;
	bool flatten;
	bool ignore_tombstones;
	bool single_partition;
	bool decimal_strings;
	int encoding;
	int date_order;	 /* DATEORDER_*, or OPTION_UNSET */
	pg_tz *timezone; /* NULL if not stated */
	char decimal_separator;
	const char *thousands_separator; /* NULL if there is none */
	const char *unavailable_value;
	bool unavailable_value_stated;
	const char *json_null; /* the string that stands for NULL in JSON, or NULL */
	CsvDialect csv;
	Header header;
} FormatOptions;

/* Raises an error, with a hint, for a setting or a combination that makes no sense. */
extern FormatOptions *options_parse(const FormatSettings *settings);

/*
 * A copy of the settings whose readers do not share parsed documents with the other stages.  It is
 * for a reader that seldom parses, so that the others need not keep their documents for it.
 */
extern FormatSettings *options_unshared(const FormatSettings *settings);

/* Whether records describe changes to rows (inserts, updates and deletes), and are not rows. */
static inline bool
options_has_change_events(const FormatOptions *options)
{
	return options->envelope >= ENVELOPE_DEBEZIUM;
}

/* The same for a stream's `envelope` setting. */
extern bool options_is_change_envelope(const char *name);

/* Whether Kafka Connect wrote the records, so that its ways of spelling values apply. */
static inline bool
options_is_from_connect(const FormatOptions *options)
{
	return options->envelope == ENVELOPE_CONNECT || options->envelope == ENVELOPE_DEBEZIUM ||
		   options->envelope == ENVELOPE_FLATTENED;
}

/* Whether a key or a value in this format is a single value, with no fields. */
static inline bool
options_is_scalar_format(Format format)
{
	return format >= FORMAT_TEXT;
}

/* Whether a key or a value in this format can be read only with the schema that wrote it. */
static inline bool
options_needs_schema(Format format)
{
	return format == FORMAT_AVRO || format == FORMAT_PROTOBUF;
}

/* As the user writes them in the stream's settings. */
extern const char *options_format_name(Format format);
extern const char *options_envelope_name(const FormatOptions *options);

/* `column` is UTF-8, or NULL for a value that goes into no column. */
extern ColumnOptions options_for_column(const FormatOptions *options, const char *column);

/* The value of a server or user mapping option, or NULL. */
extern const char *options_of_server(const FormatOptions *options, const char *name);

#endif
