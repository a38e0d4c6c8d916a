/*
 * fields.c
 *		Which of an object's fields fills which column of a table or a composite.
 *
 * A column takes the field of its exact name.  Failing that, it takes the field whose name is alike
 * (names.c), so "userId" fills user_id.  Two fields that match one column equally well are rivals,
 * and make a bad record.  A column with a path takes only what the path leads to (paths.c).  With
 * "flatten", the field "id" inside "user" counts as a field named "user_id".
 *
 * Folding is slow, but a producer writes its fields in the same order every time.  We remember the
 * name at each position and the column that it matched, so most fields cost one comparison.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/builtins.h"

#include "format/convert/fields.h"
#include "format/embedded.h"
#include "format/event.h"
#include "format/names.h"
#include "format/unused.h"

/* How many more positions are remembered than there are columns. */
#define EXTRA_POSITIONS 16

typedef struct Match
{
	int16 column; /* unless `exact`, the first of the columns that are alike; -1 if none */
	bool exact;
	bool is_sign; /* left unused, a field of this name may betray an envelope */
} Match;

/* The last name that was seen at one position of an object. */
typedef struct SeenName
{
	uint32 size; /* plus one, so that zero means unused */
	Match match;
	char name[56];
} SeenName;

/* The hash bucket of the columns with this folded name, or the empty bucket where they belong. */
static int *
find_bucket(const Fields *fields, Span folded)
{
	uint32 at = hash_bytes((const unsigned char *) folded.bytes, folded.size);

	for (;; at++)
	{
		int *bucket = &fields->buckets[at & fields->bucket_mask];

		if (*bucket < 0 || names_equal(fields->columns[*bucket].folded, folded))
			return bucket;
	}
}

static Match
look_up(const Fields *fields, const char *name, size_t size)
{
	char buffer[NAMES_FOLDED_BYTES];
	int first = *find_bucket(fields, names_fold(name, size, buffer));
	bool is_sign = event_is_sign(name, size);

	for (int i = first; i >= 0; i = fields->columns[i].next_alike)
	{
		if (strlen(fields->columns[i].name) == size &&
			memcmp(fields->columns[i].name, name, size) == 0)
			return (Match){(int16) i, true, is_sign};
	}
	return (Match){(int16) first, false, is_sign};
}

int
fields_find(const Fields *fields, const char *name, size_t size)
{
	return look_up(fields, name, size).column;
}

bool
fields_alike(const Value *a, const Value *b)
{
	return value_is_text(a) && value_is_text(b) && names_alike(span_of_value(a), span_of_value(b));
}

static Origin
origin_of(const Value *path)
{
	static const char *const names[ORIGINS] = {
		[ORIGIN_KEY] = "$key", [ORIGIN_HEADERS] = "$headers", [ORIGIN_EVENT] = "$event"};

	for (int origin = ORIGIN_KEY; path->size > 0 && origin < ORIGINS; origin++)
	{
		if (value_equals(path + 1, names[origin]))
			return origin;
	}
	return ORIGIN_ROW;
}

/*
 * Whether the path's steps, joined by dots, are the column's name, as in {"parentId":
 * ["parentId"]}. The purpose of such a path is to keep other spellings out, so its steps match only
 * exact names. The order matcher relies on this.
 */
static bool
spells_name(const Column *column)
{
	StringInfoData joined;

	initStringInfo(&joined);
	value_foreach (step, column->path)
	{
		if (step > column->path + 1)
			appendStringInfoChar(&joined, '.');
		appendBinaryStringInfo(&joined, step->bytes, (int) step->size);
	}
	return strcmp(joined.data, column->name) == 0;
}

