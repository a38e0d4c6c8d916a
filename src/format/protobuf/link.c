/*
 * link.c
 *		A Protobuf schema's names, and the step that turns each field's type name into its type.
 *
 * protoc writes every type name in full, with a dot in front.  Karapace writes what the .proto file
 * has: a name relative to the message, or "map<string, int32>", and it does not say whether the
 * name is a message's or an enum's.  We therefore resolve names by protoc's own rule, from the
 * innermost scope outwards.  The types in builtin.c are written the same way, and are defined when
 * a field first needs them.
 */
#include <stdio.h>
#include <stdlib.h>

#include "format/protobuf/builtin.h"
#include "format/protobuf/link.h"

#define MAX_BUCKET_LENGTH 256

/* Each full name repeats its scope, so a small file could otherwise take gigabytes. */
#define MAX_SCHEMA_BYTES (64 * 1024 * 1024)

static const struct
{
	const char *name;
	ProtobufWire wire;
} types[PROTOBUF_SINT64 + 1] = {
	[PROTOBUF_DOUBLE] = {"double", WIRE_FIXED64},
	[PROTOBUF_FLOAT] = {"float", WIRE_FIXED32},
	[PROTOBUF_INT64] = {"int64", WIRE_VARINT},
	[PROTOBUF_UINT64] = {"uint64", WIRE_VARINT},
	[PROTOBUF_INT32] = {"int32", WIRE_VARINT},
	[PROTOBUF_FIXED64] = {"fixed64", WIRE_FIXED64},
	[PROTOBUF_FIXED32] = {"fixed32", WIRE_FIXED32},
	[PROTOBUF_BOOL] = {"bool", WIRE_VARINT},
	[PROTOBUF_STRING] = {"string", WIRE_SIZED},
	[PROTOBUF_GROUP] = {NULL, WIRE_GROUP},
	[PROTOBUF_MESSAGE] = {NULL, WIRE_SIZED},
	[PROTOBUF_BYTES] = {"bytes", WIRE_SIZED},
	[PROTOBUF_UINT32] = {"uint32", WIRE_VARINT},
	[PROTOBUF_ENUM] = {NULL, WIRE_VARINT},
	[PROTOBUF_SFIXED32] = {"sfixed32", WIRE_FIXED32},
	[PROTOBUF_SFIXED64] = {"sfixed64", WIRE_FIXED64},
	[PROTOBUF_SINT32] = {"sint32", WIRE_VARINT},
	[PROTOBUF_SINT64] = {"sint64", WIRE_VARINT},
};

bool
link_fail(ProtobufSchema *schema, const char *error, const char *culprit)
{
	if (!schema->error)
	{
		schema->error = error;
		schema->culprit = culprit;
	}
	return false;
}

void *
link_allocate(ProtobufSchema *schema, size_t size)
{
	schema->allocated += size;
	return memset(schema->allocator.resize(schema->allocator.owner, NULL, size + 1), 0, size + 1);
}

bool
link_has_room(ProtobufSchema *schema)
{
	return schema->allocated < MAX_SCHEMA_BYTES || link_fail(schema, "it is too large", NULL);
}

char *
link_join(ProtobufSchema *schema, const char *scope, const char *name, size_t size)
{
	size_t start = scope[0] ? strlen(scope) + 1 : 0;
	char *joined = link_allocate(schema, start + size);

	if (start > 0)
		sprintf(joined, "%s.", scope);
	memcpy(joined + start, name, size);
	return joined;
}

static uint32_t
bucket_of(const char *name)
{
	uint32_t hash = 0;

	while (*name)
		hash = hash * 31 + (unsigned char) *name++;
	return hash % PROTOBUF_NAME_BUCKETS;
}

static ProtobufName *
find_name(const ProtobufSchema *schema, const char *name)
{
	ProtobufName *entry = schema->names[bucket_of(name)];

	while (entry && strcmp(entry->message.name, name) != 0)
		entry = entry->next;
	return entry;
}

static void
enqueue(ProtobufSchema *schema, ProtobufName *entry)
{
	entry->is_deferred = false;
	entry->next_unlinked = schema->unlinked;
	schema->unlinked = entry;
}

/*
 * An imported file may use types that we cannot find, in messages that no record holds.  Buf's
 * validate.proto, for example, uses an enum of descriptor.proto, which a registry never sends.
 */
