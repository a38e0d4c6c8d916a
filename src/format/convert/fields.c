/*
 * fields.c
 *		Which of an object's fields fills which column of a table or a composite.
 *
 * A column takes the field of its exact name.  Failing that, it takes the field whose name is
 * alike: equal once both are folded, which ignores case, underscores, hyphens and spaces.  So
 * "userId" fills user_id.  Two fields that match one column equally well are rivals, and make a bad
 * record.
 *
 * Folding is slow, but a producer writes its fields in the same order every time.  We remember the
 * name at each position and the column that it matched, so most fields cost one comparison.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "common/hashfn.h"
#include "common/unicode_norm.h"
#include "funcapi.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/builtins.h"

#include "format/convert/fields.h"

/* A longer name matches no column, whatever the database's encoding. */
#define NAME_BYTES (NAMEDATALEN * MAX_CONVERSION_GROWTH)
#define FOLDED_BYTES (NAME_BYTES * 4)

/* How many more positions are remembered than there are columns. */
#define EXTRA_POSITIONS 16

typedef struct Match
{
	int16 column; /* unless `exact`, the first of the columns that are alike; -1 if none */
	bool exact;
} Match;

/* The last name that was seen at one position of an object. */
typedef struct SeenName
{
	uint32 size; /* plus one, so that zero means unused */
	Match match;
	char name[56];
} SeenName;

/* Lowers Latin, Greek and Cyrillic capitals, by a rule that no locale changes. */
static pg_wchar
lower_case(pg_wchar c)
{
	if ((c >= 'A' && c <= 'Z') || (c >= 0xC0 && c <= 0xDE && c != 0xD7) ||
		(c >= 0x391 && c <= 0x3AB) || (c >= 0x410 && c <= 0x42F))
		return c + 0x20;
	if (c >= 0x400 && c <= 0x40F)
		return c + 0x50;
	if ((c >= 0x100 && c <= 0x137) || (c >= 0x14A && c <= 0x177))
		return c | 1;
	if ((c >= 0x139 && c <= 0x148) || (c >= 0x179 && c <= 0x17E))
		return c + (c & 1);
	return c;
}

/*
 * Writes the folded name to `buffer`, of FOLDED_BYTES.  A name that no column could have is
 * returned as it is.
 */
static Span
fold(const char *name, size_t size, char *buffer)
{
	pg_wchar codes[NAME_BYTES + 1];
	pg_wchar *code = codes;
	char *out = buffer;

	if (size > NAME_BYTES || memchr(name, '\0', size))
		return (Span){name, (int) size};
	if (pg_encoding_mb2wchar_with_len(PG_UTF8, name, codes, (int) size) != (int) size)
		code = unicode_normalize(UNICODE_NFC, codes);
	for (; *code && out - buffer <= FOLDED_BYTES - 4; code++)
	{
		if (*code == '_' || *code == '-' || *code == ' ' || *code == 0xA0)
			continue;
		unicode_to_utf8(lower_case(*code), (unsigned char *) out);
		out += pg_utf_mblen((unsigned char *) out);
	}
	return (Span){buffer, (int) (out - buffer)};
}

static bool
spans_equal(Span a, Span b)
{
	return a.size == b.size && memcmp(a.bytes, b.bytes, a.size) == 0;
}

bool
fields_alike(const Value *a, const Value *b)
{
	char buffers[2][FOLDED_BYTES];

	return value_is_text(a) && value_is_text(b) &&
		   spans_equal(fold(a->bytes, a->size, buffers[0]), fold(b->bytes, b->size, buffers[1]));
}

/* The hash bucket of the columns with this folded name, or the empty bucket where they belong. */
static int *
find_bucket(const Fields *fields, Span folded)
{
	uint32 at = hash_bytes((const unsigned char *) folded.bytes, folded.size);

	for (;; at++)
	{
		int *bucket = &fields->buckets[at & fields->bucket_mask];

		if (*bucket < 0 || spans_equal(fields->columns[*bucket].folded, folded))
			return bucket;
	}
}

