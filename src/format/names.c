/*
 * names.c
 *		Compares names that differ only in style, such as "userId" and "user_id", and makes
 *		the second from the first.
 *
 * Two names are alike if they are equal once folded.  Folding composes accents, lowers capitals,
 * and drops underscores, hyphens and spaces.  All names are UTF-8.
 */
#include "postgres.h"

#include "catalog/heap.h"
#include "common/unicode_norm.h"
#include "utils/builtins.h"

#include "format/names.h"

static inline bool
is_separator(pg_wchar c)
{
	return c == '_' || c == '-' || c == ' ';
}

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

Span
names_fold(const char *name, size_t size, char *buffer)
{
	pg_wchar codes[NAMES_MAX_BYTES + 1];
	pg_wchar *composed = NULL;
	char *out = buffer;

	if (size > NAMES_MAX_BYTES || memchr(name, '\0', size))
		return (Span){name, (int) size};
	if (pg_encoding_mb2wchar_with_len(PG_UTF8, name, codes, (int) size) != (int) size)
		composed = unicode_normalize(UNICODE_NFC, codes);
	for (const pg_wchar *code = composed ? composed : codes;
		 *code && out - buffer <= NAMES_FOLDED_BYTES - 4; code++)
	{
		if (is_separator(*code) || *code == 0xA0)
			continue;
		unicode_to_utf8(lower_case(*code), (unsigned char *) out);
		out += pg_utf_mblen((unsigned char *) out);
	}

	/* One record can take a comparison for each of its fields with each column. */
	if (composed)
		pfree(composed);
	return (Span){buffer, (int) (out - buffer)};
}

static bool
alike_when_folded(Span a, Span b)
{
	char buffers[2][NAMES_FOLDED_BYTES];

	return names_equal(names_fold(a.bytes, a.size, buffers[0]),
					   names_fold(b.bytes, b.size, buffers[1]));
}

/* Most names are ASCII, and differ in their first letters, so we compare before we fold. */
bool
names_alike(Span a, Span b)
{
	const uint8 *left = (const uint8 *) a.bytes;
	const uint8 *right = (const uint8 *) b.bytes;
	int i = 0;
	int j = 0;

	for (;; i++, j++)
	{
		while (i < a.size && is_separator(left[i]))
			i++;
		while (j < b.size && is_separator(right[j]))
			j++;
		if ((i < a.size && IS_HIGHBIT_SET(left[i])) || (j < b.size && IS_HIGHBIT_SET(right[j])))
			return alike_when_folded(a, b);
		if (i == a.size || j == b.size)
			return i == a.size && j == b.size;
		if (lower_case(left[i]) != lower_case(right[j]))
			return false;
	}
}

bool
names_has_prefix(const char *name, Span prefix)
{
	for (int i = 1; name[i - 1] && name[i]; i++)
	{
		bool starts_word =
			is_separator((uint8) name[i]) ||
			(name[i] >= 'A' && name[i] <= 'Z' && name[i - 1] >= 'a' && name[i - 1] <= 'z');

		if (starts_word && names_alike((Span){name, i}, prefix))
			return true;
	}
	return false;
}

Span
names_join(Span outer, Span inner)
{
	char *name = palloc(outer.size + 1 + inner.size);

	memcpy(name, outer.bytes, outer.size);
	name[outer.size] = '_';
	memcpy(name + outer.size + 1, inner.bytes, inner.size);
	return (Span){name, outer.size + 1 + inner.size};
}

/* One character of a name. */
typedef struct Letter
{
	Span lower; /* empty for a separator */
	bool is_capital;
} Letter;

/* The character that starts at byte `at`, or a separator if the name ends there. */
static Letter
letter_at(Span name, int at)
{
	char buffer[NAMES_FOLDED_BYTES];
	Span given;
	Span lower;

	if (at >= name.size)
		return (Letter){{"", 0}};
	given = (Span){name.bytes + at, pg_utf_mblen((const unsigned char *) name.bytes + at)};
	lower = names_fold(given.bytes, given.size, buffer);
	lower.bytes = pnstrdup(lower.bytes, lower.size);
	return (Letter){lower, lower.size > 0 && !names_equal(lower, given)};
}

/* A word starts at a capital after a small letter, or before one: "parseHTTPRequest". */
static char *
snake_case(Span name)
{
	StringInfoData result;
	Letter previous = {{"", 0}};
	Letter letter = letter_at(name, 0);

	initStringInfo(&result);
	for (int at = 0; at < name.size;)
	{
		Letter next;
		bool follows_word =
			previous.lower.size > 0 && !ispunct((unsigned char) *previous.lower.bytes);

		at += pg_utf_mblen((const unsigned char *) name.bytes + at);
		next = letter_at(name, at);
		if (letter.lower.size == 0 ||
			(letter.is_capital && follows_word &&
			 (!previous.is_capital ||
			  (*next.lower.bytes >= 'a' && *next.lower.bytes <= 'z' && !next.is_capital))))
			appendStringInfoChar(&result, '_');
		appendBinaryStringInfo(&result, letter.lower.bytes, letter.lower.size);
		previous = letter;
		letter = next;
	}
	return result.data;
}

char *
names_for_sql(Span name)
{
	Document checked = {0};
	char *snake;
	text *converted;

	if (name.size == 0 || name.size > NAMES_MAX_BYTES ||
		!value_check_text(&checked, name.bytes, name.size) || checked.has_nul)
		return NULL;
	snake = snake_case(name);
	if (SystemAttributeByName(snake) || record_timed_field_by_name(snake, true) != RECORD_FIELDS)
		snake = psprintf("%s_", snake);
	if (!names_alike(name, (Span){snake, (int) strlen(snake)}))
		return NULL;
	converted = record_bytes_to_text(snake, (int) strlen(snake));
	return converted && VARSIZE(converted) - VARHDRSZ < NAMEDATALEN ? text_to_cstring(converted)
																	: NULL;
}
