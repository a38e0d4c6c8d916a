/*
 * columns.c
 *		Gathers the fields of sampled rows, and chooses a column's name and type for each.
 *
 * A schema's type is taken as it is.  Otherwise each value suggests a type, and the column gets one
 * that holds them all.  A person reviews the result, so we dare more than "evolve" does: a field
 * whose strings are all timestamps becomes a timestamptz.
 *
 * Fields whose names are alike, such as "userId" and "user_id", form a group.  A group shares one
 * column, as it would in any table.  But if one row has two of its fields, each field needs a
 * column of its own, with a path that tells them apart.
 */
#include "postgres.h"

#include "catalog/heap.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "api/infer/columns.h"
#include "format/convert/datetime_text.h"
#include "format/names.h"
#include "format/placeholder.h"

#define MAX_FIELDS 20000

/* A row must fit in a page, where even a value that is stored elsewhere takes 18 bytes. */
#define MAX_GUESSED_COLUMNS 400
#define MAX_COLUMNS 1590

/* If this many fields each appear in just one row, their names are taken for data, such as ids. */
#define MANY_RARE_FIELDS 20

/* 2001 and 2100, in milliseconds. */
#define EPOCH_LOW INT64CONST(1000000000000)
#define EPOCH_HIGH INT64CONST(4102444800000)

/* Leaves room for a suffix. */
#define MAX_INVENTED_BYTES (NAMEDATALEN - 8)

typedef struct NameGroup
{
	Span folded;
	List *fields; /* Seen; NIL if the group only reserves an invented name */
	int rows;
	int last_row;
	bool is_contested;
} NameGroup;

static uint32
hash_span(const void *key, Size size)
{
	const Span *span = key;

	return hash_bytes((const unsigned char *) span->bytes, span->size);
}

static int
compare_spans(const void *a, const void *b, Size size)
{
	return !names_equal(*(const Span *) a, *(const Span *) b);
}

