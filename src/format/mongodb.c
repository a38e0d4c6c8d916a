/*
 * mongodb.c
 *		The documents that Debezium's MongoDB connector sends as strings of extended JSON.
 *
 * A collection has no schema, so the connector puts each document into a string.  Inside it, types
 * that JSON lacks are wrapped in objects:
 *
 *	{"op": "c", "after": "{\"_id\": {\"$oid\": \"65f0\"}, \"n\": {\"$numberLong\": \"7\"}}"}
 *
 * We rebuild the parsed document with each such string parsed and the wrappers taken off, which
 * gives {"op": "c", "after": {"_id": "65f0", "n": 7}}.  Paths, conversions and error messages then
 * treat it as any other event.  A wrapper with no counterpart in SQL, such as $regex, stays an
 * object.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/uuid.h"

#include "format/embedded.h"
#include "format/json/json.h"
#include "format/mongodb.h"

/* Makes `result` the number that a string spells.  "NaN" and "Infinity" stay text. */
static void
unwrap_number(const Value *string, Value *result)
{
	Value slot;
	Document document = {.values = &slot, .capacity = 1};
	bool starts_as_number =
		string->size > 0 && (string->bytes[0] == '-' || isdigit((unsigned char) string->bytes[0]));

	/* Such text is one value at most, so the parser allocates nothing. */
	*result = *string;
	result->logical = LOGICAL_TEXT;
	if (starts_as_number && json_parse(&document, string->bytes, string->size))
		*result = slot;
}

/* A date is milliseconds, alone or in a $numberLong, or else ISO 8601 text. */
static bool
unwrap_date(const Value *date, Value *result)
{
	int64_t milliseconds;

	if (date->kind == VALUE_STRING)
	{
		*result = *date;
		result->logical = LOGICAL_TEXT;
		return true;
	}
	if (!value_to_integer(date->kind == VALUE_OBJECT ? value_member(date, "$numberLong") : date,
						  &milliseconds))
		return false;
	*result = (Value){VALUE_INTEGER, LOGICAL_TIMESTAMP, .scale = 3, .integer = milliseconds};
	return true;
}

/* Takes {"$binary": B, "$type": T} and {"$binary": {"base64": B, "subType": T}}. */
static bool
unwrap_binary(const Value *wrapper, const Value *binary, Value *result)
{
	bool is_nested = binary->kind == VALUE_OBJECT;
	const Value *text = is_nested ? value_member(binary, "base64") : binary;
	const Value *subtype =
		is_nested ? value_member(binary, "subType") : value_member(wrapper, "$type");

	if (!text || text->kind != VALUE_STRING || !subtype || !convert_base64(text, result))
		return false;
	if (result->size == UUID_LEN && (value_equals(subtype, "04") || value_equals(subtype, "4")))
		result->logical = LOGICAL_UUID;
	return true;
}

/* If the value is a wrapper, sets `result` to the scalar that it stands for. */
static bool
unwrap(const Value *value, Value *result)
{
	const Value *inner = value + 1;
	const Value *binary;

	if (value->kind != VALUE_OBJECT || value->size == 0 || value->size > 2 ||
		inner->name_size == 0 || inner->name[0] != '$')
		return false;
	if ((binary = value_member(value, "$binary")))
		return unwrap_binary(value, binary, result);
	if (value->size != 1)
		return false;
	if (value_is_named(inner, "$date"))
		return unwrap_date(inner, result);

	if (value_is_named(inner, "$undefined"))
	{
		*result = (Value){VALUE_NULL};
		return true;
	}

	if (inner->kind != VALUE_STRING)
		return false;
	if (value_is_named(inner, "$numberLong") || value_is_named(inner, "$numberInt") ||
		value_is_named(inner, "$numberDouble") || value_is_named(inner, "$numberDecimal"))
		unwrap_number(inner, result);
	else if (value_is_named(inner, "$oid") || value_is_named(inner, "$uuid") ||
			 value_is_named(inner, "$symbol"))
		*result = (Value){VALUE_STRING, LOGICAL_TEXT, .size = inner->size, .bytes = inner->bytes};
	else
		return false;
	return true;
}

/* Appends a value without its members, and returns its position. */
static uint32
append(Document *document, const Value *value, const char *name, uint32 name_size)
{
	Value *copy = value_append(document, NULL, 0);

	if (!copy)
		convert_refuse_limit(document);
	*copy = *value;
	copy->span = 1;
	copy->name = name;
	copy->name_size = name_size;
	return document->count - 1;
}

/* Appends a value and its members.  If it `is_extended` JSON, the wrappers come off. */
static void
append_tree(Document *document, const Value *value, const char *name, uint32 name_size,
			bool is_extended)
{
	Value scalar;
	uint32 at;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (is_extended && unwrap(value, &scalar))
	{
		append(document, &scalar, name, name_size);
		return;
	}
	at = append(document, value, name, name_size);

	/* Unlike a string in Connect's JSON, this one is known to be neither base64 nor JSON. */
	if (is_extended && value->kind == VALUE_STRING)
		document->values[at].logical = LOGICAL_TEXT;
	value_foreach (member, value)
		append_tree(document, member, member->name, member->name_size, is_extended);
	document->values[at].span = document->count - at;
}