static void
add_path(Fields *fields, const FormatOptions *options, int index)
{
	Column *column = &fields->columns[index];
	Paths **tree = &fields->path_trees[column->converter->column.parse_json == true];

	column->origin = origin_of(column->path);
	column->steps = paths_steps(column->path);
	if (column->origin != ORIGIN_ROW)
	{
		column->steps.first++;
		column->steps.count--;
	}

	/* Where nothing is wrapped around the row, the row is the event. */
	if (column->origin == ORIGIN_EVENT && !options->rows &&
		(!options_has_change_events(options) || options->envelope == ENVELOPE_FLATTENED))
		column->origin = ORIGIN_ROW;
	if (column->origin != ORIGIN_ROW)
		return;

	if (!*tree)
		*tree = paths_create();
	paths_add(*tree, column->steps, index, spells_name(column));
	fields->takes_whole_value |= column->steps.count == 0;
}

static void
add_column(Fields *fields, const FormatOptions *options, int index, ColumnOptions inherited)
{
	Form_pg_attribute attribute = TupleDescAttr(fields->desc, index);
	Column *column = &fields->columns[index];
	const char *name = NameStr(attribute->attname);
	char buffer[NAMES_FOLDED_BYTES];
	ColumnOptions own;
	int *bucket;

	column->name = pg_server_to_any(name, (int) strlen(name), PG_UTF8);
	column->folded = names_fold(column->name, strlen(column->name), buffer);
	column->folded.bytes = pnstrdup(column->folded.bytes, column->folded.size);
	bucket = find_bucket(fields, column->folded);
	column->next_alike = *bucket;
	*bucket = index;

	if (fields->use >= FIELDS_TABLE &&
		(attribute->attgenerated ||
		 record_timed_field_by_name(name, options->has_event_time) != RECORD_FIELDS))
		return;
	own = options_for_column(options, column->name);
	own.epoch_unit = own.epoch_unit == OPTION_UNSET ? inherited.epoch_unit : own.epoch_unit;
	own.decimal_scale =
		own.decimal_scale == OPTION_UNSET ? inherited.decimal_scale : own.decimal_scale;
	own.binary = own.binary == OPTION_UNSET ? inherited.binary : own.binary;
	own.parse_json = own.parse_json == OPTION_UNSET ? inherited.parse_json : own.parse_json;
	column->converter = convert_create(options, attribute->atttypid, attribute->atttypmod, own);
	embedded_prepare(options, column->converter);

	if (fields->use == FIELDS_ROW || fields->use == FIELDS_TABLE)
		column->path = value_member(options->paths, column->name);
	if (column->path)
		add_path(fields, options, index);
	fields->reads_row |= column->origin == ORIGIN_ROW;
}

Fields *
fields_create(const FormatOptions *options, TupleDesc desc, FieldsUse use, ColumnOptions inherited)
{
	Fields *fields = palloc0(sizeof(Fields));
	uint32 bucket_count = pg_nextpower2_32(desc->natts * 2 + 2);

	fields->use = use;
	fields->desc = desc;
	fields->flatten = options->flatten && use != FIELDS_NESTED;
	fields->may_match_nothing = use == FIELDS_TABLE_KEY;
	fields->columns = palloc0(desc->natts * sizeof(Column));
	fields->matched = palloc0(desc->natts * sizeof(Value *));
	fields->bucket_mask = bucket_count - 1;
	fields->buckets = memset(palloc(bucket_count * sizeof(int)), -1, bucket_count * sizeof(int));
	fields->seen_count = (desc->natts + EXTRA_POSITIONS) * (fields->flatten ? 2 : 1);
	fields->seen = palloc0(fields->seen_count * sizeof(SeenName));
	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescAttr(desc, i)->attisdropped)
			add_column(fields, options, i, inherited);
	}
	return fields;
}

static inline Match
match_name(Fields *fields, const Value *field, int position)
{
	SeenName *seen;

	if (position >= fields->seen_count || field->name_size > sizeof(seen->name))
	{
		CHECK_FOR_INTERRUPTS();
		return look_up(fields, field->name, field->name_size);
	}
	seen = &fields->seen[position];
	if (seen->size != field->name_size + 1 ||
		!value_bytes_equal(seen->name, field->name, field->name_size))
	{
		seen->match = look_up(fields, field->name, field->name_size);
		seen->size = field->name_size + 1;
		memcpy(seen->name, field->name, field->name_size);
	}
	return seen->match;
}