Columns *
columns_create(void)
{
	Columns *columns = palloc0(sizeof(Columns));
	HASHCTL control = {.keysize = sizeof(Span),
					   .entrysize = sizeof(NameGroup),
					   .hash = hash_span,
					   .match = compare_spans,
					   .hcxt = CurrentMemoryContext};

	columns->context = CurrentMemoryContext;
	columns->groups = hash_create("kafkastream fields", 256, &control,
								  HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
	return columns;
}

static Span
keep(const Columns *columns, Span text)
{
	return (Span){memcpy(MemoryContextAlloc(columns->context, text.size), text.bytes, text.size),
				  text.size};
}

/* Returns NULL if there is no such group and `create` is false. */
static NameGroup *
find_group(Columns *columns, Span name, bool create)
{
	char buffer[NAMES_FOLDED_BYTES];
	Span folded = names_fold(name.bytes, name.size, buffer);
	NameGroup *group = hash_search(columns->groups, &folded, HASH_FIND, NULL);

	if (group || !create)
		return group;
	folded = keep(columns, folded);
	group = hash_search(columns->groups, &folded, HASH_ENTER, NULL);
	*group = (NameGroup){folded};
	return group;
}

static Seen *
find_field(Columns *columns, NameGroup *group, Span name)
{
	MemoryContext caller;
	ListCell *cell;
	Seen *seen;

	foreach (cell, group->fields)
	{
		if (names_equal(((Seen *) lfirst(cell))->field, name))
			return lfirst(cell);
	}
	caller = MemoryContextSwitchTo(columns->context);
	if (group->fields == NIL)
		columns->in_order = lappend(columns->in_order, group);
	seen = palloc0(sizeof(Seen));
	seen->field = keep(columns, name);
	group->fields = lappend(group->fields, seen);
	columns->field_count++;
	MemoryContextSwitchTo(caller);
	return seen;
}

static bool
is_uuid(Span text)
{
	for (int i = 0; text.size == 36 && i < text.size; i++)
	{
		if (i == 8 || i == 13 || i == 18 || i == 23 ? text.bytes[i] != '-'
													: !isxdigit((unsigned char) text.bytes[i]))
			return false;
	}
	return text.size == 36;
}

/* A cell such as "007" or "+49" is no number, because a number would not keep its spelling. */
static Oid
type_of_digits(Span text)
{
	int start = text.size > 0 && text.bytes[0] == '-';
	int point = text.size;
	int64_t integer;

	for (int i = start; i < text.size; i++)
	{
		if (text.bytes[i] == '.' && point == text.size && i + 1 < text.size)
			point = i;
		else if (!isdigit((unsigned char) text.bytes[i]))
			return TEXTOID;
	}
	if (point == start || (text.bytes[start] == '0' && point > start + 1) ||
		text.size > NUMERIC_MAX_PRECISION)
		return TEXTOID;
	return value_parse_integer(text.bytes, text.size, &integer) ? INT8OID : NUMERICOID;
}

/* A JSON producer that quotes a number means it as text, but a cell has no other way to be one. */
static Oid
type_of_text(const Value *value)
{
	Span text = span_of_value(value);
	DateTimeValue datetime = {0};

	if (is_uuid(text))
		return UUIDOID;
	if (datetime_text_parse_iso(text.bytes, text.size, &datetime))
		return text.size == 10 ? DATEOID : (datetime.has_zone ? TIMESTAMPTZOID : TIMESTAMPOID);
	if (value->kind != VALUE_CELL)
		return TEXTOID;
	return value_equals(value, "true") || value_equals(value, "false") ? BOOLOID
																	   : type_of_digits(text);
}

static bool
is_structured(Oid type)
{
	return type == JSONBOID || type_is_array(type);
}

/* Scalars of different kinds go into text, which keeps their spelling. */
static void
widen(Seen *seen, Oid type)
{
	Oid old = seen->type;

	seen->type = outline_common_type(old, type);
	if (seen->type != JSONBOID || old == type || !OidIsValid(old) || !OidIsValid(type))
		return;
	if ((old == DATEOID && type == TIMESTAMPOID) || (old == TIMESTAMPOID && type == DATEOID))
		seen->type = TIMESTAMPOID;
	else
	{
		seen->is_mixed = true;
		if (!is_structured(old) && !is_structured(type))
			seen->type = TEXTOID;
	}
}

static void
observe(Seen *seen, const Outline *outline, const Value *value, bool may_guess)
{
	Oid type = outline->type;
	int64_t integer;

	seen->is_declared |= outline->is_declared;
	if (value && value->kind != VALUE_NULL)
	{
		if (may_guess && !outline->is_declared && value_is_text(value))
		{
			type = type_of_text(value);
			seen->is_guessed = true;
		}
		seen->has_string |=
			value_is_text(value) && (value->kind == VALUE_CELL || value->logical == LOGICAL_NONE);
		seen->has_non_epoch |=
			!value_to_integer(value, &integer) || integer < EPOCH_LOW || integer > EPOCH_HIGH;
		seen->has_non_list |=
			value->kind != VALUE_ARRAY || (value->size > 0 && value[1].kind != VALUE_OBJECT);
	}
	widen(seen, type);
}

void
columns_add_whole(Seen *seen, const Reader *reader, const Value *value)
{
	observe(seen, outline_of(reader, value), value, true);
}

/* Canal sends every value as a string, and says beside the row which columns hold text. */
static bool
is_canal_text(const Value *types, Span name)
{
	const Value *type = types ? value_member(types, pnstrdup(name.bytes, name.size)) : NULL;
	char *text = type && value_is_text(type) ? pnstrdup(type->bytes, type->size) : "";

	return strstr(text, "char") || strstr(text, "text") || strstr(text, "enum") ||
		   strstr(text, "set");
}

/* Whether the value stands for one that was not sent, and so says nothing about the type. */
static bool
is_missing(const FormatOptions *options, const Value *value)
{
	return (options->format == FORMAT_CSV && value->size == 0) ||
		   (options_is_from_connect(options) && placeholder_matches(options, value));
}

static bool
holds_nul(const Value *row)
{
	for (const Value *value = row + 1; value < row + row->span; value++)
	{
		if ((value_is_text(value) && memchr(value->bytes, '\0', value->size)) ||
			(value->name && memchr(value->name, '\0', value->name_size)))
			return true;
	}
	return false;
}

void
columns_add_row(Columns *columns, const Reader *reader, const Event *event, const Value *row,
				bool padded)
{
	const FormatOptions *options = reader->source.options;
	const Value *canal_types =
		options->envelope == ENVELOPE_CANAL ? value_member(event->whole, "mysqlType") : NULL;
	const Value *next = row + 1;
	ListCell *cell;

	columns->rows++;
	columns->has_nul |= reader->source.text_needs_care && holds_nul(row);
	foreach (cell, outline_of(reader, row)->fields)
	{
		const Outline *field = lfirst(cell);
		const Value *value = NULL;
		NameGroup *group = find_group(columns, field->name, columns->field_count < MAX_FIELDS);
		Seen *seen;

		/* The orders can differ only under a schema, and then the value is not needed. */
		CHECK_FOR_INTERRUPTS();
		if (next < row + row->span && names_equal(names_of_field(next), field->name))
		{
			value = next;
			next += next->span;
		}
		if (!group || (columns->field_count >= MAX_FIELDS && list_length(group->fields) > 1))
		{
			columns->has_more = true;
			continue;
		}
		if (options->envelope == ENVELOPE_FLATTENED &&
			names_equal(field->name, (Span){"__deleted", 9}))
			continue;

		seen = find_field(columns, group, field->name);
		if (seen->last_row == columns->rows)
			ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
					errmsg("a row has the field \"%s\" twice",
						   convert_printable(field->name.bytes, field->name.size)));
		group->is_contested |= group->last_row == columns->rows;
		group->rows += group->last_row != columns->rows;
		group->last_row = seen->last_row = columns->rows;
		if (field->is_declared || !(padded || (value && is_missing(options, value))))
			observe(seen, field, value, !is_canal_text(canal_types, field->name));
	}
}

