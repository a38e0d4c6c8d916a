/*
 * datetime_text.c
 *		Dates and times that are written out, as text or as an array of fields.
 *
 * RFC 3339 has a fast path.  All other text is read by PostgreSQL's own parser, after two steps.
 * First we rewrite what other languages write and PostgreSQL does not know:
 *
 *		2026-03-04T10:30:15+01:00[Europe/Paris]		2026-03-04T10:30:15+01:00
 *		2026-03-04 09:30:15,120						2026-03-04 09:30:15.120
 *		[2026, 3, 4, 9, 30]							2026-03-04 09:30:00.000000000
 *
 * Then we refuse what PostgreSQL would settle by a setting or by the clock, such as 03/04/2026, CST
 * and "today", because a record must mean the same on every server and at every replay.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "format/convert/datetime_text.h"
#include "format/convert/epoch.h"

#define DIGITS "0123456789"
#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

/* The positions in an array of fields.  The array for a time of day starts at FIELD_HOUR. */
typedef enum DateTimeField
{
	FIELD_YEAR,
	FIELD_MONTH,
	FIELD_DAY,
	FIELD_HOUR,
	FIELD_MINUTE,
	FIELD_SECOND,
	FIELD_FRACTION,
	FIELD_COUNT
} DateTimeField;

/* The number in two digits, or one too large for any field. */
static inline int
two_digits(const char *at)
{
	unsigned tens = (unsigned char) at[0] - (unsigned) '0';
	unsigned ones = (unsigned char) at[1] - (unsigned) '0';

	return tens > 9 || ones > 9 ? 10000 : (int) (tens * 10 + ones);
}

static bool
parse_iso_zone(const char *at, int size, DateTimeValue *datetime)
{
	int hours;
	int minutes;

	datetime->has_zone = size > 0;
	datetime->zone = 0;
	if (size == 0 || (size == 1 && *at == 'Z'))
		return true;
	if ((size != 3 && size != 5 && (size != 6 || at[3] != ':')) || (*at != '+' && *at != '-'))
		return false;
	hours = two_digits(at + 1);
	minutes = size > 3 ? two_digits(at + size - 2) : 0;
	datetime->zone = (hours * SECS_PER_HOUR + minutes * SECS_PER_MINUTE) * (*at == '+' ? -1 : 1);
	return hours <= MAX_TZDISP_HOUR && minutes < MINS_PER_HOUR;
}

bool
datetime_text_parse_iso(const char *at, int size, DateTimeValue *datetime)
{
	const char *end = at + size;
	int year, month, day, hour, minute, second;

	if (size < 10 || at[4] != '-' || at[7] != '-')
		return false;
	year = two_digits(at) * 100 + two_digits(at + 2);
	month = two_digits(at + 5);
	day = two_digits(at + 8);
	if (year < 1 || year > 9999 || month < 1 || month > MONTHS_PER_YEAR || day < 1 ||
		day > day_tab[isleap(year)][month - 1])
		return false;
	datetime->names_day = true;
	datetime->day = date2j(year, month, day) - POSTGRES_EPOCH_JDATE;
	datetime->clock = datetime->day * USECS_PER_DAY;
	if (size == 10)
		return parse_iso_zone(end, 0, datetime);

	if (size < 19 || (at[10] != 'T' && at[10] != ' ') || at[13] != ':' || at[16] != ':')
		return false;
	hour = two_digits(at + 11);
	minute = two_digits(at + 14);
	second = two_digits(at + 17);
	if (hour >= HOURS_PER_DAY || minute >= MINS_PER_HOUR || second >= SECS_PER_MINUTE)
		return false;
	datetime->clock += (hour * SECS_PER_HOUR + minute * SECS_PER_MINUTE + second) * USECS_PER_SEC;

	at += 19;
	if (end - at > 1 && *at == '.')
	{
		at++;
		for (int place = 100000; place > 0 && at < end && *at >= '0' && *at <= '9'; place /= 10)
			datetime->clock += (*at++ - '0') * place;

		/* Go, Java and .NET write more digits than we keep.  A possible tie is for PostgreSQL. */
		if (at < end && *at == '5' &&
			(end - at < 3 || two_digits(at + 1) == 0 || two_digits(at + 1) > 99))
			return false;
		datetime->clock += at < end && *at >= '5' && *at <= '9';
		while (at < end && *at >= '0' && *at <= '9')
			at++;
	}
	return parse_iso_zone(at, (int) (end - at), datetime);
}

