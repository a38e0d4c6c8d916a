/*
 * interval.c
 *		Values to interval, never by the session's IntervalStyle.
 *
 * PostgreSQL's input function accepts almost any text, and gives some of the durations that other
 * languages write a different meaning.  We rewrite those first:
 *
 *		sent			by		means				PostgreSQL alone reads
 *		1.12:00:00		.NET	1 day 12:00:00		1.12 days
 *		-1h30m			Go		-01:30:00			-00:30:00
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/datetime.h"

#include "format/convert/epoch.h"
#include "format/convert/interval.h"

#define DIGITS "0123456789"
#define MICRO_SIGN "\xC2\xB5"

/* Whether a leading minus negates every field, as it does in -1h30m, -1.12:00:00 and -P1DT2H. */
static bool
is_negated(const char *string)
{
	return string[0] == '-' && (string[1] == 'P' || !strpbrk(string + 1, " +-"));
}

/* Days may be joined to the time: by a point or a colon in .NET, and by a hyphen in ps and Slurm.
 */
static char *
separate_days(char *string)
{
	char *end = string + strspn(string, DIGITS);
	int colons = 0;

	if (end == string || (*end != '.' && *end != ':' && *end != '-'))
		return string;
	for (const char *at = end + 1; *at == ':' || isdigit((unsigned char) *at); at++)
		colons += *at == ':';
	if (colons < (*end == ':' ? 2 : 1))
		return string;
	return psprintf("%.*s days %s", (int) (end - string), string, end + 1);
}

/* Go writes a duration of less than a millisecond in a unit that PostgreSQL lacks. */
static char *
replace_small_unit(char *string)
{
	int size = (int) strspn(string, DIGITS ".");

	if (size > 0 && strcmp(string + size, MICRO_SIGN "s") == 0)
		return psprintf("%.*s us", size, string);
	if (size > 0 && size <= 3 && strcmp(string + size, "ns") == 0 && !strchr(string, '.'))
		return psprintf("0.%.*s%.*s us", 3 - size, "00", size, string);
	return string;
}

/* Under the style sql_standard, the minus in "-1 day, 23:00:00" would also apply to the hours. */
static Datum
call_input(Converter *converter, const char *string)
{
	int session_style = IntervalStyle;
	volatile Datum result = 0;

	PG_TRY();
	{
		IntervalStyle = INTSTYLE_POSTGRES;
		result = convert_string(converter, string);
	}
	PG_FINALLY();
	{
		IntervalStyle = session_style;
	}
	PG_END_TRY();
	return result;
}

static Datum
text_to_interval(Converter *converter, Source *source, const Value *value)
{
	Span text = convert_strip_nul(source, convert_trim(value->bytes, (int) value->size));
	char *string;
	bool negated;
	Datum result;

	if (value_text_form(value) == TEXT_LOCAL_TIME && text.size > 0 &&
		text.bytes[text.size - 1] == 'Z')
		text.size--;
	string = pnstrdup(text.bytes, text.size);
	negated = is_negated(string);
	string = replace_small_unit(separate_days(string + negated));

	text = convert_text(source, string, (int) strlen(string));
	result = call_input(converter, pnstrdup(text.bytes, text.size));
	return negated ? DirectFunctionCall1(interval_um, result) : result;
}

Datum
interval_from_value(Converter *converter, Source *source, const Value *value)
{
	Value duration = *value;

	if (epoch_is_count(value))
		duration = (Value){.kind = VALUE_INTEGER,
						   .scale = 6,
						   .integer = epoch_to_microseconds(converter, source, value)};
	else if (value_is_text(value))
		return text_to_interval(converter, source, value);
	else if (value->logical == LOGICAL_INTERVAL)
		return convert_by_input(converter, source, value);
	else if (value->logical != LOGICAL_TIME && value->logical != LOGICAL_DURATION &&
			 !epoch_from_object(value, LOGICAL_DURATION, &duration))
		convert_refuse(converter, value, NULL);
	duration.logical = LOGICAL_DURATION;
	return convert_string(converter, epoch_render(&duration));
}