bool
fields_has_path_through(const Fields *fields, Span name)
{
	for (size_t i = 0; i < lengthof(fields->path_trees); i++)
	{
		if (fields->path_trees[i] && paths_start_with(fields->path_trees[i], name))
			return true;
	}
	return fields->takes_whole_value;
}

static bool
is_matched_by_name(const Column *column)
{
	return column->converter && !column->path;
}

bool
fields_reads_inside(const Fields *fields, Span name)
{
	for (int i = 0; fields->flatten && i < fields->desc->natts; i++)
	{
		if (is_matched_by_name(&fields->columns[i]) &&
			names_has_prefix(fields->columns[i].name, name))
			return true;
	}
	return fields_has_path_through(fields, name);
}

bool
fields_reads(const Fields *fields, Span name)
{
	return fields_find(fields, name.bytes, name.size) >= 0 || fields_reads_inside(fields, name);
}

bool
fields_takes_array(const Fields *fields)
{
	for (size_t i = 0; i < lengthof(fields->path_trees); i++)
	{
		if (fields->path_trees[i] && paths_start_in_array(fields->path_trees[i]))
			return true;
	}
	return fields->takes_whole_value;
}

static _Noreturn void
refuse_rivals(const Fields *fields, int index, const Value *first, const Value *second)
{
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("fields \"%s\" and \"%s\" both match column \"%s\"",
				   convert_printable(first->name, first->name_size),
				   convert_printable(second->name, second->name_size),
				   NameStr(TupleDescAttr(fields->desc, index)->attname)),
			errhint("Send only one of them, or choose one with \"paths\" in format_options."));
}

/*
 * Chooses among several fields that match one column.  A single exact name wins, and anything else
 * raises an error.
 */
static const Value *
settle(const Fields *fields, int index, const Value *object)
{
	const Value *exact = NULL;
	const Value *loose[2] = {NULL, NULL};

	value_foreach (field, object)
	{
		Match match;

		CHECK_FOR_INTERRUPTS();
		match = look_up(fields, field->name, field->name_size);
		if (match.exact && match.column == index && exact)
			refuse_rivals(fields, index, exact, field);
		if (match.exact && match.column == index)
			exact = field;
		else if (!match.exact && match.column >= 0 &&
				 names_equal(fields->columns[match.column].folded, fields->columns[index].folded))
			loose[loose[0] != NULL] = field;
	}
	if (!exact && loose[0] && loose[1])
		refuse_rivals(fields, index, loose[0], loose[1]);
	return exact;
}

/* What match_names() saw. */
typedef struct Tally
{
	uint32 unused;	/* fields that fill no column */
	bool has_sign;	/* a field that may betray an envelope may go unused */
	bool contested; /* several fields match one column, which is left pointing at the object */
} Tally;

static inline Tally
match_names(Fields *fields, const Value *object)
{
	Tally tally = {0};
	int position = 0;

	value_foreach (field, object)
	{
		Match match = match_name(fields, field, position++);
		bool used = false;

		for (int i = match.column; i >= 0; i = match.exact ? -1 : fields->columns[i].next_alike)
		{
			if (!is_matched_by_name(&fields->columns[i]))
				continue;
			tally.contested |= fields->matched[i] != NULL;
			fields->matched[i] = fields->matched[i] ? object : field;
			used = true;
		}
		tally.unused += !used;
		tally.has_sign |= match.is_sign && (!used || !match.exact);
	}
	return tally;
}

/* The state of "flatten" for one row. */
typedef struct Flattening
{
	Fields *fields;
	const Value *row;
	int position;				/* for match_name(), counting on from the row's own fields */
	char name[NAMES_MAX_BYTES]; /* the names that lead to the current field, joined by "_" */
} Flattening;