bool
datetime_text_spells_date(Span digits)
{
	const char *point = memchr(digits.bytes, '.', digits.size);
	int size = point ? (int) (point - digits.bytes) : digits.size;
	char padded[] = "YYYYMMDD000000";
	DateTimeValue datetime;
	char *iso;

	if (size != 14 && (point || (size != 8 && size != 12 && size != 17)))
		return false;
	memcpy(padded, digits.bytes, Min(size, 14));
	iso = psprintf("%.4s-%.2s-%.2s %.2s:%.2s:%.2s", padded, padded + 4, padded + 6, padded + 8,
				   padded + 10, padded + 12);
	return two_digits(padded) >= 19 && datetime_text_parse_iso(iso, (int) strlen(iso), &datetime);
}

/*
 * Jackson writes Java's local dates and times as arrays, and leaves out a second or a fraction that
 * is zero.  A time of day may end with its offset, as a string.  `fields` must start as zeros.
 */
static bool
read_fields(const Converter *converter, const Value *array, int64_t *fields, const Value **offset)
{
	static const int highest[FIELD_COUNT] = {9999, 12, 31, 23, 59, 59, 999999999};
	bool time_only = converter->type == TIMEOID || converter->type == TIMETZOID;
	int next = time_only ? FIELD_HOUR : FIELD_YEAR;

	*offset = NULL;
	value_foreach (member, array)
	{
		if (time_only && member->kind == VALUE_STRING && member == array + array->size)
			*offset = member;
		else if (next == FIELD_COUNT || value_is_text(member) || member->logical != LOGICAL_NONE ||
				 !value_to_integer(member, &fields[next]) ||
				 fields[next] < (next < FIELD_HOUR ? 1 : 0) || fields[next] > highest[next])
			return false;
		else
			next++;
	}

	/* A year of two digits may lack its century, or be the day. */
	return time_only ? next > FIELD_MINUTE
					 : fields[FIELD_YEAR] >= 1000 && (next == FIELD_HOUR || next > FIELD_MINUTE);
}

bool
datetime_text_is_fields(const Converter *converter, const Value *array)
{
	int64_t fields[FIELD_COUNT] = {0};
	const Value *offset;

	/* With a unit, [9, 30] is also two times, each counted from midnight. */
	return converter->category == TYPCATEGORY_DATETIME &&
		   read_fields(converter, array, fields, &offset) &&
		   (fields[FIELD_YEAR] > 0 || offset || converter->column.epoch_unit == OPTION_UNSET);
}

static char *
fields_to_string(Converter *converter, Source *source, const Value *array)
{
	int64_t fields[FIELD_COUNT] = {0};
	int unit = converter->column.epoch_unit;
	const Value *offset;
	StringInfoData text;

	if (!read_fields(converter, array, fields, &offset))
		convert_refuse(converter, array, NULL);

	/* The fraction is in nanoseconds by default, but in milliseconds for Joda or by a setting. */
	if (fields[FIELD_FRACTION] > 0 && fields[FIELD_FRACTION] < 1000 && converter->type != DATEOID)
	{
		if (unit != 3 && unit != 9)
			convert_refuse(converter, array,
						   "Set \"epoch_unit\" in format_options to what the fraction of a second "
						   "counts: \"ms\" or \"ns\".");
		fields[FIELD_FRACTION] *= unit == 3 ? 1000000 : 1;
	}

	initStringInfo(&text);
	if (fields[FIELD_YEAR] > 0)
		appendStringInfo(&text, "%d-%02d-%02d ", (int) fields[FIELD_YEAR],
						 (int) fields[FIELD_MONTH], (int) fields[FIELD_DAY]);
	appendStringInfo(&text, "%02d:%02d:%02d.%09d", (int) fields[FIELD_HOUR],
					 (int) fields[FIELD_MINUTE], (int) fields[FIELD_SECOND],
					 (int) fields[FIELD_FRACTION]);
	if (offset)
		appendStringInfo(&text, " %s", datetime_text_normalize(converter, source, offset));
	return text.data;
}

/* .NET's older serializers write /Date(MILLISECONDS)/ or /Date(MILLISECONDS+HHMM)/, from 1970. */
static bool
parse_microsoft(const char *string, DateTimeValue *datetime)
{
	Value instant = {.kind = VALUE_INTEGER, .logical = LOGICAL_TIMESTAMP, .scale = 3};
	const char *count;
	const char *offset;
	const char *end;

	if (strncmp(string, "/Date(", 6) != 0)
		return false;
	count = string + 6;
	offset = count + (*count == '-');
	offset += strspn(offset, DIGITS);
	end = offset + strcspn(offset, ")");
	if (strcmp(end, ")/") != 0 || !value_parse_integer(count, offset - count, &instant.integer) ||
		!parse_iso_zone(offset, (int) (end - offset), datetime))
		return false;

	/* The count is in UTC.  The offset says only what the writer's clock showed. */
	datetime->clock = epoch_logical_timestamp(&instant);
	if (!TIMESTAMP_NOT_FINITE(datetime->clock))
		datetime->clock -= datetime->zone * USECS_PER_SEC;
	datetime->has_zone = true;
	datetime->names_day = false;
	return true;
}