static Match
look_up(const Fields *fields, const char *name, size_t size)
{
	char buffer[FOLDED_BYTES];
	int first = *find_bucket(fields, fold(name, size, buffer));

	for (int i = first; i >= 0; i = fields->columns[i].next_alike)
	{
		if (strlen(fields->columns[i].name) == size &&
			memcmp(fields->columns[i].name, name, size) == 0)
			return (Match){(int16) i, true};
	}
	return (Match){(int16) first, false};
}

int
fields_find(const Fields *fields, const char *name, size_t size)
{
	return look_up(fields, name, size).column;
}

static void
add_column(Fields *fields, const FormatOptions *options, int index, ColumnOptions inherited)
{
	Form_pg_attribute attribute = TupleDescAttr(fields->desc, index);
	Column *column = &fields->columns[index];
	const char *name = NameStr(attribute->attname);
	char buffer[FOLDED_BYTES];
	ColumnOptions own;
	int *bucket;

	column->name = pg_server_to_any(name, (int) strlen(name), PG_UTF8);
	column->folded = fold(column->name, strlen(column->name), buffer);
	column->folded.bytes = pnstrdup(column->folded.bytes, column->folded.size);
	bucket = find_bucket(fields, column->folded);
	column->next_alike = *bucket;
	*bucket = index;

	if (fields->use >= FIELDS_TABLE &&
		(attribute->attgenerated || record_field_by_name(name) != RECORD_FIELDS))
		return;
	own = options_for_column(options, column->name);
	own.epoch_unit = own.epoch_unit == OPTION_UNSET ? inherited.epoch_unit : own.epoch_unit;
	own.decimal_scale =
		own.decimal_scale == OPTION_UNSET ? inherited.decimal_scale : own.decimal_scale;
	own.binary = own.binary == OPTION_UNSET ? inherited.binary : own.binary;
	column->converter = convert_create(options, attribute->atttypid, attribute->atttypmod, own);
	column->path = value_member(fields->paths, column->name);
	if (column->path)
		paths_add(fields->path_tree, column->path, index);
}

Fields *
fields_create(const FormatOptions *options, TupleDesc desc, FieldsUse use, ColumnOptions inherited)
{
	Fields *fields = palloc0(sizeof(Fields));
	uint32 bucket_count = pg_nextpower2_32(desc->natts * 2 + 2);

	fields->use = use;
	fields->desc = desc;
	fields->paths = use == FIELDS_ROW || use == FIELDS_TABLE ? options->paths : NULL;
	fields->path_tree = fields->paths ? paths_create() : NULL;
	fields->may_match_nothing = use == FIELDS_TABLE_KEY;
	fields->columns = palloc0(desc->natts * sizeof(Column));
	fields->matched = palloc0(desc->natts * sizeof(Value *));
	fields->bucket_mask = bucket_count - 1;
	fields->buckets = memset(palloc(bucket_count * sizeof(int)), -1, bucket_count * sizeof(int));
	fields->seen_count = desc->natts + EXTRA_POSITIONS;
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

static bool
is_step(const Value *step, const Value *member)
{
	return step->size == member->name_size && step->kind == VALUE_STRING && member->name &&
		   value_bytes_equal(step->bytes, member->name, step->size);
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

/* Refuses a field that matches no column, unless a path leads through it. */
static void
check_unknown(const Fields *fields, const Value *field)
{
	if (fields->paths)
	{
		value_foreach (path, fields->paths)
		{
			if (path->size == 0 || is_step(path + 1, field))
				return;
		}
	}
	ereport(
		ERROR, errcode(ERRCODE_DATA_EXCEPTION),
		errmsg("field \"%s\" matches no column", convert_printable(field->name, field->name_size)),
		errhint("Add the column, or set \"unknown_fields\": \"ignore\" in format_options."));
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
				 spans_equal(fields->columns[match.column].folded, fields->columns[index].folded))
			loose[loose[0] != NULL] = field;
	}
	if (!exact && loose[0] && loose[1])
		refuse_rivals(fields, index, loose[0], loose[1]);
	return exact;
}

