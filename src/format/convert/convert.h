/*
 * convert.h
 *		A parsed value to a Datum of a given type, the same way for every format.
 *
 * The rule throughout: what can be read in two ways is refused, with a hint naming the option that
 * settles it.
 */
#ifndef KAFKASTREAM_FORMAT_CONVERT_CONVERT_H
#define KAFKASTREAM_FORMAT_CONVERT_CONVERT_H

#include "utils/builtins.h"

#include "format/options.h"

/* What a conversion needs to know about the document that it reads. */
typedef struct Source
{
	const FormatOptions *options;
	RecordField field;
	Document document;
	uint64 serial;				   /* counts the values that have been read into it */
	bool text_needs_care;		   /* it may hold a NUL, or need another encoding */
	const Value *volatile current; /* the value that an error raised now would be about */
} Source;

typedef struct Converter Converter;

/* How to fill one column, array element or field of a composite. */
struct Converter
{
	Datum (*convert)(Converter *converter, Source *source, const Value *value);
	Oid declared_type;
	Oid type; /* under any domains */
	int32 typmod;
	char category; /* pg_type.typcategory */
	ColumnOptions column;
	MemoryContext context;

	FmgrInfo input; /* looked up at its first use */
	Oid input_parameter;
	void *domain_state;

	struct Fields *fields; /* of a composite */
	Converter *element;	   /* of an array */
	int16 length;
	bool by_value;
	char alignment;
};

/* Text or bytes, with no terminating NUL. */
typedef struct Span
{
	const char *bytes;
	int size;
} Span;

static inline Span
span_of_string(const char *string)
{
	return (Span) {string, (int) strlen(string)};
}

/* For a value that has bytes, such as a string or a number. */
static inline Span
span_of_value(const Value *value)
{
	return (Span) {value->bytes, (int) value->size};
}

/* Allocates in the memory context that is current now. */
extern Allocator convert_allocator(void);

/* Needs a transaction.  The converter and its caches live in the current memory context. */
extern Converter *convert_create(const FormatOptions *options, Oid type, int32 typmod,
								 ColumnOptions column);

/* A `value` of NULL gives SQL NULL, if the type allows it.  The result shares no memory with it. */
extern Datum convert_value(Converter *converter, Source *source, const Value *value, bool *isnull);

static inline void
convert_check_domain(Converter *converter, Datum datum, bool isnull)
{
	if (converter->declared_type != converter->type)
		domain_check(datum, isnull, converter->declared_type, &converter->domain_state,
					 converter->context);
}

/* These call the type's input function: on the value rendered as text, or on a C string. */
extern Datum convert_by_input(Converter *converter, Source *source, const Value *value);
extern Datum convert_string(Converter *converter, const char *string);

/*
 * convert_text() turns UTF-8 from the document into text for this database.  Its slow path,
 * convert_careful_text(), refuses or strips NULs and converts the encoding.
 */
extern Span convert_careful_text(Source *source, const char *bytes, int size);

static inline Span
convert_text(Source *source, const char *bytes, int size)
{
	return source->text_needs_care ? convert_careful_text(source, bytes, size)
								   : (Span) {bytes, size};
}

/* Raises an error for a NUL in the text, or removes it if the option `nul` says so. */
extern Span convert_strip_nul(Source *source, Span text);

/* Any value as text for this database: an array or an object as JSON. */
extern Span convert_as_text(Source *source, const Value *value);

/* Blames errors on this value, unless it lies in embedded JSON and so has no path of its own. */
static inline void
convert_point_at(Source *source, const Value *value)
{
	if (value_is_in(&source->document, value))
		source->current = value;
}

/* The text without spaces at either end, no-break spaces included. */
extern Span convert_trim(const char *bytes, int size);

/* The bytes that a string holds in base64.  Returns false if the string is not base64. */
extern bool convert_base64(const Value *value, Value *decoded);

/* Any bytes, shortened and escaped so that a message can quote them. */
extern char *convert_printable(const char *bytes, size_t size);

/* Raises "cannot read VALUE as TYPE".  `hint` may be NULL. */
extern _Noreturn void convert_refuse(Converter *converter, const Value *value, const char *hint);

/* Raises the error for a document whose parser set `over_limit`. */
extern _Noreturn void convert_refuse_limit(const Document *document);

/* Call this in PG_CATCH: it throws the error again, naming the field if one was being read. */
extern _Noreturn void convert_rethrow(Source *source, MemoryContext context);

#endif