/* Java, JavaScript and .NET put a no-break space, narrow or not, before AM and PM. */
static void
replace_no_break_spaces(char *string)
{
	static const char *const spaces[] = {"\xC2\xA0", "\xE2\x80\xAF"};

	for (size_t i = 0; i < lengthof(spaces); i++)
	{
		for (char *at = strstr(string, spaces[i]); at; at = strstr(at, spaces[i]))
			memset(at, ' ', strlen(spaces[i]));
	}
}

/* ISO 8601 allows a comma before the fraction of a second, and Python's logging writes one. */
static void
replace_decimal_comma(char *time)
{
	char *end = time + strspn(time, DIGITS ":");

	if (end - time == (int) strlen(":MM:SS") && end[0] == ',' && isdigit((unsigned char) end[1]))
		*end = '.';
}

/* PostgreSQL takes the sign in "GMT+2" as POSIX does, and people mean the opposite. */
static void
drop_zone_prefix(char *string)
{
	for (char *at = string; *at; at++)
	{
		if ((at == string || at[-1] != '/') &&
			(pg_strncasecmp(at, "GMT", 3) == 0 || pg_strncasecmp(at, "UTC", 3) == 0) &&
			(at[3] == '+' || at[3] == '-'))
			memset(at, ' ', 3);
	}
}

/* The end of the offset from UTC that follows a time, or NULL if there is none. */
static char *
find_offset_end(char *time)
{
	char *at = time + strspn(time, DIGITS ":. ");

	if (at[0] == 'Z' && !isalpha((unsigned char) at[1]))
		return at + 1;
	if ((at[0] != '+' && at[0] != '-') || !isdigit((unsigned char) at[1]))
		return NULL;
	return at + 1 + strspn(at + 1, DIGITS ":");
}

/*
 * The offset fixes the instant, and PostgreSQL refuses a second zone.  So we drop the zone's name
 * where it follows an offset: [Europe/Paris] from Java, (Central European Time) from JavaScript,
 * and CET or +04 from Go, which may add its monotonic clock as m=+0.5.  A year, BC or PM stays.
 */
static void
drop_zone_name(char *time)
{
	char *offset_end = find_offset_end(time);
	const char *name;
	const char *rest;
	char last;

	if (!offset_end || *offset_end == '\0')
		return;
	name = offset_end + strspn(offset_end, " ");
	last = offset_end[strlen(offset_end) - 1];
	rest = *name == '+' || *name == '-' ? name + 1 + strspn(name + 1, DIGITS)
										: name + strspn(name, LETTERS);
	if ((*name == '[' && last == ']') || (*name == '(' && last == ')') ||
		(name > offset_end && rest - name >= 3 && rest - name <= 5 &&
		 (*rest == '\0' || strncmp(rest, " m=", 3) == 0)))
		*offset_end = '\0';
}

/* "now" would be when the record was loaded, and differ if it is loaded again. */
static void
refuse_relative(Converter *converter, Source *source, const Value *value, const char *string)
{
	static const char *const words[] = {"now", "today", "tomorrow", "yesterday"};

	for (const char *at = string; *at; at++)
	{
		for (size_t i = 0; i < lengthof(words); i++)
		{
			if (pg_strncasecmp(at, words[i], strlen(words[i])) == 0)
				convert_refuse(converter, value, "Send the date or time itself.");
		}
	}
}

char *
datetime_text_normalize(Converter *converter, Source *source, const Value *value)
{
	Span text;
	char *string;
	char *time;

	if (value->kind == VALUE_ARRAY)
		return fields_to_string(converter, source, value);
	if (!value_is_text(value) || value->size > MAXDATELEN * 2)
		convert_refuse(converter, value, NULL);
	text = convert_strip_nul(source, convert_trim(value->bytes, (int) value->size));
	string = pnstrdup(text.bytes, text.size);

	replace_no_break_spaces(string);
	drop_zone_prefix(string);
	time = strchr(string, ':');
	if (time)
	{
		replace_decimal_comma(time);
		drop_zone_name(time);
	}

	/* PostgreSQL reads 20260304093015 only with a "T" before the time, and a point after it. */
	text = (Span){string, (int) strspn(string, DIGITS)};
	if (text.size >= 12 && datetime_text_spells_date(text))
	{
		int end = Min(text.size, 14);

		string = psprintf("%.8sT%.*s%s%s", string, end - 8, string + 8, text.size > end ? "." : "",
						  string + end);
	}

	text = convert_text(source, string, (int) strlen(string));
	string = pnstrdup(text.bytes, text.size);
	refuse_relative(converter, source, value, string);
	return string;
}

