/*
 * known.h
 *		The Protobuf messages that stand for a time or a decimal, as values with a logical type.
 */
#ifndef KAFKASTREAM_FORMAT_PROTOBUF_KNOWN_H
#define KAFKASTREAM_FORMAT_PROTOBUF_KNOWN_H

#include "format/protobuf/descriptor.h"

/* The limits that Google's definitions state: the years 1 to 9999, and 10,000 years. */
#define FIRST_SECOND (-62135596800)
#define LAST_SECOND 253402300799
#define LONGEST_DURATION 315576000000

/* LOGICAL_NONE for a message that stands for neither. */
extern Logical known_logical(ProtobufKnown known);

/*
 * Turns a parsed message, which its fields follow, into the value that it stands for.  Returns
 * false, and changes nothing, if the fields are out of range.
 */
extern bool known_collapse(ProtobufKnown known, Value *object);

#endif
