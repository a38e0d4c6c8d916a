/*
 * datetime.c
 *		Values to the date and time types, never by the session's DateStyle or time zone.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/int.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/json.h"
#include "utils/timestamp.h"

#include "common/compat.h"
#include "common/record.h"
#include "format/convert/datetime.h"
#include "format/convert/number.h"
#include "format/convert/render.h"

typedef struct DateTimeValue
{
	Timestamp clock; /* what a clock in its zone shows */
	bool has_zone;
	int zone; /* seconds west of Greenwich */

	/* The day that text names.  23:59:59.9999999 rounds `clock` into the next one. */
	bool names_day;
	DateADT day;
} DateTimeValue;

static _Noreturn void
out_of_range(void)
{
	ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
			errmsg("the date or time is out of range"),
			errhint("If it is a number, check \"epoch_unit\" in format_options."));
}

static int64
to_microseconds(int64 count, int unit)
{
	int64 factor = unit == UNIT_DAYS ? USECS_PER_DAY
				   : unit == 0		 ? USECS_PER_SEC
				   : unit == 3		 ? 1000
									 : 1;
	int64 result;

	if (unit == 9)
		return count / 1000 + (count % 1000 >= 500) - (count % 1000 < -500);
	if (pg_mul_s64_overflow(count, factor, &result))
		out_of_range();
	return result;
}

static Timestamp
from_epoch(int64 microseconds)
{
	Timestamp result;

	if (pg_sub_s64_overflow(microseconds, RECORD_EPOCH_SHIFT, &result) ||
		!IS_VALID_TIMESTAMP(result))
		out_of_range();
	return result;
}

/*
 * Debezium writes an infinite timestamp as the JDBC driver does, and an infinite date as what is
 * left of that in 32 bits, which differs between a snapshot and the log.  No true value is near.
 */
static bool
is_debezium_infinity(int64 count, int unit, Timestamp *result)
{
	bool late = count == INT64CONST(9223372036825200000);
	bool early = count == INT64CONST(-9223372036832400000);

	if (unit == UNIT_DAYS)
	{
		late = count == -622191234 || count == -2147472692;
		early = count == -625821272 || count == -2147472691;
	}
	*result = late ? DT_NOEND : DT_NOBEGIN;
	return late || early;
}

static Timestamp
logical_timestamp(const Value *value)
{
	int unit = value->logical == LOGICAL_DATE ? UNIT_DAYS : value->scale;
	Timestamp infinity;

	if (is_debezium_infinity(value->integer, unit, &infinity))
		return infinity;
	return from_epoch(to_microseconds(value->integer, unit));
}

static TimeADT
time_of_day(int64 microseconds)
{
	if (microseconds < 0 || microseconds > USECS_PER_DAY)
		out_of_range();
	return microseconds;
}

static uint32
little_endian(const char *bytes)
{
	const uint8 *at = (const uint8 *) bytes;

	return at[0] | at[1] << 8 | at[2] << 16 | (uint32) at[3] << 24;
}

static char *
render_duration(int64 microseconds)
{
	const char *sign = microseconds < 0 ? "-" : "";
	uint64 magnitude = microseconds < 0 ? 0 - (uint64) microseconds : (uint64) microseconds;

	return psprintf("T%s" UINT64_FORMAT "H%s%d.%06dS", sign, (uint64) (magnitude / USECS_PER_HOUR),
					sign, (int) (magnitude % USECS_PER_HOUR / USECS_PER_SEC),
					(int) (magnitude % USECS_PER_SEC));
}

char *
datetime_render(const Value *value)
{
	int utc = 0;
	Timestamp timestamp;

	switch (value->logical)
	{
		case LOGICAL_INTERVAL:
			return psprintf("P%uM%uD%s", little_endian(value->bytes),
							little_endian(value->bytes + 4),
							render_duration(little_endian(value->bytes + 8) * INT64CONST(1000)));
		case LOGICAL_DURATION:
			return psprintf("P%s", render_duration(to_microseconds(value->integer, value->scale)));
		case LOGICAL_TIME:
			return JsonEncodeDateTime(
				NULL, TimeADTGetDatum(time_of_day(to_microseconds(value->integer, value->scale))),
				TIMEOID, NULL);
		default:
			break;
	}

	timestamp = logical_timestamp(value);
	if (value->logical == LOGICAL_DATE)
		return JsonEncodeDateTime(
			NULL, DirectFunctionCall1(timestamp_date, TimestampGetDatum(timestamp)), DATEOID, NULL);
	return JsonEncodeDateTime(NULL, TimestampGetDatum(timestamp),
							  value->logical == LOGICAL_TIMESTAMP ? TIMESTAMPTZOID : TIMESTAMPOID,
							  &utc);
}

