/*
 * unused.h
 *		Checks on the fields of an object that fill no column.
 */
#ifndef KAFKASTREAM_FORMAT_UNUSED_H
#define KAFKASTREAM_FORMAT_UNUSED_H

#include "format/convert/fields.h"

/* Raises an error if the object is a known envelope, and nothing takes the rows inside it. */
extern void unused_check_envelope(const Fields *fields, const Source *source, const Value *object);

/* Applies "unknown_fields" to an object whose fields have just been matched. */
extern void unused_check_fields(const Fields *fields, Source *source, const Value *object);

/* For a value that fills no column at all. */
extern _Noreturn void unused_refuse_value(const Value *value);

#endif
