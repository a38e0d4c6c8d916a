/*
 * json.c
 *		JSON text to a document, in one pass that also checks the encoding.
 *
 * Each step takes the position and returns the next one, or NULL after a failure.  Open containers
 * are chained through their own values, so deep nesting takes no stack.
 */
#include <math.h>

#include "format/json/json.h"

typedef struct Parser
{
	Document *document;
	const char *start;
	const char *end;
	char *unescaped; /* the free part of the scratch space; NULL until a string needs it */
} Parser;

static const char *
fail(Parser *parser, const char *at, const char *error)
{
	parser->document->error_offset = at - parser->start;
	value_fail(parser->document, at == parser->end ? "the input ends too soon" : error);
	return NULL;
}

static inline const char *
skip_space(const char *at, const char *end)
{
	while (at < end && (unsigned char) *at <= ' ' && json_is_space(*at))
		at++;
	return at;
}

/* The code unit of the \uXXXX at `at`, or -1. */
static int32_t
code_unit(const char *at, const char *end)
{
	int32_t unit = 0;

	if (end - at < 6 || at[0] != '\\' || at[1] != 'u')
		return -1;
	for (int i = 2; i < 6; i++)
	{
		int letter = at[i] | 0x20;

		if (at[i] >= '0' && at[i] <= '9')
			unit = unit * 16 + (at[i] - '0');
		else if (letter >= 'a' && letter <= 'f')
			unit = unit * 16 + (letter - 'a' + 10);
		else
			return -1;
	}
	return unit;
}

/* Writes a code point as UTF-8, and returns the position after it. */
static char *
put_character(char *out, int32_t code)
{
	static const unsigned char leads[] = {0x00, 0xC0, 0xE0, 0xF0};
	int trailing = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

	*out++ = (char) (leads[trailing] | code >> (6 * trailing));
	while (trailing-- > 0)
		*out++ = (char) (0x80 | (code >> (6 * trailing) & 0x3F));
	return out;
}

/* Appends the meaning of the escape at `at` to the scratch space. */
static const char *
read_escape(Parser *parser, const char *at)
{
	static const char letters[] = "\"\\/bfnrt";
	static const char meanings[] = "\"\\/\b\f\n\r\t";
	const char *letter = parser->end - at > 1 ? memchr(letters, at[1], sizeof(letters) - 1) : NULL;
	int32_t code;

	if (letter)
	{
		*parser->unescaped++ = meanings[letter - letters];
		return at + 2;
	}

	code = code_unit(at, parser->end);
	if (code < 0)
		return fail(parser, at, "a backslash starts no valid escape");
	if (code >= 0xD800 && code <= 0xDFFF)
	{
		int32_t low = code_unit(at + 6, parser->end);

		if (code >= 0xDC00 || low < 0xDC00 || low > 0xDFFF)
			return fail(parser, at, "a Unicode surrogate lacks its other half");
		code = 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
		at += 6;
	}
	if (code == 0)
		parser->document->has_nul = true;
	parser->unescaped = put_character(parser->unescaped, code);
	return at + 6;
}

static void
copy_run(Parser *parser, const char *from, const char *to)
{
	memcpy(parser->unescaped, from, to - from);
	parser->unescaped += to - from;
}

/*
 * Reads the rest of a string that is not plain ASCII.  The string is copied only if it has escapes.
 */
static const char *
read_mixed_string(Parser *parser, const char *at, const char **bytes, uint32_t *size)
{
	const char *run = *bytes;
	char *copy = NULL;

	for (; at == parser->end || *at != '"'; at = json_skip_plain(parser->start, at, parser->end))
	{
		int step;

		if (at == parser->end || (unsigned char) *at < ' ')
			return fail(parser, at, "a control character in a string is not escaped");
		if (*at == '\\')
		{
			/* No escape is shorter than its meaning, so the input's size is always enough. */
			if (!parser->unescaped)
				parser->unescaped = value_scratch(parser->document, parser->end - parser->start);
			if (!copy)
				copy = parser->unescaped;
			copy_run(parser, run, at);
			run = at = read_escape(parser, at);
			if (!at)
				return NULL;
			continue;
		}
		step = value_character_size(at, parser->end);
		if (step == 0)
			return fail(parser, at, "the text is not valid UTF-8");
		at += step;
	}

	if (copy)
	{
		copy_run(parser, run, at);
		*bytes = copy;
	}
	*size = (uint32_t) (copy ? parser->unescaped - copy : at - run);
	return at + 1;
}

static inline const char *
read_string(Parser *parser, const char *at, const char **bytes, uint32_t *size)
{
	*bytes = ++at;
	at = json_skip_plain(parser->start, at, parser->end);
	if (at == parser->end || *at != '"')
		return read_mixed_string(parser, at, bytes, size);
	*size = (uint32_t) (at - *bytes);
	return at + 1;
}

static inline const char *
read_digits(Parser *parser, const char *at)
{
	const char *first = at;

	while (at < parser->end && *at >= '0' && *at <= '9')
		at++;
	return at > first ? at : fail(parser, at, "a number lacks a digit");
}