void
link_defer(ProtobufSchema *schema)
{
	for (; schema->unlinked; schema->unlinked = schema->unlinked->next_unlinked)
		schema->unlinked->is_deferred = true;
}

/* A message that will be linked, but that no name finds yet. */
static ProtobufName *
create_name(ProtobufSchema *schema, const char *name)
{
	ProtobufName *entry = link_allocate(schema, sizeof(ProtobufName));

	entry->message.name = name;
	enqueue(schema, entry);
	return entry;
}

static ProtobufDraft *
add_draft(ProtobufSchema *schema, ProtobufName *owner, uint32_t number, const char *name,
		  const char *type_name)
{
	ProtobufDraft *draft = link_allocate(schema, sizeof(ProtobufDraft));

	draft->field = (ProtobufField){name, (uint32_t) strlen(name), number, .oneof = -1};
	draft->scope = owner->message.name;
	draft->type_name = type_name;
	draft->next = owner->drafts;
	owner->drafts = draft;
	return draft;
}

/* Copies the text up to the character `end`, and steps past that. */
static char *
take_word(ProtobufSchema *schema, const char **at, char end)
{
	const char *start = *at;

	*at = strchr(start, end) + 1;
	return link_join(schema, "", start, *at - 1 - start);
}

static void
fill_builtin(ProtobufSchema *schema, ProtobufName *entry, const Builtin *builtin)
{
	entry->message.known = builtin->known;
	for (const char *at = builtin->fields; at && *at;)
	{
		uint32_t number = (uint32_t) strtoul(take_word(schema, &at, ' '), NULL, 10);
		const char *name = take_word(schema, &at, ' ');
		int label = strchr("*?|", *at) ? *at++ : 0;
		ProtobufDraft *draft = add_draft(schema, entry, number, name, take_word(schema, &at, ';'));

		draft->field.is_repeated = label == '*';
		draft->field.has_presence = label == '?';
		draft->field.oneof = label == '|' ? 0 : -1;
	}
	if (builtin->symbols)
	{
		ProtobufEnum *result = entry->enumeration = link_allocate(schema, sizeof(ProtobufEnum));

		result->symbols = link_allocate(schema, strlen(builtin->symbols) * sizeof(ProtobufSymbol));
		for (const char *at = builtin->symbols; *at; result->symbol_count++)
		{
			const char *name = take_word(schema, &at, ' ');

			result->symbols[result->symbol_count] =
				(ProtobufSymbol){name, (uint32_t) strlen(name), (int32_t) result->symbol_count};
		}
	}
}

/*
 * A name may be defined again, since the references of a registry's schema can hold two copies of
 * one file.  The later definition comes first in its bucket, and so hides the earlier one.
 */
ProtobufName *
link_define(ProtobufSchema *schema, const char *name)
{
	ProtobufName **bucket = &schema->names[bucket_of(name)];
	const Builtin *builtin = builtin_find(name);
	ProtobufName *entry;
	int length = 0;

	for (entry = *bucket; entry; entry = entry->next)
		length++;
	if (length == MAX_BUCKET_LENGTH || strlen(name) > LINK_MAX_NAME_BYTES)
	{
		link_fail(schema, "it defines too many types, or nests them too deeply", NULL);
		return NULL;
	}
	entry = create_name(schema, name);
	entry->next = *bucket;
	*bucket = entry;
	if (builtin && builtin->known != KNOWN_NONE)
		fill_builtin(schema, entry, builtin);
	return entry;
}

static ProtobufName *
find_or_build(ProtobufSchema *schema, const char *name)
{
	ProtobufName *entry = find_name(schema, name);
	const Builtin *builtin = entry ? NULL : builtin_find(name);

	if (!builtin)
		return entry;
	entry = link_define(schema, builtin->name);
	if (entry && builtin->known == KNOWN_NONE)
		fill_builtin(schema, entry, builtin);
	return entry;
}

/* In the scope "a.b", the name "T" is the first that exists of a.b.T, a.T and T. */
static ProtobufName *
resolve(ProtobufSchema *schema, const char *scope, const char *name)
{
	char full[2 * LINK_MAX_NAME_BYTES + 2];
	int size = (int) strlen(scope);

	if (name[0] == '.')
		return find_or_build(schema, name + 1);
	while (size > 0 && link_has_room(schema))
	{
		ProtobufName *entry;

		/* A try counts as memory, so that the one limit also bounds the time. */
		schema->allocated += snprintf(full, sizeof(full), "%.*s.%s", size, scope, name);
		if ((entry = find_or_build(schema, full)))
			return entry;
		size--;
		while (size > 0 && scope[size] != '.')
			size--;
	}
	return find_or_build(schema, name);
}