/* Whether the column has taken one of the row's own fields, by its exact name. */
static bool
has_exact_field(const Flattening *flat, int index)
{
	const Value *matched = flat->fields->matched[index];

	return matched == value_member(flat->row, flat->fields->columns[index].name);
}

static void
match_flattened(Flattening *flat, const Value *field, int size)
{
	Fields *fields = flat->fields;
	Value named = {.name = flat->name, .name_size = size};
	Match match = match_name(fields, &named, flat->position++);

	for (int i = match.column; i >= 0; i = match.exact ? -1 : fields->columns[i].next_alike)
	{
		if (!is_matched_by_name(&fields->columns[i]))
			continue;
		if (!fields->matched[i])
			fields->matched[i] = field;
		else if (!has_exact_field(flat, i))
			refuse_rivals(fields, i, fields->matched[i], &named);
	}
}

/*
 * {"user": null} sets user_id to NULL, as a null on a path does.  But if "user" is itself a column
 * of scalars, then the null does not stand for an object.
 */
static void
spread_null(Flattening *flat, const Value *null, int size)
{
	Fields *fields = flat->fields;
	int own = fields_find(fields, flat->name, size);
	const Converter *converter = own >= 0 ? fields->columns[own].converter : NULL;

	if (converter && !converter->fields && converter->type != JSONBOID &&
		converter->type != JSONOID)
		return;
	for (int i = 0; i < fields->desc->natts; i++)
	{
		if (!fields->matched[i] && is_matched_by_name(&fields->columns[i]) &&
			names_has_prefix(fields->columns[i].name, (Span){flat->name, size}))
			fields->matched[i] = null;
	}
}

/*
 * Visits the fields of an object whose name, with a final "_", fills `start` bytes of flat->name.
 * Values are matched in one pass and `nulls` in a second, so that a null never displaces a value.
 * The length of the name limits the depth.
 */
static void
flatten_object(Flattening *flat, const Value *object, int start, bool nulls)
{
	value_foreach (field, object)
	{
		int size;

		CHECK_FOR_INTERRUPTS();
		if (field->name_size >= sizeof(flat->name) - start)
			continue;
		memcpy(flat->name + start, field->name, field->name_size);
		size = start + (int) field->name_size;
		if (!nulls && start > 0)
			match_flattened(flat, field, size);
		if (nulls && field->kind == VALUE_NULL)
			spread_null(flat, field, size);
		if (field->kind == VALUE_OBJECT && field->logical == LOGICAL_NONE)
		{
			flat->name[size] = '_';
			flatten_object(flat, field, size + 1, nulls);
		}
	}
}

static void
flatten(Fields *fields, const Value *row)
{
	Flattening flat;

	flat.fields = fields;
	flat.row = row;
	flat.position = (int) row->size;
	flatten_object(&flat, row, 0, false);
	for (int i = 0; i < fields->desc->natts; i++)
	{
		if (!fields->matched[i] && is_matched_by_name(&fields->columns[i]))
		{
			flatten_object(&flat, row, 0, true);
			break;
		}
	}
}

static void
follow_paths(Fields *fields, Source *source, const Value *object, bool parses_strings)
{
	Walk walk = {source, fields->matched, parses_strings};

	if (!paths_follow(fields->path_trees[parses_strings], object, &walk))
		refuse_rivals(fields, walk.column, walk.rivals[0], walk.rivals[1]);
	fields->used_otherwise = list_concat(fields->used_otherwise, walk.parsed_strings);
}

/* Applies the option "null" of JSON. */
static void
replace_nulls(Fields *fields, const char *spelling)
{
	static const Value null = {.kind = VALUE_NULL, .span = 1};

	for (int i = 0; i < fields->desc->natts; i++)
	{
		const Value *value = fields->matched[i];

		if (value && value_is_text(value) && value_equals(value, spelling))
		{
			fields->matched[i] = &null;
			if (fields->may_have_unused)
				fields->used_otherwise = lappend(fields->used_otherwise, (Value *) value);
		}
	}
}

