/*
 * envelope.h
 *		Kafka Connect's schema around a JSON value.
 */
#ifndef KAFKASTREAM_ENVELOPE_H
#define KAFKASTREAM_ENVELOPE_H

#include "format/avro/avro.h"
#include "format/convert/convert.h"

/* The last Connect schema that was seen.  Start from zeros and `parent`. */
typedef struct ConnectSchema
{
	MemoryContext parent;
	MemoryContext context;
	Span prefix; /* a record's text up to its payload; empty if it came in another order */
	const struct ConnectType *type;
} ConnectSchema;

/*
 * Parses just the payload of text that starts as the last record did.  Returns false if the caller
 * must parse the whole text.
 */
extern bool envelope_parse_known(ConnectSchema *schema, Source *source, Span text);

/*
 * If the document parsed from `text` is a schema and a payload, leaves only the payload, with the
 * schema's logical types.  Returns false for any other document.
 */
extern bool envelope_unwrap(ConnectSchema *schema, Source *source, Span text);

/*
 * The last schema as the Avro type that says the same, in the current memory context.  It points at
 * the schema's names.  A type that the schema does not state is NULL.
 */
extern const AvroType *envelope_as_avro(const ConnectSchema *schema);

/* A hash of all that envelope_as_avro() returns, or 0 if that is NULL. */
extern uint64 envelope_schema_hash(const ConnectSchema *schema);

#endif
