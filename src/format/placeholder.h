/*
 * placeholder.h
 *		Debezium's placeholder for a large value that an update left alone, and that it did not
 * send.
 */
#ifndef KAFKASTREAM_FORMAT_PLACEHOLDER_H
#define KAFKASTREAM_FORMAT_PLACEHOLDER_H

#include "format/convert/convert.h"

extern bool placeholder_matches(const FormatOptions *options, const Value *value);

#endif
