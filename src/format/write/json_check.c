/*
 * json_check.c
 *		Checks a document against the rules of a JSON Schema.
 *
 * The document is parsed from the very text that will be sent, so it holds only JSON's own kinds of
 * value.  Numbers are compared as decimals, and never as floats.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/numeric.h"

#include "format/names.h"
#include "format/write/json_schema.h"
#include "format/write/json_strings.h"

static bool
refuse(Encoder *encoder, const JsonRule *rule, const Value *value)
{
	return encoder_fail(encoder, (Misfit){value, rule->complaint});
}

static const JsonRule *
find_rule(const JsonSchema *schema, JsonKeyword keyword)
{
	for (int i = 0; i < schema->rule_count; i++)
	{
		if (schema->rules[i].keyword == keyword)
			return &schema->rules[i];
	}
	return NULL;
}

static const Value *
find_member(const Value *object, Span name)
{
	value_foreach (member, object)
	{
		if (names_equal(names_of_field(member), name))
			return member;
	}
	return NULL;
}

static Decimal
decimal_of(const Value *number)
{
	Decimal decimal = {0};

	(void) exact_read_decimal(number, &decimal);
	return decimal;
}

static bool
are_equal(const Value *a, const Value *b)
{
	const Value *other = b + 1;

	CHECK_FOR_INTERRUPTS();
	if (a->kind != b->kind)
		return false;
	if (a->kind == VALUE_NUMBER)
	{
		Decimal left = decimal_of(a);
		Decimal right = decimal_of(b);
		bool equal = exact_compare(&left, &right) == 0;

		/* "uniqueItems" compares every pair. */
		pfree(unconstify(char *, left.digits.bytes));
		pfree(unconstify(char *, right.digits.bytes));
		return equal;
	}
	if (a->kind == VALUE_STRING)
		return names_equal(span_of_value(a), span_of_value(b));
	if (!value_is_container(a))
		return a->kind == VALUE_NULL || a->integer == b->integer;
	if (a->size != b->size)
		return false;
	check_stack_depth();
	value_foreach (member, a)
	{
		if (a->kind == VALUE_OBJECT && !(other = find_member(b, names_of_field(member))))
			return false;
		if (!are_equal(member, other))
			return false;
		other += other->span;
	}
	return true;
}

/* Whether an element of the array before `end` equals the value. */
static bool
has_element(const Value *array, const Value *end, const Value *value)
{
	for (const Value *element = array + 1; element < end; element += element->span)
	{
		if (are_equal(element, value))
			return true;
	}
	return false;
}

static bool
check_type(Encoder *encoder, const JsonRule *rule, const Value *value)
{
	return (rule->number & JSON_TYPE_BIT(value->kind)) ||
		   (value->kind == VALUE_NUMBER && (rule->number & JSON_TYPE_BIT(VALUE_INTEGER)) &&
			decimal_of(value).exponent >= 0) ||
		   encoder_mismatch(encoder, value, rule->complaint);
}

static bool
check_alternatives(Encoder *encoder, const JsonRule *rule, const Value *value)
{
	Attempts attempts = {0};
	int fitting = 0;

	for (int i = 0; i < rule->branch_count; i++)
	{
		if (!json_schema_check(encoder, rule->branches[i].schema, value))
			encoder_note_attempt(encoder, &attempts, value);
		else if (rule->keyword == KEYWORD_ANY_OF)
			return true;
		else if (++fitting > 1)
			return encoder_refuse(encoder, value,
								  "it fits more than one of the schema's \"oneOf\"");
	}
	return fitting == 1 || encoder_refuse_attempts(encoder, &attempts, value);
}

/* The rules that apply to a value of any kind. */
static bool
check_any(Encoder *encoder, const JsonSchema *schema, const JsonRule *rule, const Value *value)
{
	const Value *argument = rule->argument;

	switch (rule->keyword)
	{
		case KEYWORD_TYPE:
			return check_type(encoder, rule, value);
		case KEYWORD_ENUM:
			return has_element(argument, argument + argument->span, value) ||
				   refuse(encoder, rule, value);
		case KEYWORD_CONST:
			return are_equal(argument, value) || refuse(encoder, rule, value);
		case KEYWORD_REF:
		case KEYWORD_ALL_OF:
			for (int i = 0; i < rule->branch_count; i++)
			{
				if (!json_schema_check(encoder, rule->branches[i].schema, value))
					return false;
			}
			return true;
		case KEYWORD_ANY_OF:
		case KEYWORD_ONE_OF:
			return check_alternatives(encoder, rule, value);
		case KEYWORD_NOT:
			return !json_schema_check(encoder, rule->branches->schema, value) ||
				   refuse(encoder, rule, value);
		case KEYWORD_IF:
			rule = find_rule(schema, json_schema_check(encoder, rule->branches->schema, value)
										 ? KEYWORD_THEN
										 : KEYWORD_ELSE);
			return !rule || json_schema_check(encoder, rule->branches->schema, value);
		default:
			return true;
	}
}

