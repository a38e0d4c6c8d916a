/*
 * json_schema.c
 *		A JSON Schema, from its text to a graph of rules.
 *
 * We take the drafts from 4 to 2020-12.  A keyword that limits values is either checked or makes us
 * refuse the schema, so that we never write what a consumer's validator would reject.  Any other
 * word, such as "title" or "connect.index", limits nothing in any draft, and is passed over.
 *
 * Each schema is compiled once, however many references lead to it, so the graph can have cycles.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "format/json/json.h"
#include "format/names.h"
#include "format/registry.h"
#include "format/write/json_schema.h"
#include "format/write/json_strings.h"

#define COMPLAINT "it does not meet the schema's \"%.*s\""

/* What a keyword takes. */
typedef enum Argument
{
	TAKES_ANYTHING,
	TAKES_ARRAY,
	TAKES_BOOLEAN,
	TAKES_NUMBER,
	TAKES_COUNT,
	TAKES_STRING,
	TAKES_NAMES,
	TAKES_SCHEMA,
	TAKES_SCHEMAS,
	TAKES_NAMED_SCHEMAS
} Argument;

typedef struct Keyword
{
	const char *name;
	JsonKeyword keyword;
	Argument argument;
} Keyword;

/* The schema, or one of those that the registry lists as its references. */
typedef struct File
{
	const Value *name;
	const Value *root;
	bool is_recent;		   /* of draft 2019-09 or later */
	JsonSchema **compiled; /* by the position of the value */
} File;

typedef struct Compiler
{
	File *files;
	int file_count;
	bool has_reference;
	bool has_inner_id;
} Compiler;

static const Keyword keywords[] = {
	{"type", KEYWORD_TYPE, TAKES_ANYTHING},
	{"enum", KEYWORD_ENUM, TAKES_ARRAY},
	{"const", KEYWORD_CONST, TAKES_ANYTHING},
	{"$ref", KEYWORD_REF, TAKES_STRING},
	{"allOf", KEYWORD_ALL_OF, TAKES_SCHEMAS},
	{"anyOf", KEYWORD_ANY_OF, TAKES_SCHEMAS},
	{"oneOf", KEYWORD_ONE_OF, TAKES_SCHEMAS},
	{"not", KEYWORD_NOT, TAKES_SCHEMA},
	{"if", KEYWORD_IF, TAKES_SCHEMA},
	{"then", KEYWORD_THEN, TAKES_SCHEMA},
	{"else", KEYWORD_ELSE, TAKES_SCHEMA},
	{"minimum", KEYWORD_MINIMUM, TAKES_NUMBER},
	{"maximum", KEYWORD_MAXIMUM, TAKES_NUMBER},
	{"exclusiveMinimum", KEYWORD_EXCLUSIVE_MINIMUM, TAKES_NUMBER},
	{"exclusiveMaximum", KEYWORD_EXCLUSIVE_MAXIMUM, TAKES_NUMBER},
	{"multipleOf", KEYWORD_MULTIPLE_OF, TAKES_NUMBER},
	{"minLength", KEYWORD_MIN_LENGTH, TAKES_COUNT},
	{"maxLength", KEYWORD_MAX_LENGTH, TAKES_COUNT},
	{"pattern", KEYWORD_PATTERN, TAKES_STRING},
	{"format", KEYWORD_FORMAT, TAKES_STRING},
	{"minItems", KEYWORD_MIN_ITEMS, TAKES_COUNT},
	{"maxItems", KEYWORD_MAX_ITEMS, TAKES_COUNT},
	{"uniqueItems", KEYWORD_UNIQUE_ITEMS, TAKES_BOOLEAN},
	{"prefixItems", KEYWORD_PREFIX_ITEMS, TAKES_SCHEMAS},
	{"items", KEYWORD_ITEMS, TAKES_SCHEMA},
	{"additionalItems", KEYWORD_ITEMS, TAKES_SCHEMA},
	{"contains", KEYWORD_CONTAINS, TAKES_SCHEMA},
	{"minContains", KEYWORD_MIN_CONTAINS, TAKES_COUNT},
	{"maxContains", KEYWORD_MAX_CONTAINS, TAKES_COUNT},
	{"minProperties", KEYWORD_MIN_PROPERTIES, TAKES_COUNT},
	{"maxProperties", KEYWORD_MAX_PROPERTIES, TAKES_COUNT},
	{"required", KEYWORD_REQUIRED, TAKES_NAMES},
	{"properties", KEYWORD_PROPERTIES, TAKES_NAMED_SCHEMAS},
	{"patternProperties", KEYWORD_PATTERN_PROPERTIES, TAKES_NAMED_SCHEMAS},
	{"additionalProperties", KEYWORD_ADDITIONAL_PROPERTIES, TAKES_SCHEMA},
	{"propertyNames", KEYWORD_PROPERTY_NAMES, TAKES_SCHEMA},
	{"dependencies", KEYWORD_DEPENDENCIES, TAKES_NAMED_SCHEMAS},
	{"dependentRequired", KEYWORD_DEPENDENCIES, TAKES_NAMED_SCHEMAS},
	{"dependentSchemas", KEYWORD_DEPENDENCIES, TAKES_NAMED_SCHEMAS},
};

