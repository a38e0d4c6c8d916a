/*
 * writer_schema.c
 *		Which schema an Avro or Protobuf key or value was written with.
 *
 * Either format_options give one schema for all records, or each record names its own by a
 * registry's id (framing.c).  A Protobuf schema is a whole file, so the id is followed by indexes
 * that choose a message in it.  Recent schemas are kept here, because a lookup in the registry's
 * cache hashes the credentials.
 *
 * No Protobuf message starts with the byte 0 or 1, as a registry's framing does.  So a stream with
 * "descriptor_set" can pass over that framing, and reads records with or without it.  Avro can
 * start with any byte, so the option "schema" is only for records without framing.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/memutils.h"

#include "format/framing.h"
#include "format/json/json.h"
#include "format/names.h"
#include "format/protobuf/as_avro.h"
#include "format/protobuf/protobuf.h"
#include "format/registry_client.h"
#include "format/writer_schema.h"

#define DESCRIPTOR_SET_HINT "Use the file that protoc --include_imports -o writes, in base64."

/* The last message that was restated as Avro.  A new schema is asked about once for each column. */
typedef struct Restatement
{
	MemoryContext parent;
	MemoryContext context; /* made at the first use */
	const ProtobufMessage *message;
	const AvroType *type;
} Restatement;

/* `culprit` is a name to quote after the reason, or has no bytes. */
static _Noreturn void
refuse_option(const Value *option, const char *reason, Span culprit, const char *hint)
{
	if (culprit.bytes)
		reason = psprintf("%s: \"%s\"", reason, convert_printable(culprit.bytes, culprit.size));
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("cannot use \"%s\" in format_options: %s",
				   convert_printable(option->name, option->name_size), reason),
			errhint("%s", hint));
}

/* A schema is JSON, and may also be given as a string that holds that JSON. */
static const AvroType *
compile_avro(const Value *option)
{
	AvroCompiler compiler = {.allocator = convert_allocator()};
	Document inner = {.allocator = convert_allocator()};
	bool is_quoted =
		option->kind == VALUE_STRING && json_parse(&inner, option->bytes, option->size);
	const AvroType *type = avro_compile(&compiler, is_quoted ? inner.values : option);

	if (!type)
		refuse_option(option, compiler.error,
					  compiler.culprit ? span_of_value(compiler.culprit) : (Span){0},
					  "Use the Avro schema that the producer writes with, as in its .avsc file.");
	return type;
}

/* Takes line breaks too, since encode() and the program base64 both write them. */
static bool
decode_base64(const Value *string, Value *decoded)
{
	char *digits = palloc(string->size);
	Value joined = {.bytes = digits};

	for (uint32 i = 0; i < string->size; i++)
	{
		if (!json_is_space(string->bytes[i]))
			digits[joined.size++] = string->bytes[i];
	}
	return convert_base64(&joined, decoded);
}

static const ProtobufSchema *
compile_descriptor_set(const Value *option)
{
	ProtobufSchema *schema = palloc0(sizeof(ProtobufSchema));
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext scratch =
		AllocSetContextCreate(caller, "kafkastream descriptor", ALLOCSET_DEFAULT_SIZES);
	Value set;

	schema->allocator = convert_allocator();
	MemoryContextSwitchTo(scratch);
	if (option->kind != VALUE_STRING || !decode_base64(option, &set))
		schema->error = "it is not a string in base64";
	else if (set.size == 0)
		schema->error = "it is empty";
	else if (protobuf_add_set(schema, convert_allocator(), set.bytes, set.size))
		(void) protobuf_link(schema);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);

	if (schema->error)
		refuse_option(option, schema->error,
					  (Span){schema->culprit, schema->culprit ? (int) strlen(schema->culprit) : 0},
					  DESCRIPTOR_SET_HINT);
	return schema;
}

static const ProtobufMessage *
find_message(const ProtobufSchema *schema, const Value *name)
{
	const char *hint = "Give the message's full name, with its package.";
	const ProtobufMessage *message;

	if (schema->file.nested_count > 0)
	{
		const char *first = schema->file.nested[0]->name;

		hint = psprintf("Give the message's full name, such as \"%s\".",
						convert_printable(first, strlen(first)));
	}
	if (name->kind != VALUE_STRING)
		refuse_option(name, "it is not a string", (Span){0}, hint);
	if (!(message = protobuf_find_message(schema, pnstrdup(name->bytes, name->size))))
		refuse_option(name, "\"descriptor_set\" has no such message", span_of_value(name), hint);
	return message;
}

void
writer_schema_init(WriterSchema *schema, const FormatOptions *options, RecordField field,
				   Format format)
{
	const Value *option = field == RECORD_KEY ? options->key_schema : options->value_schema;

	schema->is_given = option && options_needs_schema(format);
	if (format == FORMAT_PROTOBUF)
	{
		schema->restatement = palloc0(sizeof(Restatement));
		schema->restatement->parent = CurrentMemoryContext;
	}
	if (option && format == FORMAT_AVRO)
		schema->avro = compile_avro(option);
	else if (option && format == FORMAT_PROTOBUF)
		schema->message = find_message(compile_descriptor_set(options->descriptor_set), option);
}

