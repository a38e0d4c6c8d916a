/*
 * exponent.c
 *		Limits how many digits the exponents in one document can stand for.
 *
 * A numeric or a jsonb stores 1e100000 in a few bytes, but prints it as 100,001 digits.  A record
 * of 900 kB could thus become 10 GB in an order_by expression or a processor, where we cannot stop
 * it.  So we add up the exponents as a document's numbers become numerics, and refuse the document
 * when the sum is too great.  Text and json keep a number's spelling, and need no limit.
 *
 * There are two sums.  The sum of all exponents may reach about the size of the largest record,
 * which leaves room for long arrays of floating-point numbers.  Exponents beyond the range of any
 * such number have a far lower limit, so that a small record always stays cheap.
 */
#include "postgres.h"

#include "format/convert/exponent.h"

/* numeric has 131,072 digits before the point, so any more must be written out in the mantissa. */
#define MOST_DIGITS_ADDED 131072

static void
check_sum(int64 sum, int limit, const char *which)
{
	if (sum > limit)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("the record's numbers are too long to write out"),
				errdetail("Their %s stand for more than %d digits.", which, limit),
				errhint("Send such numbers as strings, or take the value as json or text."));
}

void
exponent_count(Source *source, Span number)
{
	Document *document = &source->document;
	const char *end = number.bytes + number.size;
	const char *at = number.bytes;
	int digits = 0;

	while (at < end && *at != 'e' && *at != 'E')
		at++;
	for (; at < end; at++)
	{
		if (*at >= '0' && *at <= '9')
			digits = Min(digits * 10 + (*at - '0'), MOST_DIGITS_ADDED);
	}

	document->exponent_digits += digits;
	if (digits >= EXPONENT_LARGE)
		document->large_exponent_digits += digits;
	check_sum(document->large_exponent_digits, EXPONENT_MAX_LARGE_DIGITS,
			  "exponents of " CppAsString2(EXPONENT_LARGE) " or more");
	check_sum(document->exponent_digits, EXPONENT_MAX_DIGITS, "exponents");
}

static bool
is_one_of(char character, const char *characters)
{
	return character != '\0' && strchr(characters, character);
}

/*
 * Whether an element of a literal could be a number with an exponent.  We skip quotes and escapes,
 * which can lie anywhere in an element, and the characters that numeric's input function skips.
 */
static bool
looks_like_number(Span element)
{
	char previous = '\0';
	int exponents = 0;

	for (int i = 0; i < element.size; i++)
	{
		char character = element.bytes[i];

		if (is_one_of(character, "\\\"_ \t\n\r\v\f"))
			continue;
		if (is_one_of(character, "eE"))
			exponents++;
		else if (is_one_of(character, "+-") ? previous && !is_one_of(previous, "eE")
											: !is_one_of(character, "0123456789."))
			return false;
		previous = character;
	}
	return exponents == 1;
}

void
exponent_count_in_literal(Source *source, Span literal)
{
	int start = 0;

	if (!memchr(literal.bytes, 'e', literal.size) && !memchr(literal.bytes, 'E', literal.size))
		return;
	for (int i = 0; i <= literal.size; i++)
	{
		Span element = {literal.bytes + start, i - start};

		if (i < literal.size && !is_one_of(literal.bytes[i], ",:{}[]()"))
			continue;
		if (looks_like_number(element))
			exponent_count(source, element);
		start = i + 1;
	}
}