/* The last three are from draft 3. */
static const char *const unchecked_keywords[] = {
	"unevaluatedProperties", "unevaluatedItems", "$dynamicRef", "$recursiveRef",
	"divisibleBy",			 "disallow",		 "extends"};

static const JsonSchema *compile(Compiler *compiler, File *file, const Value *source);

static char *
name_of(const Value *member)
{
	return convert_printable(member->name, member->name_size);
}

static _Noreturn void
refuse_argument(const Value *argument)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("its keyword \"%s\" has an invalid value", name_of(argument)));
}

static _Noreturn void
refuse_reference(const Value *reference)
{
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("cannot follow its \"$ref\" to \"%s\"",
				   convert_printable(reference->bytes, reference->size)),
			errdetail("A reference must be a JSON pointer into the schema, or into one that the "
					  "registry lists as a reference under that name."));
}

static bool
is_string(const Value *value)
{
	return value && value->kind == VALUE_STRING;
}

static bool
is_true(const Value *value)
{
	return value && value->kind == VALUE_BOOLEAN && value->integer;
}

static bool
is_array(const Value *value)
{
	return value && value->kind == VALUE_ARRAY;
}

static bool
is_list_of_names(const Value *list)
{
	value_foreach (name, list)
	{
		if (!is_string(name))
			return false;
	}
	return is_array(list);
}

static int
type_bits(const Value *argument, const Value *name)
{
	static const char *const names[] = {[VALUE_NULL] = "null",		 [VALUE_BOOLEAN] = "boolean",
										[VALUE_INTEGER] = "integer", [VALUE_NUMBER] = "number",
										[VALUE_STRING] = "string",	 [VALUE_ARRAY] = "array",
										[VALUE_OBJECT] = "object"};
	int bits = 0;

	for (int kind = 0; kind < (int) lengthof(names); kind++)
	{
		if (names[kind] && value_equals(name, names[kind]))
			return JSON_TYPE_BIT(kind);
	}
	if (name != argument || !is_array(name))
		refuse_argument(argument);
	value_foreach (member, name)
	{
		if (bits & type_bits(argument, member))
			refuse_argument(argument);
		bits |= type_bits(argument, member);
	}
	return bits;
}

/* Undoes the escapes of one step of a JSON pointer in a URL. */
static char *
unescape_step(const char *at, size_t size)
{
	const char *end = at + size;
	char *step = palloc0(size + 1);

	for (char *out = step; at < end; out++)
	{
		if (*at == '%' && end - at >= 3 && isxdigit((unsigned char) at[1]) &&
			isxdigit((unsigned char) at[2]))
		{
			hex_decode(at + 1, 2, out);
			at += 3;
		}
		else if (*at == '~' && end - at >= 2)
		{
			*out = at[1] == '1' ? '/' : '~';
			at += 2;
		}
		else
			*out = *at++;
	}
	return step;
}

static const Value *
take_step(const Value *container, const char *step)
{
	int64_t index;

	if (!is_array(container) || !value_parse_integer(step, strlen(step), &index))
		return value_member(container, step);
	value_foreach (element, container)
	{
		if (index-- == 0)
			return element;
	}
	return NULL;
}

static File *
find_file(const Compiler *compiler, const char *name)
{
	for (File *file = compiler->files; file < compiler->files + compiler->file_count; file++)
	{
		if (value_equals(file->name, name) || value_equals(value_member(file->root, "$id"), name))
			return file;
	}
	return NULL;
}

