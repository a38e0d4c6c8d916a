/*
 * unused.c
 *		Checks on the fields of an object that fill no column.
 *
 * By default such fields are ignored.  That would hide a stream that lacks its envelope: Canal's
 * {"id": 3, "data": [{"id": "11"}], ...} has an "id" of its own, and would load as row 3.  So a
 * known envelope whose rows go unused is always refused.  "unknown_fields" refuses more.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "format/event.h"
#include "format/names.h"
#include "format/unused.h"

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
		if (found.fields[i] && fields_reads(fields, names_of_field(found.fields[i])))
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

/* Whether any column takes the value, or one of the values inside it. */
static bool
holds_match(const Fields *fields, const Value *value, bool or_inside)
{
	Size size = (or_inside ? value->span : 1) * sizeof(Value);

	for (int i = 0; i < fields->desc->natts; i++)
	{
		if ((uintptr_t) fields->matched[i] - (uintptr_t) value < size)
			return true;
	}
	return false;
}

/* Refuses the first value inside a field that no column takes.  Arrays may have unused elements. */
static void
check_inside(const Fields *fields, Source *source, const Value *value)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (holds_match(fields, value, false) || list_member_ptr(fields->parsed_strings, value))
		return;
	if (value->kind != VALUE_OBJECT && !(value->kind == VALUE_ARRAY && value->size == 0) &&
		!holds_match(fields, value, true))
	{
		convert_point_at(source, value);
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("the value fills no column"),
				errhint("Add a column and a path for it, or set \"unknown_fields\": \"error\" in "
						"format_options to check only the outermost fields."));
	}
	value_foreach (member, value)
	{
		if (value->kind == VALUE_OBJECT || holds_match(fields, member, true))
			check_inside(fields, source, member);
	}
}

void
unused_check_fields(const Fields *fields, Source *source, const Value *object)
{
	const FormatOptions *options = source->options;

	if (fields->takes_whole_value)
		return;
	value_foreach (field, object)
	{
		Span name = names_of_field(field);

		CHECK_FOR_INTERRUPTS();
		if (holds_match(fields, field, false))
			continue;
		if (fields_reads_inside(fields, name) &&
			(!fields->flatten || field->kind == VALUE_OBJECT || field->kind == VALUE_NULL ||
			 fields_has_path_through(fields, name)))
		{
			if (options->unknown_fields == UNKNOWN_FIELDS_STRICT)
				check_inside(fields, source, field);
		}
		else if (fields_find(fields, name.bytes, name.size) < 0 &&
				 !event_is_metadata(options, field))
			ereport(
				ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("field \"%s\" matches no column", convert_printable(name.bytes, name.size)),
				errhint("Add the column, or set \"unknown_fields\": \"ignore\" in "
						"format_options."));
	}
}

void
unused_refuse_value(const Value *value)
{
	const char *hint = "Name the columns as the fields are named, or map them with \"paths\" in "
					   "format_options, where the path [] is the whole value.";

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