Seen *
columns_add_key(Columns *columns, const Outline *field, bool is_in_record_key)
{
	NameGroup *group = find_group(columns, field->name, true);
	Seen *seen = group->fields != NIL && !group->is_contested
					 ? linitial(group->fields)
					 : find_field(columns, group, field->name);

	seen->is_key = true;
	seen->is_in_record_key = is_in_record_key;
	if (!OidIsValid(seen->type) || field->is_declared)
		observe(seen, field, NULL, false);
	return seen;
}

/* Folds the other spellings of a group into its first. */
static Seen *
merge(const NameGroup *group)
{
	Seen *first = linitial(group->fields);
	ListCell *cell;

	for_each_from (cell, group->fields, 1)
	{
		const Seen *other = lfirst(cell);

		widen(first, other->type);
		first->is_declared |= other->is_declared;
		first->is_guessed |= other->is_guessed;
		first->is_mixed |= other->is_mixed;
		first->has_string |= other->has_string;
		first->has_non_epoch |= other->has_non_epoch;
		first->has_non_list |= other->has_non_list;
	}
	return first;
}

/* Letters, digits and underscores only.  Names that start with kafka_ are for the record's own. */
static bool
is_plain_name(const char *name)
{
	for (const char *at = name; *at; at++)
	{
		if (!IS_HIGHBIT_SET(*at) && !isalnum((unsigned char) *at) && *at != '_')
			return false;
	}
	return strncmp(name, "kafka_", 6) != 0;
}