/* Whether the value is a bare number, such as a count from the epoch. */
static bool
is_count(const Value *value)
{
	Span text;
	int points = 0;

	if (!value_is_text(value))
		return value->kind >= VALUE_INTEGER && value->kind <= VALUE_NUMBER &&
			   value->logical == LOGICAL_NONE;
	text = convert_trim(value->bytes, (int) value->size);
	for (int i = text.size > 1 && text.bytes[0] == '-'; i < text.size; i++)
	{
		if (text.bytes[i] == '.' ? ++points > 1 : text.bytes[i] < '0' || text.bytes[i] > '9')
			return false;
	}
	return text.size > points;
}

static int64
count_to_microseconds(Converter *converter, Source *source, const Value *value, int unit)
{
	int64_t count;
	Span text;
	Datum product;

	if (unit == OPTION_UNSET)
		convert_refuse(converter, source, value,
					   "Set \"epoch_unit\" in format_options to what the number counts: \"s\", "
					   "\"ms\", \"us\", \"ns\" or \"days\". A date or timestamp is counted from "
					   "1970, which a spreadsheet's serial number is not.");
	if (value_to_integer(value, &count))
		return to_microseconds(count, unit);

	text = render_scalar(value);
	product = DirectFunctionCall2(
		numeric_mul, number_parse(source, convert_trim(text.bytes, text.size), -1),
		NumericGetDatum(int64_div_fast_to_numeric(to_microseconds(1000, unit), 3)));
	return DatumGetInt64(DirectFunctionCall1(numeric_int8, product));
}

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

/* The common forms of RFC 3339.  Whatever this turns down gets a second reading. */
static bool
parse_iso(const char *at, int size, DateTimeValue *datetime)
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
				convert_refuse(converter, source, value, "Send the date or time itself.");
		}
	}
}