static const JsonSchema *
follow(Compiler *compiler, File *file, const Value *reference)
{
	const char *at = pnstrdup(reference->bytes, reference->size);
	size_t size = strcspn(at, "#");
	const Value *target;

	compiler->has_reference = true;
	if (size > 0 && !(file = find_file(compiler, pnstrdup(at, size))))
		refuse_reference(reference);
	target = file->root;
	for (at += size + (at[size] == '#'); *at == '/'; at += size)
	{
		size = strcspn(++at, "/");
		target = take_step(target, unescape_step(at, size));
	}
	if (*at || !target)
		refuse_reference(reference);
	return compile(compiler, file, target);
}

static void
compile_branches(Compiler *compiler, File *file, JsonRule *rule)
{
	rule->branches = palloc0(rule->argument->size * sizeof(JsonBranch));
	value_foreach (member, rule->argument)
	{
		JsonBranch *branch = &rule->branches[rule->branch_count++];

		branch->source = member;
		if (rule->keyword != KEYWORD_DEPENDENCIES || !is_list_of_names(member))
			branch->schema = compile(compiler, file, member);
		if (rule->keyword == KEYWORD_PATTERN_PROPERTIES)
			branch->pattern = json_strings_pattern(names_of_field(member));
	}
}

static void
set_only_branch(JsonRule *rule, const JsonSchema *schema)
{
	rule->branch_count = 1;
	rule->branches = palloc(sizeof(JsonBranch));
	*rule->branches = (JsonBranch){rule->argument, schema};
}

/* Returns false if the argument is not of that form. */
static bool
read_argument(Compiler *compiler, File *file, JsonRule *rule, Argument form)
{
	const Value *argument = rule->argument;

	switch (form)
	{
		case TAKES_ANYTHING:
			return true;
		case TAKES_ARRAY:
			return is_array(argument);
		case TAKES_BOOLEAN:
			return argument->kind == VALUE_BOOLEAN;
		case TAKES_NUMBER:
			return exact_read_decimal(argument, &rule->decimal) &&
				   (rule->keyword != KEYWORD_MULTIPLE_OF ||
					(!rule->decimal.negative && rule->decimal.digits.size > 0));
		case TAKES_COUNT:
			return exact_integer(&(Encoder){0}, argument, 63, false, &rule->number);
		case TAKES_STRING:
			return is_string(argument);
		case TAKES_NAMES:
			return is_list_of_names(argument);
		case TAKES_SCHEMA:
			set_only_branch(rule, compile(compiler, file, argument));
			return true;
		default:
			if (argument->kind != (form == TAKES_SCHEMAS ? VALUE_ARRAY : VALUE_OBJECT))
				return false;
			compile_branches(compiler, file, rule);
			return true;
	}
}

/* Rewrites the older drafts' forms as the newest has them.  Returns false if no rule is left. */
static bool
modernize(const File *file, const Value *source, JsonRule *rule, Argument *form)
{
	const Value *argument = rule->argument;
	const Value *prefix;

	switch (rule->keyword)
	{
		case KEYWORD_MINIMUM:
			if (is_true(value_member(source, "exclusiveMinimum")))
				rule->keyword = KEYWORD_EXCLUSIVE_MINIMUM;
			return true;
		case KEYWORD_MAXIMUM:
			if (is_true(value_member(source, "exclusiveMaximum")))
				rule->keyword = KEYWORD_EXCLUSIVE_MAXIMUM;
			return true;
		case KEYWORD_EXCLUSIVE_MINIMUM:
		case KEYWORD_EXCLUSIVE_MAXIMUM:
			return argument->kind != VALUE_BOOLEAN;
		case KEYWORD_ITEMS:
			if (value_is_named(argument, "additionalItems"))
			{
				if (!is_array(prefix = value_member(source, "items")))
					return false;
				rule->number = prefix->size;
			}
			else if (is_array(argument))
			{
				rule->keyword = KEYWORD_PREFIX_ITEMS;
				*form = TAKES_SCHEMAS;
			}
			else if (file->is_recent && is_array(prefix = value_member(source, "prefixItems")))
				rule->number = prefix->size;
			return true;
		default:
			return true;
	}
}

static const Keyword *
find_keyword(const Value *member)
{
	for (size_t i = 0; i < lengthof(keywords); i++)
	{
		if (value_is_named(member, keywords[i].name))
			return &keywords[i];
	}
	for (size_t i = 0; i < lengthof(unchecked_keywords); i++)
	{
		if (value_is_named(member, unchecked_keywords[i]))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("cannot check its keyword \"%s\"", unchecked_keywords[i]));
	}
	return NULL;
}