/* Empties the document, and returns a copy of what it held. */
static const Value *
take_values(Document *document)
{
	Size size = document->count * sizeof(Value);

	document->count = 0;
	return memcpy(palloc(size), document->values, size);
}

static _Noreturn void
refuse_update(const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("field \"after\" of the change event is null, and %s", reason),
			errhint("Set the connector's capture.mode to change_streams_update_full."));
}

static void
require_top_level(const char *name, uint32 size)
{
	if (memchr(name, '.', size))
		refuse_update(
			psprintf("the update changes the nested field \"%s\"", convert_printable(name, size)));
}

/*
 * Appends an "after" that holds only what an update changed.  The connector sends no document if
 * it is set not to look one up, and also if the document was deleted before the lookup.
 */
static void
append_update(Document *document, const Value *description, const Value *updated)
{
	const Value *removed = value_member(description, "removedFields");
	const Value *truncated = value_member(description, "truncatedArrays");
	uint32 at = append(document, &(Value){VALUE_OBJECT}, "after", 5);

	if (truncated && truncated->kind == VALUE_ARRAY && truncated->size > 0)
		refuse_update("the update shortens an array");
	if (updated)
	{
		value_foreach (field, updated)
		{
			require_top_level(field->name, field->name_size);
			append_tree(document, field, field->name, field->name_size, true);
			document->values[at].size++;
		}
	}
	if (removed && removed->kind == VALUE_ARRAY)
	{
		value_foreach (name, removed)
		{
			if (name->kind != VALUE_STRING)
				refuse_update("\"removedFields\" is not a list of names");
			require_top_level(name->bytes, name->size);
			append(document, &(Value){VALUE_NULL}, name->bytes, name->size);
			document->values[at].size++;
		}
	}
	document->values[at].span = document->count - at;
}

/* The document in a field, or NULL if the field is absent or holds no string. */
static const Value *
parse_document(Source *source, const Value *field)
{
	const Value *parsed;

	if (!field || field->kind != VALUE_STRING)
		return NULL;
	parsed = embedded_parse(source, field);
	if (parsed->kind != VALUE_OBJECT)
	{
		source->current = field;
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("the string holds no document"));
	}
	return parsed;
}

void
mongodb_expand_event(Source *source, Event *event)
{
	Document *document = &source->document;
	const Value *before = parse_document(source, event->before);
	const Value *after = parse_document(source, event->after);
	bool is_partial =
		event->kind == EVENT_WRITE && (!event->after || event->after->kind == VALUE_NULL);
	const Value *description = value_member(event->whole, "updateDescription");
	const Value *updated = NULL;
	const Value *old;

	if (event->whole != document->values)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("an array cannot hold MongoDB's change events"),
				errhint("Send one event a record, or one a line."));
	if (is_partial && (!description || description->kind != VALUE_OBJECT))
		refuse_update("it has no \"updateDescription\"");
	if (is_partial)
		updated = parse_document(source, value_member(description, "updatedFields"));

	old = take_values(document);
	append(document, old, NULL, 0);
	document->values->size = is_partial;
	value_foreach (field, old)
	{
		bool is_after = value_is_named(field, "after");
		const Value *parsed = is_after ? after : (value_is_named(field, "before") ? before : NULL);

		if (is_after && is_partial)
			continue;
		append_tree(document, parsed ? parsed : field, field->name, field->name_size,
					parsed != NULL);
		document->values->size++;

		/* A repeated name must not repeat the work. */
		if (is_after)
			after = NULL;
		else if (parsed)
			before = NULL;
	}
	if (is_partial)
		append_update(document, value_member(old, "updateDescription"), updated);
	document->values->span = document->count;

	event->whole = document->values;
	event->before = value_member(event->whole, "before");
	event->after = value_member(event->whole, "after");
	event->after_omits = is_partial ? OMISSION_UNCHANGED : OMISSION_REMOVED;
}

/* The string in a key of the form {"id": "..."}, or NULL. */
static const Value *
key_string(const Value *key)
{
	const Value *id = value_member(key, "id");

	return id && key->size == 1 && id->kind == VALUE_STRING ? id : NULL;
}

bool
mongodb_is_key(const Value *key, bool has_id_column)
{
	const Value *id = key_string(key);

	if (!id || id->size < 2)
		return false;
	if (id->size > 3 && memcmp(id->bytes, "{\"$", 3) == 0)
		return true;
	return has_id_column && id->bytes[0] == '"' && id->bytes[id->size - 1] == '"';
}

void
mongodb_expand_key(Source *source)
{
	Document *document = &source->document;
	const Value *id = key_string(document->values);

	if (!id)
		return;
	id = embedded_parse(source, id);
	document->count = 1;
	append_tree(document, id, "_id", 3, true);
	document->values->span = document->count;
}
