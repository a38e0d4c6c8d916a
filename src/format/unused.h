/*
 * unused.h
 *		Finds the fields of an object that fill no column, and checks them.
 */
#ifndef KAFKASTREAM_FORMAT_UNUSED_H
#define KAFKASTREAM_FORMAT_UNUSED_H

#include "format/convert/fields.h"

typedef struct UnusedField
{
	const Value *value;
	const struct UnusedField *parent; /* what it is inside, or NULL for a field of the row itself */
	bool is_inner; /* it is, or is inside, a field that a path or "flatten" reads into */
} UnusedField;

typedef void (*UnusedCallback)(void *argument, const UnusedField *field);

/* Calls back for each unused field of an object whose fields have just been matched. */
extern void unused_visit(const Fields *fields, const FormatOptions *options, const Value *object,
						 UnusedCallback callback, void *argument);

/* Raises an error if the object is a known envelope, and nothing takes the rows inside it. */
extern void unused_check_envelope(const Fields *fields, const Source *source, const Value *object);

/* Applies "unknown_fields" to an object whose fields have just been matched. */
extern void unused_check_fields(const Fields *fields, Source *source, const Value *object);

/* For a value that fills no column at all. */
extern _Noreturn void unused_refuse_value(const Value *value);

#endif