static Datum
numeric_of(const Value *number)
{
	return DirectFunctionCall3(numeric_in, CStringGetDatum(pnstrdup(number->bytes, number->size)),
							   ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1));
}

static bool
number_meets(const JsonRule *rule, const Value *value)
{
	Decimal number = decimal_of(value);
	int order = exact_compare(&number, &rule->decimal);

	switch (rule->keyword)
	{
		case KEYWORD_MINIMUM:
			return order >= 0;
		case KEYWORD_MAXIMUM:
			return order <= 0;
		case KEYWORD_EXCLUSIVE_MINIMUM:
			return order > 0;
		case KEYWORD_EXCLUSIVE_MAXIMUM:
			return order < 0;
		default:
			return DatumGetBool(DirectFunctionCall2(
				numeric_eq,
				DirectFunctionCall2(numeric_mod, numeric_of(value), numeric_of(rule->argument)),
				NumericGetDatum(int64_to_numeric(0))));
	}
}

static bool
string_meets(const JsonRule *rule, const Value *value)
{
	int64 length = 0;

	if (rule->keyword == KEYWORD_PATTERN)
		return json_strings_match(rule->pattern, span_of_value(value));
	if (rule->keyword == KEYWORD_FORMAT)
		return json_strings_has_format(rule->format, span_of_value(value));
	for (uint32 i = 0; i < value->size; i++)
		length += (value->bytes[i] & 0xC0) != 0x80;
	return rule->keyword == KEYWORD_MIN_LENGTH ? length >= rule->number : length <= rule->number;
}

static bool
check_items(Encoder *encoder, const JsonRule *rule, const Value *array)
{
	bool is_prefix = rule->keyword == KEYWORD_PREFIX_ITEMS;
	int index = 0;

	value_foreach (item, array)
	{
		if ((is_prefix ? index < rule->branch_count : index >= rule->number) &&
			!json_schema_check(encoder, rule->branches[is_prefix ? index : 0].schema, item))
			return false;
		index++;
	}
	return true;
}

static bool
check_contains(Encoder *encoder, const JsonSchema *schema, const JsonRule *rule, const Value *array)
{
	const JsonRule *least = find_rule(schema, KEYWORD_MIN_CONTAINS);
	const JsonRule *most = find_rule(schema, KEYWORD_MAX_CONTAINS);
	int64 count = 0;

	value_foreach (item, array)
		count += json_schema_check(encoder, rule->branches->schema, item);
	if (count < (least ? least->number : 1))
		return refuse(encoder, least ? least : rule, array);
	return !most || count <= most->number || refuse(encoder, most, array);
}

static bool
check_array(Encoder *encoder, const JsonSchema *schema, const JsonRule *rule, const Value *array)
{
	switch (rule->keyword)
	{
		case KEYWORD_MIN_ITEMS:
			return array->size >= rule->number || refuse(encoder, rule, array);
		case KEYWORD_MAX_ITEMS:
			return array->size <= rule->number || refuse(encoder, rule, array);
		case KEYWORD_UNIQUE_ITEMS:
			value_foreach (item, array)
			{
				if (rule->argument->integer && has_element(array, item, item))
					return refuse(encoder, rule, item);
			}
			return true;
		case KEYWORD_PREFIX_ITEMS:
		case KEYWORD_ITEMS:
			return check_items(encoder, rule, array);
		case KEYWORD_CONTAINS:
			return check_contains(encoder, schema, rule, array);
		default:
			return true;
	}
}

static bool
check_required(Encoder *encoder, const Value *names, const Value *object)
{
	value_foreach (name, names)
	{
		if (!find_member(object, span_of_value(name)))
			return encoder_refuse(encoder, object, "it lacks the required field \"%s\"",
								  convert_printable(name->bytes, name->size));
	}
	return true;
}