/* Makes the entry that protoc would have made for "map<KEY, VALUE>". */
static ProtobufName *
create_map_entry(ProtobufSchema *schema, ProtobufDraft *draft)
{
	char key[16];
	char value[LINK_MAX_NAME_BYTES + 1];
	ProtobufName *entry;

	if (sscanf(draft->type_name, "map< %15[a-z0-9] , %1024[^> ]", key, value) != 2)
		return NULL;
	entry = create_name(schema, draft->scope);
	entry->message.is_map_entry = true;
	add_draft(schema, entry, 1, "key", link_join(schema, "", key, strlen(key)));
	add_draft(schema, entry, 2, "value", link_join(schema, "", value, strlen(value)));
	draft->field.is_repeated = true;
	return entry;
}

static const char *
short_name(const ProtobufMessage *message)
{
	const char *dot = strrchr(message->name, '.');

	return dot ? dot + 1 : message->name;
}

/* Whether protoc would give this name to the entries of the map `field`: a_b has ABEntry. */
static bool
is_entry_name(const char *name, const char *field)
{
	for (bool starts_word = true; *field; starts_word = *field++ == '_')
	{
		int letter = starts_word && *field >= 'a' && *field <= 'z' ? *field - 'a' + 'A' : *field;

		if (*field != '_' && *name++ != letter)
			return false;
	}
	return strcmp(name, "Entry") == 0;
}

/*
 * Karapace leaves out the option map_entry, with the field's type.  Connect's converter never sets
 * the option, and calls its entries ConnectDefault1Entry and so on.
 */
static bool
is_unmarked_entry(const ProtobufDraft *draft, const ProtobufMessage *message)
{
	int end = 0;

	if (!message->parent || strcmp(message->parent->name, draft->scope) != 0)
		return false;
	if (sscanf(short_name(message), "ConnectDefault%*[0-9]Entry%n", &end) == 0 && end > 0)
		return short_name(message)[end] == '\0';
	return draft->field.type == 0 && is_entry_name(short_name(message), draft->field.name);
}

static bool
link_type(ProtobufSchema *schema, ProtobufDraft *draft)
{
	ProtobufField *field = &draft->field;
	ProtobufName *entry;

	for (int type = PROTOBUF_DOUBLE; field->type == 0 && type <= PROTOBUF_SINT64; type++)
	{
		if (types[type].name && strcmp(types[type].name, draft->type_name) == 0)
			field->type = (uint8_t) type;
	}
	if (types[field->type].name)
		return true;

	entry = create_map_entry(schema, draft);
	if (!entry && !(entry = resolve(schema, draft->scope, draft->type_name)))
		return link_fail(schema, "a type is not defined", draft->type_name);
	if (entry->is_deferred)
		enqueue(schema, entry);
	if (entry->enumeration)
	{
		field->type = PROTOBUF_ENUM;
		field->enumeration = entry->enumeration;
		return true;
	}
	field->message = &entry->message;
	field->is_map = field->is_repeated &&
					(entry->message.is_map_entry || is_unmarked_entry(draft, &entry->message));
	if (field->type != PROTOBUF_GROUP)
		field->type = draft->is_delimited && !field->is_map ? PROTOBUF_GROUP : PROTOBUF_MESSAGE;
	return true;
}

static int
compare_fields(const void *a, const void *b)
{
	return (int) ((const ProtobufField *) a)->number - (int) ((const ProtobufField *) b)->number;
}

/* Whether the message has just two single fields, numbered 1 and 2, with these names. */
static bool
is_pair(const ProtobufMessage *message, const char *first, const char *second)
{
	const ProtobufField *fields = message->fields;

	return message->field_count == 2 && message->oneof_count == 0 && fields[1].number == 2 &&
		   !fields[0].is_repeated && !fields[1].is_repeated && strcmp(fields[0].name, first) == 0 &&
		   strcmp(fields[1].name, second) == 0;
}