/*
 * Refuses an object that is a known envelope and not a row.  An envelope's own field may match a
 * column by chance, which would hide the mistake.
 */
static void
refuse_envelope(const Fields *fields, const Value *object)
{
	const char *envelope = NULL;

	if (object->size == 2 && value_member(object, "payload") &&
		value_member(value_member(object, "schema"), "type") &&
		fields_find(fields, "schema", 6) < 0)
	{
		object = value_member(object, "payload");
		envelope = "connect";
	}
	if (value_member(object, "op") && value_member(object, "after") &&
		value_member(object, "before") && fields_find(fields, "after", 5) < 0 &&
		fields_find(fields, "before", 6) < 0)
		envelope = "debezium";
	if (envelope)
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("the value is wrapped in an envelope that the stream does not expect"),
				errhint("Set envelope => '%s'.", envelope));
}

static _Noreturn void
refuse_unmatched(const Value *object)
{
	const char *hint = "Name the columns as the fields are named, or map them with \"paths\" in "
					   "format_options, where the path [] is the whole value.";

	if (object->kind != VALUE_OBJECT)
	{
		static const char *const kinds[] = {[VALUE_NULL] = "null", [VALUE_ARRAY] = "an array"};

		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("the value is %s, not an object with fields",
					   kinds[object->kind] ? kinds[object->kind] : "a scalar"),
				errhint("Send one object a record, or give a column the path [] in \"paths\" in "
						"format_options."));
	}
	if (value_member(object, "schema") && value_member(object, "payload"))
		hint = "Set envelope => 'connect'.";
	ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
			errmsg("no field matches a column; the first is \"%s\"",
				   convert_printable(object[1].name, object[1].name_size)),
			errhint("%s", hint));
}

/*
 * Matches fields to columns by name, and returns how many fields went unused.  A column that
 * several fields match is left pointing at the object itself, for settle().
 */
static inline int
match_names(Fields *fields, Source *source, const Value *object, bool *contested)
{
	int position = 0;
	int unused = 0;

	value_foreach (field, object)
	{
		Match match = match_name(fields, field, position++);
		bool used = false;

		for (int i = match.column; i >= 0; i = match.exact ? -1 : fields->columns[i].next_alike)
		{
			if (!fields->columns[i].converter || fields->columns[i].path)
				continue;
			*contested |= fields->matched[i] != NULL;
			fields->matched[i] = fields->matched[i] ? object : field;
			used = true;
		}
		unused += !used;
		if (match.column < 0 && source->options->refuse_unknown_fields &&
			fields->use != FIELDS_TABLE_KEY)
			check_unknown(fields, field);
	}
	return unused;
}

void
fields_match(Fields *fields, Source *source, const Value *object)
{
	int count = fields->desc->natts;
	bool contested = false;
	bool any = false;
	PathRivals rivals;

	memset(fields->matched, 0, count * sizeof(Value *));
	if (object->kind == VALUE_OBJECT)
	{
		int unused = match_names(fields, source, object, &contested);

		any = object->size == 0 || (uint32) unused < object->size;
		if (unused > 0 && object == source->document.values && !fields->paths &&
			!fields->may_match_nothing)
			refuse_envelope(fields, object);
	}
	for (int i = 0; contested && i < count; i++)
	{
		if (fields->matched[i] == object)
			fields->matched[i] = settle(fields, i, object);
	}
	if (fields->paths && !paths_follow(fields->path_tree, object, fields->matched, &rivals))
		refuse_rivals(fields, rivals.column, rivals.first, rivals.second);
	for (int i = 0; !any && i < count; i++)
		any = fields->matched[i] != NULL;
	if (!any && !fields->may_match_nothing)
		refuse_unmatched(object);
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
		nulls[i] = true;
		if (fields->columns[i].converter)
			values[i] =
				convert_value(fields->columns[i].converter, source, fields->matched[i], &nulls[i]);
	}
	tuple = heap_form_tuple(fields->desc, values, nulls);
	pfree(values);
	return HeapTupleGetDatum(tuple);
}
