/*
 * descriptor.h
 *		Protobuf schemas, from the descriptors that protoc writes to a graph of messages.
 *
 * Add each file of a schema, the main one last, and then link them.  The graph has proto2, proto3
 * and editions reduced to what each means for a field, so that nothing else needs to know the
 * syntax.
 *
 * Like the parsers, this makes no PostgreSQL calls, so that a fuzzer can drive it.
 */
#ifndef KAFKASTREAM_FORMAT_PROTOBUF_DESCRIPTOR_H
#define KAFKASTREAM_FORMAT_PROTOBUF_DESCRIPTOR_H

#include "format/value.h"

#define PROTOBUF_NAME_BUCKETS 1024
#define PROTOBUF_MAX_NUMBER ((1 << 29) - 1)

/* Numbered as in descriptor.proto. */
typedef enum ProtobufType
{
	PROTOBUF_DOUBLE = 1,
	PROTOBUF_FLOAT,
	PROTOBUF_INT64,
	PROTOBUF_UINT64,
	PROTOBUF_INT32,
	PROTOBUF_FIXED64,
	PROTOBUF_FIXED32,
	PROTOBUF_BOOL,
	PROTOBUF_STRING,
	PROTOBUF_GROUP, /* a message between two tags: proto2's group, or an edition's DELIMITED */
	PROTOBUF_MESSAGE,
	PROTOBUF_BYTES,
	PROTOBUF_UINT32,
	PROTOBUF_ENUM,
	PROTOBUF_SFIXED32,
	PROTOBUF_SFIXED64,
	PROTOBUF_SINT32,
	PROTOBUF_SINT64
} ProtobufType;

/* The low three bits of a tag. */
typedef enum ProtobufWire
{
	WIRE_VARINT,
	WIRE_FIXED64,
	WIRE_SIZED,
	WIRE_GROUP,
	WIRE_GROUP_END,
	WIRE_FIXED32
} ProtobufWire;

/* A message that stands for one value.  Its fields are exactly those listed, numbered from 1. */
typedef enum ProtobufKnown
{
	KNOWN_NONE,
	KNOWN_WRAPPER,		  /* one field: Int32Value and the like, a Struct's map, a ListValue */
	KNOWN_VALUE,		  /* google.protobuf.Value: null, number, string, bool, struct or list */
	KNOWN_TIMESTAMP,	  /* int64 seconds, int32 nanos */
	KNOWN_DURATION,		  /* int64 seconds, int32 nanos */
	KNOWN_DATE,			  /* int32 year, month, day */
	KNOWN_TIME,			  /* int32 hours, minutes, seconds, nanos */
	KNOWN_DECIMAL,		  /* Confluent's: bytes value, uint32 precision, int32 scale */
	KNOWN_SCALED_DECIMAL, /* Debezium's VariableScaleDecimal: int32 scale, bytes value */
} ProtobufKnown;

/* Every name below is UTF-8 and ends with a NUL. */
typedef struct ProtobufSymbol
{
	const char *name;
	uint32_t name_size;
	int32_t number;
} ProtobufSymbol;

typedef struct ProtobufEnum
{
	bool is_closed; /* a writer may use no other numbers */
	bool is_null;	/* google.protobuf.NullValue */
	uint32_t symbol_count;
	ProtobufSymbol *symbols; /* by number; aliases in the order of their declaration */
} ProtobufEnum;

typedef struct ProtobufField
{
	const char *name; /* an extension's is its full name in brackets, as in Protobuf's JSON */
	uint32_t name_size;
	uint32_t number;
	uint8_t type; /* a ProtobufType */
	uint8_t wire; /* the ProtobufWire of one value */
	bool is_repeated;
	bool is_map;	   /* repeated, and `message` has a key and a value as its two fields */
	bool is_packed;	   /* how to write it; a reader takes both forms */
	bool is_required;  /* proto2's */
	bool has_presence; /* absent means null, and not zero.  Never set with `is_repeated` */
	int32_t oneof;	   /* below the message's `oneof_count`, or -1; proto3's "optional" has -1 */
	const struct ProtobufMessage *message; /* of a PROTOBUF_MESSAGE or PROTOBUF_GROUP */
	const ProtobufEnum *enumeration;	   /* of a PROTOBUF_ENUM */

	/* From the option confluent.field_meta, which Kafka Connect's converter writes. */
	bool is_small; /* an integer of 8 or 16 bits */
	bool has_scale;
	int16_t scale;	   /* of a decimal */
	int16_t precision; /* of a decimal, or 0 */
} ProtobufField;

typedef struct ProtobufMessage
{
	const char *name; /* in full, with no dot in front */
	uint8_t known;	  /* a ProtobufKnown */
	bool is_map_entry;
	uint32_t oneof_count;
	uint32_t field_count;
	ProtobufField *fields; /* by number */

	/* Its place in its file.  The indexes from the outermost message down are a registry's path. */
	const struct ProtobufMessage *parent; /* NULL at the top */
	uint32_t index;
	uint32_t nested_count;
	struct ProtobufMessage **nested;
} ProtobufMessage;

/* Start from zeros and an allocator.  Nothing in it points into the bytes that were added. */
typedef struct ProtobufSchema
{
	Allocator allocator;
	ProtobufMessage file; /* its `nested` are the messages of the file that was added last */

	/* After a failure. */
	const char *error;
	const char *culprit; /* a name, or NULL */

	struct ProtobufName *names[PROTOBUF_NAME_BUCKETS];
	struct ProtobufName *unlinked;
	struct ProtobufDraft *extensions;
	size_t allocated;
} ProtobufSchema;

/*
 * These add a FileDescriptorProto, or each file of a FileDescriptorSet.  They return false after a
 * failure.  What they take from `scratch` can be freed when they return.  protobuf_add_file() takes
 * the earlier files for imports, of which the schema keeps only the types that it uses.
 */
extern bool protobuf_add_file(ProtobufSchema *schema, Allocator scratch, const char *bytes,
							  size_t size);
extern bool protobuf_add_set(ProtobufSchema *schema, Allocator scratch, const char *bytes,
							 size_t size);

/* Call this once, after the last file.  Google's and Confluent's common types need no file. */
extern bool protobuf_link(ProtobufSchema *schema);

/* The message with this full name, or NULL. */
extern const ProtobufMessage *protobuf_find_message(const ProtobufSchema *schema, const char *name);

/* One step of a registry's path, which starts at &schema->file.  NULL if there is none. */
extern const ProtobufMessage *protobuf_nested_message(const ProtobufMessage *outer, uint64_t index);

#endif