/* A plain ASCII name that recalls the field, for one whose own name will not do. */
static char *
simplify(Span field)
{
	char *words = pnstrdup(field.bytes, Min(field.size, MAX_INVENTED_BYTES));
	int size = 0;
	char *name;

	for (const char *at = words; *at; at++)
	{
		if (!IS_HIGHBIT_SET(*at) && isalnum((unsigned char) *at))
			words[size++] = *at;
		else if (size > 0 && words[size - 1] != '_')
			words[size++] = '_';
	}
	size -= size > 0 && words[size - 1] == '_';
	name = names_for_sql((Span){words, size});
	if (!name)
		return "field";
	size = (int) strlen(name);
	name[size - (name[size - 1] == '_')] = '\0';
	return pnstrdup(
		is_plain_name(name) && !SystemAttributeByName(name) ? name : psprintf("field_%s", name),
		MAX_INVENTED_BYTES);
}

/* Returns the name, or the name with a number, such that no field or other column is like it. */
static char *
reserve_name(Columns *columns, const char *wanted)
{
	char *name = pstrdup(wanted);

	for (int number = 2; find_group(columns, (Span){name, (int) strlen(name)}, false); number++)
		name = psprintf("%s_%d", wanted, number);
	(void) find_group(columns, (Span){name, (int) strlen(name)}, true);
	return name;
}

Seen *
columns_invent(Columns *columns, const char *name, Oid type, const char *path)
{
	Seen *seen = palloc0(sizeof(Seen));

	seen->name = reserve_name(columns, name);
	seen->type = type;
	seen->path = pstrdup(path);
	return seen;
}

/* Returns false if the field can have no column, because no path could spell its name. */
static bool
choose_name(Columns *columns, const NameGroup *group, Seen *seen)
{
	char *name = names_for_sql(seen->field);
	char *step;

	seen->name = name && is_plain_name(name) && seen == linitial(group->fields) ? name : NULL;
	if (seen->name && !group->is_contested)
		return true;
	step = sample_json_string(seen->field.bytes, seen->field.size);
	columns->has_foreign_name |= !step && !memchr(seen->field.bytes, '\0', seen->field.size);
	if (!step)
		return false;
	if (!seen->name)
		seen->name = reserve_name(columns, simplify(seen->field));

	/* A tombstone has only its key, whose fields are otherwise matched by name. */
	if (seen->is_in_record_key)
		seen->path = psprintf("[\"$key\", %s]", step);
	else if (step[1] == '$' && strstr("\"$key\"$headers\"$event\"", step))
		return false;
	else
		seen->path = psprintf("[%s]", step);
	return true;
}

static bool
is_rare(const Columns *columns, const NameGroup *group)
{
	const Seen *first = linitial(group->fields);

	return group->rows == 1 && columns->rows >= MANY_RARE_FIELDS / 2 && !first->is_declared &&
		   !first->is_key;
}

List *
columns_choose(Columns *columns, Sample *sample, int *left_out)
{
	const FormatOptions *options = sample_options(sample, sample->format, sample->envelope, true);
	List *chosen = NIL;
	int rare = 0;
	ListCell *cell;

	*left_out = 0;
	foreach (cell, columns->in_order)
		rare += is_rare(columns, lfirst(cell));
	foreach (cell, columns->in_order)
	{
		const NameGroup *group = lfirst(cell);
		List *fields = group->is_contested ? group->fields : list_make1(merge(group));
		ListCell *inner;

		foreach (inner, fields)
		{
			Seen *seen = lfirst(inner);
			bool fits =
				list_length(chosen) < (seen->is_declared ? MAX_COLUMNS : MAX_GUESSED_COLUMNS) &&
				!(rare >= MANY_RARE_FIELDS && is_rare(columns, group));

			/* From these tools, a string in a jsonb column would have to hold JSON. */
			if (seen->type == JSONBOID && seen->has_string && options_has_change_events(options))
				seen->type = TEXTOID;
			if ((fits || seen->is_key) && choose_name(columns, group, seen))
				chosen = lappend(chosen, seen);
			else
				(*left_out)++;
		}
	}
	return chosen;
}
