/*
 * json_strings.c
 *		JSON Schema's patterns and formats of strings.
 *
 * Patterns are ECMAScript's, and run on PostgreSQL's regular expressions.  The two mostly agree,
 * but
 * \b, \s, \x and the dot mean different things, so we translate those.  A pattern with anything
 * that we do not know to be the same, such as \p or a back reference, is refused.
 *
 * Recent drafts let a validator ignore "format".  Confluent's for Java does not, so neither do we.
 */
#include "postgres.h"

#include <arpa/inet.h>

#include "catalog/pg_collation.h"
#include "mb/pg_wchar.h"
#include "regex/regex.h"
#include "utils/uuid.h"

#include "format/write/exact.h"
#include "format/write/json_strings.h"

/* The contents of a bracket expression, for \s and \S. */
#define SPACES "\\t-\\r \\u00a0\\u1680\\u2000-\\u200a\\u2028\\u2029\\u202f\\u205f\\u3000\\ufeff"
#define NOT_SPACES \
	"\\u0001-\\u0008\\u000e-\\u001f!-\\u009f\\u00a1-\\u167f\\u1681-\\u1fff\\u200b-\\u2027" \
	"\\u202a-\\u202e\\u2030-\\u205e\\u2060-\\u2fff\\u3001-\\ufefe\\uff00-\\U0010ffff"

#define LABEL "[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?"
#define HOST LABEL "(\\." LABEL ")*"
#define ATOM "[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]+"
#define URI_PART "([A-Za-z0-9._~!$&'()*+,;=:@/?-]|%[0-9A-Fa-f]{2})*"
#define URI_REST "(//([^\\s/?#@]*@)?\\[[0-9A-Fa-f:.]+\\])?" URI_PART "(#" URI_PART ")?"
#define DURATION_TIME "T(?=\\d)(\\d+H)?(\\d+M)?(\\d+S)?"

/* One of the three says how a format is checked.  A format with none is refused. */
struct JsonFormat
{
	const char *name;
	Logical logical;
	int address_family;
	const char *pattern;
};

static const JsonFormat formats[] = {
	{"date-time", LOGICAL_TIMESTAMP},
	{"date", LOGICAL_DATE},
	{"time", LOGICAL_TIME},
	{"uuid", LOGICAL_UUID},
	{"ipv4", .address_family = AF_INET},
	{"ipv6", .address_family = AF_INET6},
	{"hostname", .pattern = "^(?=.{1,253}$)(?!.*[^.]{64})" HOST "$"},
	{"email", .pattern = "^" ATOM "(\\." ATOM ")*@" HOST "$"},
	{"uri", .pattern = "^[A-Za-z][A-Za-z0-9+.-]*:" URI_REST "$"},
	{"uri-reference", .pattern = "^([A-Za-z][A-Za-z0-9+.-]*:)?" URI_REST "$"},
	{"duration", .pattern = "^P(?=.)(\\d+W|(\\d+Y)?(\\d+M)?(\\d+D)?(" DURATION_TIME ")?)$"},
	{"json-pointer", .pattern = "^(/([^~]|~[01])*)?$"},
	{"idn-email"},
	{"idn-hostname"},
	{"iri"},
	{"iri-reference"},
	{"regex"},
	{"relative-json-pointer"},
	{"uri-template"},
};

bool
json_strings_match(text *pattern, Span string)
{
	char *converted = pg_any_to_server(string.bytes, string.size, PG_UTF8);
	int size = converted == string.bytes ? string.size : (int) strlen(converted);

	/* In the C locale, \d and \w are ASCII, as in ECMAScript. */
	return RE_compile_and_execute(pattern, converted, size, REG_ADVANCED | REG_NOSUB,
								  C_COLLATION_OID, 0, NULL);
}

static bool
starts_with_hex(const char *at, size_t count)
{
	return strspn(at, "0123456789abcdefABCDEF") >= count;
}

