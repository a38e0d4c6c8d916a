/*
 * outline.h
 *		The names and SQL types that would hold a value, from its schema or from the value itself.
 */
#ifndef KAFKASTREAM_FORMAT_OUTLINE_H
#define KAFKASTREAM_FORMAT_OUTLINE_H

#include "format/reader.h"

typedef struct Outline
{
	Span name; /* of the field, in UTF-8 */

	/*
	 * A built-in type that takes the value with nothing lost, and with no format option.  It has no
	 * length or precision.  InvalidOid if the type is not clear, as for a null without a schema.
	 * Print it with format_type_with_typemod(type, -1), since a plain "bit" would mean bit(1).
	 */
	Oid type;
	bool is_declared; /* the type comes from a schema */

	/* For a struct or an object, whose own type is jsonb: an Outline of each field, in order. */
	List *fields;
} Outline;

/*
 * Describes the value that reader_next() last returned, or one inside it, such as a change event's
 * row.  The result is in the current memory context, and does not point into the document.  The
 * reader must not share its documents.
 */
extern Outline *outline_of(const Reader *reader, const Value *value);

/* The type that outline_of() gives a value that has no schema. */
extern Oid outline_type_of(const Value *value);

/* MySQL's TIME has the schema of a time of day, but can also be negative or last for days. */
extern bool outline_exceeds_day(const Value *value);

/* A type that takes the values of both types.  Either may be InvalidOid, for no values. */
extern Oid outline_common_type(Oid a, Oid b);

/*
 * A number that stands for the schema of the reader's last value, or 0 if that has none.  It is
 * cheap enough to call for each record.  The reader must not share its documents.
 */
extern uint64 outline_schema_id(const Reader *reader);

#endif