static inline const char *
read_number(Parser *parser, const char *at, Value *value)
{
	const char *end = parser->end;
	const char *digits = at + (*at == '-');

	value->kind = VALUE_NUMBER;
	value->bytes = at;
	at = read_digits(parser, digits);
	if (at && *digits == '0' && at - digits > 1)
		return fail(parser, digits, "a number starts with a zero");
	if (at && at < end && *at == '.')
		at = read_digits(parser, at + 1);
	if (at && at < end && (*at == 'e' || *at == 'E'))
		at = read_digits(parser, at + 1 + (end - at > 1 && (at[1] == '+' || at[1] == '-')));
	if (at)
		value->size = (uint32_t) (at - value->bytes);
	return at;
}

static inline bool
starts_with(const char *at, const char *end, const char *word, size_t size)
{
	return (size_t) (end - at) >= size && memcmp(at, word, size) == 0;
}

/* JSON has no NaN or Infinity, but Python's json module writes them bare by default. */
static const char *
read_non_finite(Parser *parser, const char *at, Value *value)
{
	static const struct
	{
		const char *word;
		double real;
	} known[] = {{"NaN", NAN}, {"Infinity", INFINITY}, {"-Infinity", -INFINITY}};

	for (size_t i = 0; i < sizeof(known) / sizeof(known[0]); i++)
	{
		if (starts_with(at, parser->end, known[i].word, strlen(known[i].word)))
		{
			value->kind = VALUE_DOUBLE;
			value->real = known[i].real;
			return at + strlen(known[i].word);
		}
	}
	return fail(parser, at, "a value was expected");
}

static inline const char *
read_scalar(Parser *parser, const char *at, Value *value)
{
	if (*at == '"')
	{
		value->kind = VALUE_STRING;
		return read_string(parser, at, &value->bytes, &value->size);
	}
	if ((*at >= '0' && *at <= '9') || (*at == '-' && !starts_with(at, parser->end, "-I", 2)))
		return read_number(parser, at, value);
	if (starts_with(at, parser->end, "null", 4))
		return at + 4;

	value->kind = VALUE_BOOLEAN;
	value->integer = starts_with(at, parser->end, "true", 4);
	if (value->integer)
		return at + 4;
	if (starts_with(at, parser->end, "false", 5))
		return at + 5;
	return read_non_finite(parser, at, value);
}

/* Reads a field's name and the colon after it. */
static inline const char *
read_name(Parser *parser, const char *at, const char **name, uint32_t *size)
{
	if (at == parser->end || *at != '"')
		return fail(parser, at, "a field name in double quotes was expected");
	at = read_string(parser, at, name, size);
	if (!at)
		return NULL;
	at = skip_space(at, parser->end);
	if (at == parser->end || *at != ':')
		return fail(parser, at, "a colon was expected");
	return skip_space(at + 1, parser->end);
}

static inline char
closer(const Value *container)
{
	return container->kind == VALUE_OBJECT ? '}' : ']';
}

bool
json_parse(Document *document, const char *bytes, size_t size)
{
	const char *end = bytes + size;
	const char *at = bytes;
	Parser parser = {document, bytes, end, NULL};
	int64_t open = -1; /* the index of the innermost open container */
	int depth = 0;

	value_reset(document);
	for (;;)
	{
		const char *name = NULL;
		uint32_t name_size = 0;
		Value *value;

		at = skip_space(at, end);
		if (open >= 0)
		{
			document->values[open].size++;
			if (document->values[open].kind == VALUE_OBJECT &&
				!(at = read_name(&parser, at, &name, &name_size)))
				return false;
		}
		if (!(value = value_append(document, name, name_size)))
			return false;
		if (at == end)
			return fail(&parser, at, NULL) != NULL;

		if (*at == '{' || *at == '[')
		{
			if (++depth > VALUE_MAX_DEPTH)
				return value_too_deep(document);
			value->kind = *at == '{' ? VALUE_OBJECT : VALUE_ARRAY;
			value->span = 0;
			value->integer = open; /* the container to return to when this one closes */
			open = document->count - 1;
			at = skip_space(at + 1, end);
			if (at == end || *at != closer(value))
				continue;
		}
		else if (!(at = read_scalar(&parser, at, value)))
			return false;

		/* Close each container that ends here, up to the comma before the next value. */
		for (;; at++, depth--)
		{
			at = skip_space(at, end);
			if (open < 0)
				return at == end || fail(&parser, at, "more follows the first value") != NULL;
			if (at < end && *at == ',')
				break;
			value = &document->values[open];
			if (at == end || *at != closer(value))
				return fail(&parser, at, "a comma or a closing bracket was expected") != NULL;
			value->span = (uint32_t) (document->count - open);
			open = value->integer;
		}
		at++;
	}
}

bool
json_has_non_finite(const Value *value)
{
	/* A finite number keeps its text, as a VALUE_NUMBER. */
	for (uint32_t i = 0; i < value->span; i++)
	{
		if (value[i].kind == VALUE_DOUBLE)
			return true;
	}
	return false;
}
