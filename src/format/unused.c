/*
 * unused.c
 *		Finds the fields of an object that fill no column, and checks them.
 *
 * By default such fields are ignored.  That would hide a stream that lacks its envelope: Canal's
 * {"id": 3, "data": [{"id": "11"}], ...} has an "id" of its own, and would load as row 3.  So a
 * known envelope whose rows go unused is always refused.  "unknown_fields" refuses more.
 *
 * A table also lists such fields in the view unmapped_fields, or under "evolve" adds their columns.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "format/event.h"
#include "format/names.h"
#include "format/unused.h"

/* A column "deleted" takes "__deleted" only if the object has no field of the column's own name. */
static bool
is_read(const Fields *fields, const Value *field)
{
	for (int i = 0; i < fields->desc->natts; i++)
	{
		if (fields->matched[i] == field)
			return true;
	}
	return fields_reads_inside(fields, names_of_field(field));
}

void
unused_check_envelope(const Fields *fields, const Source *source, const Value *object)
{
	const FormatOptions *options = source->options;
	bool is_inside_event =
		options_has_change_events(options) && options->envelope != ENVELOPE_FLATTENED;
	Recognized found;

	/* A row inside an event, or a composite inside a row, may have any fields. */
	if (object != source->document.values && (fields->use != FIELDS_TABLE || is_inside_event))
		return;
	found = event_recognize(object);
	if (!found.what ||
		(found.envelope && strcmp(found.envelope, options_envelope_name(options)) == 0))
		return;
	for (size_t i = 0; i < lengthof(found.fields); i++)
	{
		if (found.fields[i] && is_read(fields, found.fields[i]))
			return;
	}
	if (found.payload && fields_reads_inside(fields, names_of_field(found.payload)))
		return;
	ereport(
		ERROR, errcode(ERRCODE_DATA_EXCEPTION),
		errmsg("the value is wrapped in an envelope that the stream does not expect"),
		errdetail("It is %s, and would be written as a plain row.", found.what),
		found.envelope
			? errhint("Set envelope => '%s'.", found.envelope)
			: errhint(
				  "Read the row inside it with \"paths\" in format_options, or use a processor."));
}

/* The state of unused_visit(). */
typedef struct Search
{
	const Value *object;
	bool *is_used; /* for each value in the object */
	UnusedCallback callback;
	void *argument;
	bool follows_path; /* a path leads into the current field of the object */
} Search;

static inline void
mark_used(const Search *search, const Value *value)
{
	if ((uintptr_t) value - (uintptr_t) search->object < search->object->span * sizeof(Value))
		search->is_used[value - search->object] = true;
}

/* Whether a column takes the value, or one of the values inside it. */
static bool
holds_used(const Search *search, const Value *value)
{
	return memchr(search->is_used + (value - search->object), true, value->span) != NULL;
}

/* A decimal may be written as an object, but is one value. */
static bool
has_fields(const Value *value)
{
	return value->kind == VALUE_OBJECT && value->logical == LOGICAL_NONE;
}

/* Visits the unused values inside a field that is read into.  Arrays may have unused elements. */
static void
search_inside(const Search *search, const Value *value, const UnusedField *parent)
{
	UnusedField field = {value, parent, .is_inner = true};
	bool is_empty_list = search->follows_path && value->kind == VALUE_ARRAY && value->size == 0;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (search->is_used[value - search->object])
		return;
	if (!has_fields(value) && !is_empty_list && !holds_used(search, value))
	{
		search->callback(search->argument, &field);
		return;
	}
	value_foreach (member, value)
	{
		if (value->kind == VALUE_OBJECT || holds_used(search, member))
			search_inside(search, member, &field);
	}
}

static bool
is_flattened(const Search *search, const Fields *fields, const Value *field)
{
	return fields->flatten && (has_fields(field) || field->kind == VALUE_NULL) &&
		   (holds_used(search, field) || fields_reads_inside(fields, names_of_field(field)));
}

void
unused_visit(const Fields *fields, const FormatOptions *options, const Value *object,
			 UnusedCallback callback, void *argument)
{
	bool marks[256];
	Search search = {object, marks, callback, argument};
	ListCell *cell;

	if (!fields->may_have_unused || fields->takes_whole_value)
		return;
	if (object->span > lengthof(marks))
		search.is_used = palloc(object->span);
	memset(search.is_used, false, object->span);
	for (int i = 0; i < fields->desc->natts; i++)
		mark_used(&search, fields->matched[i]);
	foreach (cell, fields->used_otherwise)
		mark_used(&search, lfirst(cell));

	value_foreach (field, object)
	{
		CHECK_FOR_INTERRUPTS();
		if (search.is_used[field - object])
			continue;
		search.follows_path = fields_has_path_through(fields, names_of_field(field));
		if (search.follows_path || is_flattened(&search, fields, field))
			search_inside(&search, field, NULL);
		else if (!event_is_metadata(options, field))
			callback(argument, &(UnusedField){field});
	}
	if (search.is_used != marks)
		pfree(search.is_used);
}

typedef struct Check
{
	const Fields *fields;
	Source *source;
} Check;

static void
check_field(void *argument, const UnusedField *field)
{
	const Check *check = argument;
	const Value *value = field->value;

	if (field->is_inner && check->source->options->unknown_fields == UNKNOWN_FIELDS_STRICT)
	{
		convert_point_at(check->source, value);
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("the value fills no column"),
				errhint("Add a column and a path for it, or set \"unknown_fields\": \"error\" in "
						"format_options to check only the outermost fields."));
	}
	if (!field->is_inner && fields_find(check->fields, value->name, value->name_size) < 0)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("field \"%s\" matches no column",
					   convert_printable(value->name, value->name_size)),
				errhint("Add the column, or set \"unknown_fields\": \"ignore\" in "
						"format_options."));
}

void
unused_check_fields(const Fields *fields, Source *source, const Value *object)
{
	unused_visit(fields, source->options, object, check_field, &(Check){fields, source});
}

void
unused_refuse_value(const Value *value)
{
	const char *hint = "Name the columns as the fields are named, or map them with \"paths\" in "
					   "format_options, where the path [] is the whole value.";

	if (value->kind == VALUE_STRING && value->size > 0 &&
		(*value->bytes == '{' || *value->bytes == '['))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("the value is a string, not an object with fields"),
				errhint("If the string holds JSON, set \"parse_json\": true in format_options."));
	if (value->kind != VALUE_OBJECT)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("the value is %s, not an object with fields",
					   value->kind == VALUE_NULL
						   ? "null"
						   : (value->kind == VALUE_ARRAY ? "an array" : "a scalar")),
				value->kind == VALUE_ARRAY && value->size == 0
					? errhint("If records are lists of rows that may be empty, set \"rows\": [] in "
							  "format_options.")
					: errhint("Send objects, or give a column the path [] in \"paths\" in "
							  "format_options."));
	if (value_member(value, "schema") && value_member(value, "payload"))
		hint = "Set envelope => 'connect'.";
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("no field matches a column; the first is \"%s\"",
				   convert_printable(value[1].name, value[1].name_size)),
			errhint("%s", hint));
}