/* PostgreSQL's reading of the text, with dates in this order. */
static bool
parse_in_order(const char *string, int order, DateTimeValue *datetime)
{
	int session_order = DateOrder;
	volatile int error = DTERR_BAD_FORMAT;
	struct pg_tm tm;
	fsec_t fraction;
	int kind;

	PG_TRY();
	{
		/* Given nowhere to put a zone, the decoder refuses text that has one. */
		DateOrder = order;
		for (int attempt = 0; attempt < 2 && error; attempt++)
		{
			char buffer[MAXDATELEN + MAXDATEFIELDS];
			char *fields[MAXDATEFIELDS];
			int types[MAXDATEFIELDS];
			int count;

			*datetime = (DateTimeValue){.has_zone = attempt == 1};
			if (ParseDateTime(string, buffer, sizeof(buffer), fields, types, MAXDATEFIELDS,
							  &count) == 0)
				error = compat_decode_datetime(fields, types, count, &kind, &tm, &fraction,
											   datetime->has_zone ? &datetime->zone : NULL);
		}
	}
	PG_FINALLY();
	{
		DateOrder = session_order;
	}
	PG_END_TRY();

	if (error)
		return false;
	if (kind == DTK_LATE || kind == DTK_EARLY)
	{
		datetime->clock = kind == DTK_LATE ? DT_NOEND : DT_NOBEGIN;
		return true;
	}
	if (kind != DTK_DATE || tm2timestamp(&tm, fraction, NULL, &datetime->clock) != 0)
		return false;
	datetime->names_day = true;
	datetime->day = date2j(tm.tm_year, tm.tm_mon, tm.tm_mday) - POSTGRES_EPOCH_JDATE;
	return true;
}

/* Each of these is the usual name of two zones, and PostgreSQL would pick by a server setting. */
static bool
has_ambiguous_zone(const char *string)
{
	static const char *const names[] = {"AST", "CST", "IST"};

	for (const char *at = string; *at; at++)
	{
		for (size_t i = 0; i < lengthof(names); i++)
		{
			if (pg_strncasecmp(at, names[i], 3) == 0 && !isalpha((unsigned char) at[3]) &&
				(at == string || !isalpha((unsigned char) at[-1])))
				return true;
		}
	}
	return false;
}

/* Only a whole word counts: Asia/Novosibirsk names no month. */
static bool
has_month_name(const char *string)
{
	static const char *const names[] = {"January",	 "February", "March",	 "April",
										"May",		 "June",	 "July",	 "August",
										"September", "October",	 "November", "December"};

	for (const char *at = string; *at;)
	{
		size_t size = 0;

		while (isalpha((unsigned char) at[size]) || at[size] == '_')
			size++;
		for (size_t i = 0; size >= 3 && i < lengthof(names); i++)
		{
			if (pg_strncasecmp(at, names[i], size) == 0)
				return true;
		}
		at += Max(size, 1);
	}
	return false;
}

/* Whether the year comes first, or the month has a name and the year its century. */
static bool
order_is_plain(const char *string)
{
	bool full_year = false;

	if (strspn(string, "0123456789") >= 4 || !strpbrk(string, "0123456789"))
		return true;
	for (const char *at = string; *at; at++)
	{
		/* Four digits after a time may be a zone's offset. */
		full_year |= strspn(at, "0123456789") == 4 && at[-1] != '+' && at[-1] != '.' &&
					 (at[-1] != '-' || !memchr(string, ':', at - string));
	}
	return full_year && has_month_name(string);
}

DateTimeValue
datetime_text_parse(Converter *converter, Source *source, const Value *value)
{
	const char *hint = "Set \"date_order\" in format_options to the order of day, month and year: "
					   "\"DMY\", \"MDY\" or \"YMD\".";
	char *string = datetime_text_normalize(converter, source, value);
	int order = source->options->date_order;
	bool plain;
	DateTimeValue datetime;

	if (parse_microsoft(string, &datetime))
		return datetime;

	/* Java marks a year after 9999 with a plus. */
	string += string[0] == '+';
	plain = order_is_plain(string);
	if (converter->type != DATEOID && has_ambiguous_zone(string))
		convert_refuse(converter, value,
					   "Several time zones have that abbreviation. Send the offset from UTC.");
	if (!plain && order == OPTION_UNSET)
		convert_refuse(converter, value, hint);
	if (!parse_in_order(string, plain ? DATEORDER_MDY : order, &datetime))
		convert_refuse(converter, value, plain ? NULL : hint);
	return datetime;
}