bool
fields_match_partial(Fields *fields, Source *source, const Value *object)
{
	const FormatOptions *options = source->options;
	bool is_object = object->kind == VALUE_OBJECT;
	Tally tally = {0};

	memset(fields->matched, 0, fields->desc->natts * sizeof(Value *));
	if (is_object)
		tally = match_names(fields, object);
	fields->used_otherwise = NIL;
	fields->may_have_unused = tally.unused > 0 || tally.contested;
	for (int i = 0; tally.contested && i < fields->desc->natts; i++)
	{
		if (fields->matched[i] == object)
			fields->matched[i] = settle(fields, i, object);
	}
	if (tally.has_sign && !fields->may_match_nothing)
		unused_check_envelope(fields, source, object);

	if (fields->flatten && is_object)
		flatten(fields, object);
	if (fields->path_trees[false])
		follow_paths(fields, source, object, false);
	if (fields->path_trees[true])
		follow_paths(fields, source, object, true);
	if (tally.unused > 0 && options->unknown_fields != UNKNOWN_FIELDS_IGNORE &&
		fields->use != FIELDS_TABLE_KEY)
		unused_check_fields(fields, source, object);
	if (options->json_null)
		replace_nulls(fields, options->json_null);
	return is_object && (object->size == 0 || tally.unused < object->size);
}

void
fields_require_match(const Fields *fields, const Value *object)
{
	if (fields->may_match_nothing || (!fields->reads_row && fields->use != FIELDS_NESTED))
		return;
	for (int i = 0; i < fields->desc->natts; i++)
	{
		if (fields->matched[i])
			return;
	}
	unused_refuse_value(object);
}

void
fields_match(Fields *fields, Source *source, const Value *object)
{
	if (!fields_match_partial(fields, source, object))
		fields_require_match(fields, object);
}

void
fields_check_key(const Column *column, Source *source, const Value *value)
{
	bool is_json_text = value_is_container(value) && value->logical == LOGICAL_NONE &&
						column->converter->category == TYPCATEGORY_STRING;
	bool has_nul = column->finds_row && source->text_needs_care && value_is_text(value) &&
				   column->converter->type != BYTEAOID && memchr(value->bytes, '\0', value->size);
	const char *name;

	if (!is_json_text && !has_nul)
		return;

	name = convert_printable(column->name, strlen(column->name));
	convert_point_at(source, value);
	if (has_nul)
		ereport(
			ERROR, errcode(ERRCODE_UNTRANSLATABLE_CHARACTER),
			errmsg("key column \"%s\" cannot hold the NUL character \\u0000", name),
			errdetail("The option \"nul\" does not apply to a key, which would then find another "
					  "row."));

	/* One object has many spellings, and a tombstone would have yet another. */
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("key column \"%s\" cannot take %s as text", name,
				   value->kind == VALUE_ARRAY ? "an array" : "an object"),
			errhint("Name the field inside it with \"paths\" in format_options, or make the column "
					"jsonb."));
}

Datum
fields_to_composite(Fields *fields, Source *source)
{
	int count = fields->desc->natts;
	Datum *values = palloc(count * (sizeof(Datum) + sizeof(bool)));
	bool *nulls = (bool *) (values + count);
	HeapTuple tuple;

	for (int i = 0; i < count; i++)
	{
		Converter *converter = fields->columns[i].converter;

		/* Only a domain can refuse a missing field. */
		nulls[i] = true;
		if (converter && (fields->matched[i] || converter->declared_type != converter->type))
			values[i] = convert_value(converter, source, fields->matched[i], &nulls[i]);
	}
	tuple = heap_form_tuple(fields->desc, values, nulls);
	pfree(values);
	return HeapTupleGetDatum(tuple);
}
