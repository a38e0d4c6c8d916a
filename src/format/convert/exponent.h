/*
 * exponent.h
 *		Limits how many digits the exponents in one document can stand for.
 */
#ifndef KAFKASTREAM_FORMAT_CONVERT_EXPONENT_H
#define KAFKASTREAM_FORMAT_CONVERT_EXPONENT_H

#include "format/convert/convert.h"

#define EXPONENT_MAX_DIGITS 64000000
#define EXPONENT_LARGE 1000
#define EXPONENT_MAX_LARGE_DIGITS 1000000

/* Counts the exponent of a number that has become a numeric.  Raises an error past a limit. */
extern void exponent_count(Source *source, Span number);

/* The same for each number in a literal of an array, a range or a row. */
extern void exponent_count_in_literal(Source *source, Span literal);

#endif
