/*
 * reader.h
 *		A record's key or value to parsed values: framing, encoding, format and Connect's envelope.
 */
#ifndef KAFKASTREAM_READER_H
#define KAFKASTREAM_READER_H

#include "format/csv/lines.h"
#include "format/document_cache.h"
#include "format/envelope.h"
#include "format/registry.h"

typedef struct KnownSchema
{
	SchemaId id;
	const AvroType *type;
} KnownSchema;

typedef struct Reader
{
	Source source;
	Format format;
	bool unread; /* reader_next() has yet to return the parsed value */
	Span json;	 /* the JSON text of the value, or empty if it came from anything else */

	DocumentCache *cache; /* NULL if its values are not shared */
	Lines *lines;
	ConnectSchema connect;
	KnownSchema schemas[8]; /* by the last byte of the id */
} Reader;

/* `fields` are the columns to be filled, or NULL. */
extern Reader *reader_create(const FormatOptions *options, RecordField field, Format format,
							 const Fields *fields);

/*
 * Returns false for a null key or a tombstone.  What it allocates in the current memory context
 * must last until the final reader_next().
 */
extern bool reader_open(Reader *reader, const Record *record);

/* NULL after the last value.  Only CSV can give none, or several. */
extern const Value *reader_next(Reader *reader);

/* The record's last header of this name. */
extern bool reader_find_header(const Record *record, const char *name, RecordHeader *result);

#endif