static bool
link_message(ProtobufSchema *schema, ProtobufName *entry)
{
	ProtobufMessage *message = &entry->message;
	ProtobufField *field;

	for (const ProtobufDraft *draft = entry->drafts; draft; draft = draft->next)
		message->field_count++;
	field = message->fields = link_allocate(schema, message->field_count * sizeof(ProtobufField));
	for (ProtobufDraft *draft = entry->drafts; draft; draft = draft->next, field++)
	{
		if (!link_has_room(schema) || !link_type(schema, draft))
			return false;
		*field = draft->field;
		field->wire = types[field->type].wire;
		field->is_packed &=
			field->is_repeated && field->wire != WIRE_SIZED && field->wire != WIRE_GROUP;
		field->has_presence =
			!field->is_repeated && (field->has_presence || field->message || field->oneof >= 0);
		if (field->oneof >= (int32_t) message->field_count ||
			(field->oneof >= 0 && field->is_repeated))
			return link_fail(schema, "a oneof is malformed", message->name);
		if (field->oneof >= (int32_t) message->oneof_count)
			message->oneof_count = field->oneof + 1;
	}

	field = message->fields;
	qsort(field, message->field_count, sizeof(ProtobufField), compare_fields);
	for (uint32_t i = 1; i < message->field_count; i++)
	{
		if (field[i].number == field[i - 1].number)
			return link_fail(schema, "two fields have one number", message->name);
	}
	if (strcmp(short_name(message), "VariableScaleDecimal") == 0 &&
		is_pair(message, "scale", "value") && field[0].type == PROTOBUF_INT32 &&
		field[1].type == PROTOBUF_BYTES)
		message->known = KNOWN_SCALED_DECIMAL;
	return true;
}

/* An entry whose key cannot name a field, as in Connect's map of structs, is a plain message. */
static void
check_maps(ProtobufMessage *message)
{
	for (uint32_t i = 0; i < message->field_count; i++)
	{
		ProtobufField *field = &message->fields[i];
		const ProtobufField *key = field->is_map ? field->message->fields : NULL;

		field->is_map = key && is_pair(field->message, "key", "value") && types[key->type].name &&
						key->type != PROTOBUF_DOUBLE && key->type != PROTOBUF_FLOAT &&
						key->type != PROTOBUF_BYTES;
	}
}

bool
protobuf_link(ProtobufSchema *schema)
{
	ProtobufName *linked = NULL;
	ProtobufDraft *draft;
	ProtobufName *entry;

	/* Most extensions are custom options, of messages that the schema does not have. */
	while ((draft = schema->extensions))
	{
		schema->extensions = draft->next;
		entry = resolve(schema, draft->scope, draft->extendee);
		if (entry && entry->message.known == KNOWN_NONE &&
			strncmp(entry->message.name, "google.protobuf.", strlen("google.protobuf.")) != 0)
		{
			draft->next = entry->drafts;
			entry->drafts = draft;
		}
	}

	/* Linking a message may add imported types, built-in ones and the entries of maps to the list.
	 */
	while ((entry = schema->unlinked))
	{
		schema->unlinked = entry->next_unlinked;
		entry->next_unlinked = linked;
		linked = entry;
		if (entry->enumeration)
			entry->enumeration->is_null =
				strcmp(entry->message.name, "google.protobuf.NullValue") == 0;
		else if (!link_message(schema, entry))
			return false;
	}
	for (entry = linked; entry; entry = entry->next_unlinked)
		check_maps(&entry->message);
	return schema->error == NULL;
}

const ProtobufMessage *
link_builtin(ProtobufSchema *schema, const char *name)
{
	ProtobufName *entry = find_or_build(schema, name);

	return entry && protobuf_link(schema) ? &entry->message : NULL;
}

const ProtobufMessage *
protobuf_find_message(const ProtobufSchema *schema, const char *name)
{
	const ProtobufName *entry = find_name(schema, name);

	return entry && !entry->enumeration && !entry->is_deferred ? &entry->message : NULL;
}

/*
 * Serializers do not agree on whether the entries of maps count.  An entry is never what was sent,
 * so an index that would lead to one comes from a serializer that leaves them out.
 */
const ProtobufMessage *
protobuf_nested_message(const ProtobufMessage *outer, uint64_t index)
{
	if (index < outer->nested_count && !outer->nested[index]->is_map_entry)
		return outer->nested[index];
	for (uint32_t i = 0; i < outer->nested_count; i++)
	{
		if (!outer->nested[i]->is_map_entry && index-- == 0)
			return outer->nested[i];
	}
	return NULL;
}