static void
check_field(const FormatOptions *options, RecordField field, Format format)
{
	const char *key = field == RECORD_KEY ? "key_" : "";
	WriterSchema schema = {0};

	writer_schema_init(&schema, options, field, format);
	if (schema.is_given || !options_needs_schema(format))
		return;
	if (!registry_client_is_named(options))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_PARAMETER),
				errmsg("%sformat '%s' needs the http or https address of a schema registry", key,
					   options_format_name(format)),
				errhint("Set the option \"schema.registry.url\" of the foreign server. Without a "
						"registry, set %s in format_options.",
						psprintf(format == FORMAT_AVRO ? "\"%sschema\""
													   : "\"descriptor_set\" and \"%smessage\"",
								 key)));
	registry_client_check(options);
}

void
writer_schema_check(const FormatOptions *options)
{
	check_field(options, RECORD_VALUE, options->format);
	check_field(options, RECORD_KEY, options->key_format);
}

static _Noreturn void
refuse_unframed(const Source *source, const Record *record, Span bytes, const char *format,
				const char *option)
{
	framing_refuse_foreign_headers(source, record);
	framing_refuse_foreign(source, bytes);
	ereport(ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
			errmsg("invalid %s: neither the first bytes nor a header hold a schema id", format),
			errhint("Check the stream's format. If the producer uses no schema registry, set %s in "
					"format_options.",
					option));
}

/* The entry for `schema->id`, which is empty unless it already has that schema. */
static inline RecentSchema *
find_recent(WriterSchema *schema)
{
	const SchemaId *id = &schema->id;
	RecentSchema *recent =
		&schema->recent[id->bytes[id->bytes[0] ? 16 : 4] % lengthof(schema->recent)];

	if (memcmp(id, &recent->id, sizeof(SchemaId)) != 0)
		*recent = (RecentSchema){*id};
	return recent;
}

Span
writer_schema_find_avro(WriterSchema *schema, const Source *source, const Record *record,
						Span bytes)
{
	RecentSchema *recent;
	int framing;

	if (schema->is_given)
		return bytes;
	if ((framing = framing_find_schema_id(record, source->field, bytes, &schema->id)) < 0)
		refuse_unframed(source, record, bytes, "Avro",
						source->field == RECORD_KEY ? "\"key_schema\"" : "\"schema\"");
	recent = find_recent(schema);
	if (!recent->avro)
		recent->avro = registry_schema(source->options, &schema->id);
	schema->avro = recent->avro;
	return (Span){bytes.bytes + framing, bytes.size - framing};
}

Span
writer_schema_find_protobuf(WriterSchema *schema, const Source *source, const Record *record,
							Span bytes)
{
	const ProtobufMessage *message = NULL;
	Span indexes;
	int framing = framing_find_indexes(record, source->field, bytes, &schema->id, &indexes);
	const char *at = indexes.bytes;

	if (schema->is_given && framing <= 0)
		return bytes;
	if (framing < 0)
		refuse_unframed(source, record, bytes, "Protobuf",
						source->field == RECORD_KEY ? "\"descriptor_set\" and \"key_message\""
													: "\"descriptor_set\" and \"message\"");
	if (!schema->is_given)
	{
		RecentSchema *recent = find_recent(schema);

		if (!recent->protobuf)
			recent->protobuf = registry_protobuf(source->options, &schema->id);
		message = &recent->protobuf->file;
	}
	if (!protobuf_read_indexes(&at, indexes.bytes + indexes.size, &message) ||
		(!message && !schema->is_given))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_BINARY_REPRESENTATION),
			errmsg("invalid Protobuf: the indexes after the id of schema %s lead to no message",
				   registry_id_text(&schema->id)),
			errhint("Check that the producer uses a Confluent-compatible Protobuf serializer."));
	if (message)
		schema->message = message;
	return framing == 0 ? bytes : (Span){at, (int) (bytes.bytes + bytes.size - at)};
}

const char *
writer_schema_hint(const WriterSchema *schema, const Source *source, const Record *record)
{
	const bytea *whole = source->field == RECORD_KEY ? record->key : record->value;

	if (!schema->is_given)
		return psprintf("Check that it was written with schema %s of this registry.",
						registry_id_text(&schema->id));
	framing_refuse_foreign(source, (Span){VARDATA(whole), (int) VARSIZE(whole) - VARHDRSZ});
	if (schema->message)
		return psprintf("Check that it was written as the message \"%s\".",
						convert_printable(schema->message->name, strlen(schema->message->name)));
	return "Check that it was written with exactly the schema in format_options, and without a "
		   "schema registry.";
}

const AvroType *
writer_schema_as_avro(const WriterSchema *schema)
{
	Restatement *last = schema->restatement;
	MemoryContext caller;

	if (!schema->message)
		return schema->avro;
	if (last->message == schema->message)
		return last->type;

	if (!last->context)
		last->context = AllocSetContextCreate(last->parent, "kafkastream restated schema",
											  ALLOCSET_SMALL_SIZES);
	last->message = NULL;
	MemoryContextReset(last->context);
	caller = MemoryContextSwitchTo(last->context);
	last->type = as_avro_message(schema->message);
	last->message = schema->message;
	MemoryContextSwitchTo(caller);
	return last->type;
}

/* The values of a union, a map or a Struct each have fields of their own. */
uint64
writer_schema_hash(const WriterSchema *schema)
{
	const ProtobufMessage *message = schema->message;
	uint64 hash = schema->is_given ? 0 : hash_bytes_extended(schema->id.bytes, sizeof(SchemaId), 0);

	if (message && message->known == KNOWN_NONE)
		return hash_bytes_extended((const uint8 *) message->name, (int) strlen(message->name),
								   hash) |
			   1;
	return schema->avro && schema->avro->kind == AVRO_RECORD ? hash | 1 : 0;
}
