/*
 * names.h
 *		Compares names that differ only in style, such as "userId" and "user_id".
 */
#ifndef KAFKASTREAM_FORMAT_NAMES_H
#define KAFKASTREAM_FORMAT_NAMES_H

#include "mb/pg_wchar.h"

#include "format/convert/convert.h"

/* A longer name matches no column, whatever the database's encoding. */
#define NAMES_MAX_BYTES (NAMEDATALEN * MAX_CONVERSION_GROWTH)
#define NAMES_FOLDED_BYTES (NAMES_MAX_BYTES * 4)

/*
 * Writes the folded name to `buffer`, of NAMES_FOLDED_BYTES.  A name that no column could have is
 * returned as it is.
 */
extern Span names_fold(const char *name, size_t size, char *buffer);

extern bool names_alike(Span a, Span b);

/* Whether the name starts with words that are like `prefix`, and goes on: "user_id" and "user". */
extern bool names_has_prefix(const char *name, Span prefix);

/* The name that "flatten" gives a field inside another: "user" and "id" make "user_id". */
extern Span names_join(Span outer, Span inner);

/*
 * The name, in lower snake case and the database's encoding, for a new column or table that this
 * name will match: "userID" gives user_id.  A name that no field could fill, such as xmin or
 * kafka_offset, gets a final underscore.  Returns NULL if there can be none, as for an empty name
 * or one that is too long.
 */
extern char *names_for_sql(Span name);

static inline bool
names_equal(Span a, Span b)
{
	return a.size == b.size && value_bytes_equal(a.bytes, b.bytes, a.size);
}

/* The name of an object's field. */
static inline Span
names_of_field(const Value *field)
{
	return (Span) {field->name, (int) field->name_size};
}

#endif