static char *
trimmed_string(Converter *converter, Source *source, const Value *value)
{
	Span text;
	char *string;

	if (!value_is_text(value) || value->size > MAXDATELEN * 2)
		convert_refuse(converter, source, value, NULL);
	text = convert_trim(value->bytes, (int) value->size);
	text = convert_text(source, text.bytes, text.size);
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

/* PostgreSQL takes the sign in "GMT+2" as POSIX does, and people mean the opposite. */
static void
drop_zone_prefix(char *string)
{
	for (char *at = string; *at; at++)
	{
		if (at > string && at[-1] != '/' &&
			(pg_strncasecmp(at, "GMT", 3) == 0 || pg_strncasecmp(at, "UTC", 3) == 0) &&
			(at[3] == '+' || at[3] == '-'))
			memset(at, ' ', 3);
	}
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

static DateTimeValue
parse_text(Converter *converter, Source *source, const Value *value)
{
	const char *hint = "Set \"date_order\" in format_options to the order of day, month and year: "
					   "\"DMY\", \"MDY\" or \"YMD\".";
	char *string = trimmed_string(converter, source, value);
	int order = source->options->date_order;
	bool plain;
	DateTimeValue datetime;

	/* Java marks a year after 9999 with a plus. */
	string += string[0] == '+';
	plain = order_is_plain(string);
	drop_zone_prefix(string);
	if (converter->type != DATEOID && has_ambiguous_zone(string))
		convert_refuse(converter, source, value,
					   "Several time zones have that abbreviation. Send the offset from UTC.");
	if (!plain && order == OPTION_UNSET)
		convert_refuse(converter, source, value, hint);
	if (!parse_in_order(string, plain ? DATEORDER_MDY : order, &datetime))
		convert_refuse(converter, source, value, plain ? NULL : hint);
	return datetime;
}

/* 20260101 in text is an ISO date, unless it could be a count in a stated unit. */
static bool
is_compact_date(const Converter *converter, const Value *value)
{
	return value_is_text(value) && value->size == 8 && !memchr(value->bytes, '.', 8) &&
		   (converter->column.epoch_unit == OPTION_UNSET || converter->type == DATEOID);
}

static DateTimeValue
read_datetime(Converter *converter, Source *source, const Value *value)
{
	int unit = converter->column.epoch_unit;
	DateTimeValue datetime = {0};
	int64_t count;

	if (value_is_text(value) && parse_iso(value->bytes, (int) value->size, &datetime))
		return datetime;

	if (value->logical == LOGICAL_DATE || value->logical == LOGICAL_TIMESTAMP ||
		value->logical == LOGICAL_LOCAL_TIMESTAMP)
		return (DateTimeValue){logical_timestamp(value), value->logical == LOGICAL_TIMESTAMP, 0};
	if (!is_count(value) || is_compact_date(converter, value))
		return parse_text(converter, source, value);

	/* Connect and Debezium have no other way to send a date as a number. */
	if (converter->type == DATEOID && source->options->envelope != ENVELOPE_NONE)
		unit = UNIT_DAYS;
	if (source->options->envelope != ENVELOPE_NONE && value_to_integer(value, &count) &&
		is_debezium_infinity(count, unit, &datetime.clock))
		return datetime;
	return (DateTimeValue){from_epoch(count_to_microseconds(converter, source, value, unit)),
						   unit != UNIT_DAYS, 0};
}

Datum
datetime_to_date(Converter *converter, Source *source, const Value *value)
{
	DateTimeValue datetime = read_datetime(converter, source, value);

	/* Text names its day; which day an instant falls on depends on a zone. */
	if (datetime.names_day)
		return DateADTGetDatum(datetime.day);
	if (datetime.has_zone && !TIMESTAMP_NOT_FINITE(datetime.clock) &&
		datetime.clock % USECS_PER_DAY != 0)
		convert_refuse(converter, source, value,
					   "It is not a midnight in UTC. Use a timestamptz column, or check "
					   "\"epoch_unit\" in format_options.");
	return DirectFunctionCall1(timestamp_date, TimestampGetDatum(datetime.clock));
}

/* A server that itself runs on UTC leaves no doubt; any other zone must be stated. */
static int
zone_of_clock(Converter *converter, Source *source, const Value *value, Timestamp clock)
{
	struct pg_tm tm;
	fsec_t fraction;
	long offset;

	if (!source->options->timezone)
	{
		if (!pg_get_timezone_offset(session_timezone, &offset) || offset != 0)
			convert_refuse(converter, source, value,
						   "It has no time zone. Set \"timezone\" in format_options to the one it "
						   "is written in.");
		return 0;
	}
	if (pg_get_timezone_offset(source->options->timezone, &offset))
		return (int) -offset;
	if (timestamp2tm(clock, NULL, &tm, &fraction, NULL, NULL) != 0)
		out_of_range();
	return DetermineTimeZoneOffset(&tm, source->options->timezone);
}

static Timestamp
clock_in_zone(TimestampTz instant, pg_tz *timezone)
{
	struct pg_tm tm;
	fsec_t fraction;
	int zone;

	if (timestamp2tm(instant, &zone, &tm, &fraction, NULL, timezone) != 0)
		out_of_range();
	return instant - zone * USECS_PER_SEC;
}

Datum
datetime_to_timestamp(Converter *converter, Source *source, const Value *value)
{
	DateTimeValue datetime = read_datetime(converter, source, value);
	Timestamp result = datetime.clock;

	if (TIMESTAMP_NOT_FINITE(result))
		return TimestampGetDatum(result);

	if (datetime.has_zone)
		result += datetime.zone * USECS_PER_SEC;
	else if (converter->type == TIMESTAMPTZOID)
		result += zone_of_clock(converter, source, value, result) * USECS_PER_SEC;

	/* Connect sends a wall-clock time as if it were in UTC, so a count is never shifted. */
	if (datetime.has_zone && converter->type == TIMESTAMPOID && source->options->timezone &&
		(value_is_text(value) || source->options->envelope == ENVELOPE_NONE))
		result = clock_in_zone(result, source->options->timezone);

	if (!IS_VALID_TIMESTAMP(result))
		out_of_range();
	if (converter->typmod < 0)
		return TimestampGetDatum(result);
	return DirectFunctionCall2(timestamp_scale, TimestampGetDatum(result),
							   Int32GetDatum(converter->typmod));
}

Datum
datetime_to_time(Converter *converter, Source *source, const Value *value)
{
	Value time = *value;
	const char *string;
	const char *colon;

	if (is_count(value))
	{
		time = (Value){.kind = VALUE_INTEGER, .logical = LOGICAL_TIME, .scale = 6};
		time.integer =
			count_to_microseconds(converter, source, value, converter->column.epoch_unit);
	}
	if (time.logical == LOGICAL_TIME)
		string = datetime_render(&time);
	else
		string = trimmed_string(converter, source, value);

	/* The input function would take the session's zone.  A date before the time has hyphens too. */
	colon = strchr(string, ':');
	if (converter->type == TIMETZOID && !strpbrk(colon ? colon : string, "+-Zz"))
		convert_refuse(converter, source, value, "It has no offset from UTC. Use a time column.");
	return convert_string(converter, string);
}

Datum
datetime_to_interval(Converter *converter, Source *source, const Value *value)
{
	Value duration = *value;

	if (is_count(value))
	{
		duration = (Value){.kind = VALUE_INTEGER, .scale = 6};
		duration.integer =
			count_to_microseconds(converter, source, value, converter->column.epoch_unit);
	}
	else if (value->logical != LOGICAL_TIME)
		return convert_by_input(converter, source, value);
	duration.logical = LOGICAL_DURATION;
	return convert_string(converter, datetime_render(&duration));
}
