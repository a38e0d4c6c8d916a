/*
 * registry.h
 *		Writers' schemas from a Confluent-compatible Schema Registry.
 */
#ifndef KAFKASTREAM_REGISTRY_H
#define KAFKASTREAM_REGISTRY_H

#include "format/avro/avro.h"
#include "format/options.h"

/* As it is framed, padded with zeros: 0 and an id of 4 bytes, or 1 and a GUID of 16. */
typedef struct SchemaId
{
	uint8 bytes[17];
} SchemaId;

/* Returns how many bytes the id at the start takes, or 0 if there is none. */
extern int registry_read_id(const char *bytes, int size, SchemaId *id);

/* The number, or the GUID. */
extern char *registry_id_text(const SchemaId *id);

/* Raises an error unless the server names a registry. */
extern void registry_check(const FormatOptions *options);

/* Whether the server has the option "schema.registry.url". */
extern bool registry_is_named(const FormatOptions *options);

/* Whether the id is that of a JSON Schema.  Raises errors as registry_schema() does. */
extern bool registry_has_json_schema(const FormatOptions *options, const SchemaId *id);

/* Good until the transaction ends.  A registry in trouble raises ERRCODE_KS_RETRY_FOREVER. */
extern const AvroType *registry_schema(const FormatOptions *options, const SchemaId *id);

/* Whether the error says that the registry does not know a schema, which it may yet learn of. */
extern bool registry_lacks_schema(const ErrorData *error);

#endif
