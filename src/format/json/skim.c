/*
 * skim.c
 *		Finds a few members of a JSON object, and only checks the rest.
 *
 * An order_by such as value->>'id' needs one member, and a single process evaluates it for all of a
 * stream's records.  We cannot stop at that member: a later one of the same name wins, and a record
 * that is broken further on must fail.  But we store nothing for the other members, and leave all
 * that is rare, errors included, to json.c.
 *
 * Each step takes the position and returns the next one, or NULL to decline.  The text ends with a
 * brace, at `last`, so a run of digits or of spaces needs no check for the end.
 */
#include "format/json/skim.h"

#include "format/json/json.h"

#define STEP static inline __attribute__((always_inline)) const char *

typedef struct Text
{
	const char *first;
	const char *last;
} Text;

static const char *skip_container(Text text, const char *at, int depth);
static const char *keep_object(Text text, const char *at, int depth, Document *document,
							   const SkimNames *wanted);

STEP
skip_space(const char *at)
{
	while (__builtin_expect((unsigned char) *at <= ' ', false) && json_is_space(*at))
		at++;
	return at;
}

/* The size of the escape at `at`.  It is 0 for a bad one, a NUL, and half of a surrogate pair. */
static int
escape_size(Text text, const char *at)
{
	if (at[1] != 'u')
		return at[1] != '\0' && strchr("\"\\/bfnrt", at[1]) ? 2 : 0;
	if (text.last - at < 6 || memcmp(at + 2, "0000", 4) == 0 ||
		((at[2] | 0x20) == 'd' && at[3] >= '8'))
		return 0;
	for (int i = 2; i < 6; i++)
	{
		if (at[i] == '\0' || !strchr("0123456789abcdefABCDEF", at[i]))
			return 0;
	}
	return 6;
}

/* The rest of a string that is not plain ASCII. */
static const char *
skip_mixed_string(Text text, const char *at, bool may_escape)
{
	for (; *at != '"'; at = json_skip_plain(text.first, at, text.last))
	{
		int size;

		if (at == text.last || (unsigned char) *at < ' ')
			return NULL;
		if (*at == '\\')
			size = may_escape ? escape_size(text, at) : 0;
		else
			size = value_character_size(at, text.last);
		if (size == 0)
			return NULL;
		at += size;
	}
	return at + 1;
}

STEP
skip_string(Text text, const char *at, bool may_escape)
{
	at = json_skip_plain(text.first, at + 1, text.last);
	return __builtin_expect(*at == '"', true) ? at + 1 : skip_mixed_string(text, at, may_escape);
}

STEP
skip_digits(const char *at)
{
	const char *first = at;

	while (*at >= '0' && *at <= '9')
		at++;
	return at > first ? at : NULL;
}

/* An exponent is left where it is, and then fails the caller's test for a comma. */
STEP
skip_number(const char *start)
{
	const char *at = start + (*start == '-');

	at = *at == '0' ? at + 1 : skip_digits(at);
	if (at && *at == '.')
		at = skip_digits(at + 1);
	return at && at - start <= SKIM_MAX_NUMBER_BYTES ? at : NULL;
}

STEP
skip_word(Text text, const char *at, const char *word)
{
	size_t size = strlen(word);

	return (size_t) (text.last - at) >= size && memcmp(at, word, size) == 0 ? at + size : NULL;
}

/* `depth` is the number of containers around the value. */
STEP
skip_value(Text text, const char *at, int depth, bool may_escape)
{
	if (*at == '"')
		return skip_string(text, at, may_escape);
	if (*at <= '9')
		return skip_number(at);
	if (*at == '{' || *at == '[')
		return skip_container(text, at, depth + 1);
	if (*at == 'n')
		return skip_word(text, at, "null");
	return *at == 't' ? skip_word(text, at, "true") : skip_word(text, at, "false");
}

/* From the end of a member's name to the start of its value. */
STEP
skip_colon(const char *at)
{
	at = skip_space(at);
	return *at == ':' ? skip_space(at + 1) : NULL;
}

/* For a container within the object, which therefore cannot end at the last byte. */
static const char *
skip_container(Text text, const char *at, int depth)
{
	char closer = *at == '{' ? '}' : ']';

	if (depth > SKIM_MAX_DEPTH)
		return NULL;
	at = skip_space(at + 1);
	for (bool has_more = *at != closer; has_more;)
	{
		if (closer == '}' &&
			(*at != '"' || !(at = skip_string(text, at, true)) || !(at = skip_colon(at))))
			return NULL;
		if (!(at = skip_value(text, at, depth, true)))
			return NULL;
		at = skip_space(at);
		if ((has_more = *at == ','))
			at = skip_space(at + 1);
	}
	return *at == closer && at < text.last ? at + 1 : NULL;
}

/* Fills in the value that has just been appended, unless it is an array. */
STEP
keep_value(Text text, const char *start, int depth, Document *document, const SkimNames *wanted)
{
	Value *value = &document->values[document->count - 1];
	int quotes = *start == '"';
	const char *end;

	if (*start == '{')
	{
		end = keep_object(text, start, depth + 1, document, wanted);
		return end && end < text.last ? end + 1 : NULL;
	}
	if (*start == '[' || !(end = skip_value(text, start, depth, false)))
		return NULL;
	if (*start == 't' || *start == 'f')
	{
		value->kind = VALUE_BOOLEAN;
		value->integer = *start == 't';
	}
	else if (*start != 'n')
	{
		value->kind = quotes ? VALUE_STRING : VALUE_NUMBER;
		value->bytes = start + quotes;
		value->size = (uint32_t) (end - start - 2 * quotes);
	}
	return end;
}

/* The same for an object, whose wanted members it appends.  Stops at the closing brace. */
static const char *
keep_object(Text text, const char *at, int depth, Document *document, const SkimNames *wanted)
{
	uint32_t index = document->count - 1;
	uint32_t kept = 0;

	if (depth > SKIM_MAX_DEPTH)
		return NULL;

	/* Each turn starts at the opening brace or at a comma. */
	do
	{
		const char *name;
		uint32_t name_size;

		at = skip_space(at + 1);
		name = at + 1;
		if (*at != '"' || !(at = skip_string(text, at, false)))
			return NULL;
		name_size = (uint32_t) (at - 1 - name);
		if (!(at = skip_colon(at)))
			return NULL;
		if (!skim_is_wanted(wanted, name, name_size))
			at = skip_value(text, at, depth, true);
		else if (value_append(document, name, name_size))
		{
			at = keep_value(text, at, depth, document, wanted);
			kept++;
		}
		else
			return NULL;
	} while (at && *(at = skip_space(at)) == ',');

	document->values[index].kind = VALUE_OBJECT;
	document->values[index].size = kept;
	document->values[index].span = document->count - index;
	return at && *at == '}' ? at : NULL;
}

bool
skim_object(Document *document, const char *bytes, size_t size, const SkimNames *wanted)
{
	Text text;

	while (size > 0 && json_is_space(bytes[size - 1]))
		size--;
	if (size < 2 || size > SKIM_MAX_BYTES || bytes[0] != '{' || bytes[size - 1] != '}')
		return false;
	text = (Text){bytes, bytes + size - 1};
	value_reset(document);
	return value_append(document, NULL, 0) &&
		   keep_object(text, bytes, 1, document, wanted) == text.last;
}