/* Translates what follows a backslash.  Returns how many bytes that was, or 0 to refuse it. */
static int
translate_escape(StringInfo result, const char *at, bool in_class)
{
	if (*at == 's' || *at == 'S')
		appendStringInfo(result, in_class ? "%s" : "[%s]", *at == 's' ? SPACES : NOT_SPACES);
	else if ((*at == 'b' || *at == 'B') && !in_class)
		appendStringInfoString(result, *at == 'b' ? "\\y" : "\\Y");
	else if (*at == 'x' && starts_with_hex(at + 1, 2))
	{
		appendStringInfo(result, "\\u00%.2s", at + 1);
		return 3;
	}
	else if (*at == 'u' && starts_with_hex(at + 1, 4))
	{
		bool is_surrogate = (at[1] | 0x20) == 'd' && at[2] >= '8';

		appendStringInfo(result, "\\u%.4s", at + 1);
		return is_surrogate ? 0 : 5;
	}
	else if (*at && !IS_HIGHBIT_SET(*at) &&
			 (!isalnum((unsigned char) *at) || strchr("dDwWfnrtv", *at)))
		appendStringInfo(result, "\\%c", *at);
	else
		return 0;
	return 1;
}

/* The same for what follows "(?".  A group's name is dropped. */
static int
translate_group(StringInfo result, const char *at)
{
	int size = *at == '<' ? 2 : 1;

	if (at[size - 1] == '=' || at[size - 1] == '!' || *at == ':')
	{
		appendStringInfo(result, "(?%.*s", size, at);
		return size;
	}
	appendStringInfoChar(result, '(');
	return *at == '<' && strchr(at, '>') ? (int) strcspn(at, ">") + 1 : 0;
}

static bool
translate_pattern(StringInfo result, const char *at)
{
	bool in_class = false;

	/* PostgreSQL would take "***" for a choice of syntax. */
	if (*at == '*')
		return false;
	while (*at)
	{
		char c = *at++;
		int size;

		if (c == '\\' || (c == '(' && *at == '?' && !in_class))
		{
			size =
				c == '(' ? translate_group(result, ++at) : translate_escape(result, at, in_class);
			if (size == 0)
				return false;
			at += size;
		}
		else if (c == '.' && !in_class)
			appendStringInfoString(result, "[^\\n\\r\\u2028\\u2029]");
		else if (c == '[' && in_class)
			appendStringInfoString(result, "\\[");
		else if (c == '[' && at[*at == '^'] == ']')
			return false;
		else
		{
			in_class = c == '[' || (in_class && c != ']');
			appendStringInfoChar(result, c);
		}
	}
	return true;
}

text *
json_strings_pattern(Span pattern)
{
	StringInfoData translated;
	text *result;

	initStringInfo(&translated);
	if (memchr(pattern.bytes, '\0', pattern.size) ||
		!translate_pattern(&translated, pnstrdup(pattern.bytes, pattern.size)))
		ereport(ERROR, errcode(ERRCODE_INVALID_REGULAR_EXPRESSION),
				errmsg("cannot check its pattern \"%s\"",
					   convert_printable(pattern.bytes, pattern.size)));
	result = cstring_to_text(pg_any_to_server(translated.data, translated.len, PG_UTF8));

	/* This raises the error if PostgreSQL cannot compile it. */
	(void) json_strings_match(result, span_of_string(""));
	return result;
}

const JsonFormat *
json_strings_format(const Value *name)
{
	for (const JsonFormat *format = formats; format < formats + lengthof(formats); format++)
	{
		if (!value_equals(name, format->name))
			continue;
		if (format->logical == LOGICAL_NONE && !format->address_family && !format->pattern)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("cannot check its format \"%s\"", format->name));
		return format;
	}
	return NULL;
}

bool
json_strings_has_format(const JsonFormat *format, Span string)
{
	char bytes[Max(UUID_LEN, sizeof(struct in6_addr))];

	if (format->pattern)
		return json_strings_match(cstring_to_text(format->pattern), string);
	if (format->address_family)
		return !memchr(string.bytes, '\0', string.size) &&
			   inet_pton(format->address_family, pnstrdup(string.bytes, string.size), bytes) == 1;
	return format->logical == LOGICAL_UUID ? exact_parse_uuid(string, bytes)
										   : exact_is_rfc3339(string, format->logical);
}