static bool
check_dependencies(Encoder *encoder, const JsonRule *rule, const Value *object)
{
	for (int i = 0; i < rule->branch_count; i++)
	{
		const JsonBranch *branch = &rule->branches[i];

		if (find_member(object, names_of_field(branch->source)) &&
			!(branch->schema ? json_schema_check(encoder, branch->schema, object)
							 : check_required(encoder, branch->source, object)))
			return false;
	}
	return true;
}

/* The search starts at `likely`, since a row is often in the order of the properties. */
static const JsonBranch *
find_property(const JsonRule *properties, const Value *member, int likely)
{
	for (int i = 0; properties && i < properties->branch_count; i++)
	{
		const JsonBranch *branch = &properties->branches[(likely + i) % properties->branch_count];

		if (names_equal(names_of_field(branch->source), names_of_field(member)))
			return branch;
	}
	return NULL;
}

static bool
is_additional(const JsonSchema *schema, const Value *member, int index)
{
	const JsonRule *patterns;

	if (find_property(find_rule(schema, KEYWORD_PROPERTIES), member, index))
		return false;
	patterns = find_rule(schema, KEYWORD_PATTERN_PROPERTIES);
	for (int i = 0; patterns && i < patterns->branch_count; i++)
	{
		if (json_strings_match(patterns->branches[i].pattern, names_of_field(member)))
			return false;
	}
	return true;
}

static bool
check_member(Encoder *encoder, const JsonSchema *schema, const JsonRule *rule, const Value *member,
			 int index)
{
	const JsonBranch *branch = rule->branches;
	Value name = {VALUE_STRING, .size = member->name_size, .span = 1, .bytes = member->name};

	switch (rule->keyword)
	{
		case KEYWORD_PROPERTIES:
			branch = find_property(rule, member, index);
			return !branch || json_schema_check(encoder, branch->schema, member);
		case KEYWORD_PATTERN_PROPERTIES:
			for (; branch < rule->branches + rule->branch_count; branch++)
			{
				if (json_strings_match(branch->pattern, names_of_field(member)) &&
					!json_schema_check(encoder, branch->schema, member))
					return false;
			}
			return true;
		case KEYWORD_ADDITIONAL_PROPERTIES:
			return !is_additional(schema, member, index) ||
				   json_schema_check(encoder, branch->schema, member);
		default:
			return json_schema_check(encoder, branch->schema, &name) ||
				   refuse(encoder, rule, member);
	}
}

static bool
check_object(Encoder *encoder, const JsonSchema *schema, const JsonRule *rule, const Value *object)
{
	int index = 0;

	switch (rule->keyword)
	{
		case KEYWORD_MIN_PROPERTIES:
			return object->size >= rule->number || refuse(encoder, rule, object);
		case KEYWORD_MAX_PROPERTIES:
			return object->size <= rule->number || refuse(encoder, rule, object);
		case KEYWORD_REQUIRED:
			return check_required(encoder, rule->argument, object);
		case KEYWORD_DEPENDENCIES:
			return check_dependencies(encoder, rule, object);
		default:
			value_foreach (member, object)
			{
				if (!check_member(encoder, schema, rule, member, index++))
					return false;
			}
			return true;
	}
}

/* A rule for one kind of value says nothing about the others. */
static bool
check_rule(Encoder *encoder, const JsonSchema *schema, const JsonRule *rule, const Value *value)
{
	if (rule->keyword >= KEYWORD_MIN_PROPERTIES)
		return value->kind != VALUE_OBJECT || check_object(encoder, schema, rule, value);
	if (rule->keyword >= KEYWORD_MIN_ITEMS)
		return value->kind != VALUE_ARRAY || check_array(encoder, schema, rule, value);
	if (rule->keyword >= KEYWORD_MIN_LENGTH)
		return value->kind != VALUE_STRING || string_meets(rule, value) ||
			   refuse(encoder, rule, value);
	if (rule->keyword >= KEYWORD_MINIMUM)
		return value->kind != VALUE_NUMBER || number_meets(rule, value) ||
			   refuse(encoder, rule, value);
	return check_any(encoder, schema, rule, value);
}

bool
json_schema_check(Encoder *encoder, const JsonSchema *schema, const Value *value)
{
	encoder_check_limits(encoder);
	if (schema->is_false)
		return encoder_refuse(encoder, value,
							  value->name ? "the schema has no such field"
										  : "the schema allows no value there");
	for (int i = 0; i < schema->rule_count; i++)
	{
		if (!check_rule(encoder, schema, &schema->rules[i], value))
			return false;
	}
	return true;
}