/* We word this once, because a value may fail many rules on its way to the alternative that fits.
 */
static const char *
word_complaint(const JsonRule *rule)
{
	const Value *argument = rule->argument;
	const char *types = "the type";
	char *quoted;
	char *complaint;

	if (rule->keyword == KEYWORD_TYPE)
	{
		const Value *first = argument + is_array(argument);

		for (const Value *name = first; name < argument + argument->span; name++)
			types = psprintf("%s%s \"%.*s\"", types, name > first ? " or" : "", (int) name->size,
							 name->bytes);
		return types;
	}
	if (argument->kind != VALUE_NUMBER && !is_string(argument))
		return psprintf(COMPLAINT, (int) argument->name_size, argument->name);
	quoted = convert_printable(argument->bytes, argument->size);
	complaint = psprintf(COMPLAINT ": %s", (int) argument->name_size, argument->name, quoted);
	pfree(quoted);
	return complaint;
}

/* Returns false if the member of `source` makes no rule. */
static bool
compile_rule(Compiler *compiler, File *file, const Value *source, const Value *member,
			 JsonRule *rule)
{
	const Keyword *keyword = find_keyword(member);
	Argument form;

	if (!keyword)
		return false;
	*rule = (JsonRule){keyword->keyword, member};
	form = keyword->argument;
	if (!modernize(file, source, rule, &form))
		return false;
	if (!read_argument(compiler, file, rule, form))
		refuse_argument(member);

	if (rule->keyword == KEYWORD_TYPE)
		rule->number = type_bits(member, member);
	else if (rule->keyword == KEYWORD_REF)
		set_only_branch(rule, follow(compiler, file, member));
	else if (rule->keyword == KEYWORD_PATTERN)
		rule->pattern = json_strings_pattern(span_of_value(member));
	else if (rule->keyword == KEYWORD_FORMAT)
		rule->format = json_strings_format(member);
	rule->complaint = word_complaint(rule);
	return rule->keyword != KEYWORD_FORMAT || rule->format;
}

static const JsonSchema *
compile(Compiler *compiler, File *file, const Value *source)
{
	JsonSchema **known = &file->compiled[source - file->root];
	const Value *reference = value_member(source, "$ref");
	const Value *id = value_member(source, "$id");
	JsonSchema *schema;

	if (*known)
		return *known;
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	*known = schema = palloc0(sizeof(JsonSchema));
	if (source->kind == VALUE_BOOLEAN)
	{
		schema->is_false = !source->integer;
		return schema;
	}
	if (source->kind != VALUE_OBJECT)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("it has a schema that is neither an object nor a boolean"));
	compiler->has_inner_id |=
		source != file->root && is_string(id) && id->size > 0 && id->bytes[0] != '#';

	schema->rules = palloc(source->size * sizeof(JsonRule));
	value_foreach (member, source)
	{
		/* Before draft 2019-09, the keywords beside a reference mean nothing. */
		if ((!reference || member == reference || file->is_recent) &&
			compile_rule(compiler, file, source, member, &schema->rules[schema->rule_count]))
			schema->rule_count++;
	}
	return schema;
}

static File
open_file(const RegistryPart *part)
{
	Document document = {.allocator = convert_allocator()};
	const Value *draft;

	if (!value_equals(part->kind, "JSON") ||
		!json_parse(&document, part->schema->bytes, part->schema->size))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("it, or a schema that it refers to, is not a JSON Schema"));
	draft = value_member(document.values, "$schema");
	return (File){part->name, document.values,
				  is_string(draft) && strstr(pnstrdup(draft->bytes, draft->size), "/draft/20"),
				  palloc0(document.count * sizeof(JsonSchema *))};
}

const JsonSchema *
json_schema_compile(List *parts)
{
	Compiler compiler = {palloc(list_length(parts) * sizeof(File))};
	const JsonSchema *schema;
	File *last;
	ListCell *cell;

	foreach (cell, parts)
		compiler.files[compiler.file_count++] = open_file(lfirst(cell));
	last = &compiler.files[compiler.file_count - 1];
	schema = compile(&compiler, last, last->root);

	/* Such an id changes what the references below it mean. */
	if (compiler.has_inner_id && compiler.has_reference)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("cannot check \"$ref\" where an inner schema has an \"$id\" of its own"));
	return schema;
}
