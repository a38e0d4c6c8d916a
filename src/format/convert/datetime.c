/*
 * datetime.c
 *		Values to date, timestamp and time, never by the session's DateStyle or time zone.
 *
 * datetime_text.c reads what is written out, and epoch.c reads numbers.  This file decides whether
 * the result is an instant or a wall-clock time, and fits it to the column.  With "timezone":
 * "Europe/Paris", in winter:
 *
 *		the record has				timestamp		timestamptz
 *		the instant 09:30 UTC		10:30			09:30 UTC
 *		the wall clock 09:30		09:30			08:30 UTC
 *
 * Debezium needs care, because it writes a wall clock as if it were an instant in UTC: as a count
 * from 1970, or as text that ends in "Z".
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/datetime.h"
#include "utils/timestamp.h"

#include "format/convert/datetime.h"
#include "format/convert/datetime_text.h"
#include "format/convert/epoch.h"

/*
 * Text such as 20260304 or 20260304093015 is a date, unless it could be a count in a stated unit.
 * For a date column that is true only of 12 digits, which as milliseconds reach from 1976 to 2001.
 */
static bool
is_compact_date(const Converter *converter, const Value *value)
{
	if (!value_is_text(value) || (converter->column.epoch_unit != OPTION_UNSET &&
								  (converter->type != DATEOID || value->size == 12)))
		return false;
	if (value->size == 8)
		return !memchr(value->bytes, '.', 8);
	return value->size >= 12 && datetime_text_spells_date((Span){value->bytes, (int) value->size});
}

static bool
lies_in(const Value *value, const Value *container)
{
	return container && value > container && value < container + container->span;
}

/* Debezium names an event's own times ts_ms, ts_us and ts_ns, and prefixes them when it flattens.
 */
static bool
is_named_as_event_time(const Value *value)
{
	static const char *const endings[] = {"ts_ms", "ts_us", "ts_ns"};

	for (size_t i = 0; i < lengthof(endings); i++)
	{
		size_t size = strlen(endings[i]);

		if (value->name_size >= size &&
			memcmp(value->name + value->name_size - size, endings[i], size) == 0)
			return true;
	}
	return false;
}

/*
 * Whether a number from JSON or Protobuf is one of Debezium's wall clocks.  Debezium sends a
 * column's instant as text, so a number in a row or a key is a DATETIME or the like.  The event's
 * own times are instants, and so is a number that an application has put into a MongoDB document.
 */
static bool
is_debezium_clock(const Source *source, const Value *value)
{
	const Value *root = source->document.values;
	const Value *after;
	const Value *before;

	if (!options_is_from_connect(source->options) ||
		source->options->envelope == ENVELOPE_CONNECT ||
		value->kind !=
			(source->options->format == FORMAT_PROTOBUF ? VALUE_INTEGER : VALUE_NUMBER) ||
		!value_is_in(&source->document, value))
		return false;

	/* A key or a flattened event has no structure to go by. */
	after = value_member(root, "after");
	before = value_member(root, "before");
	if (!value_member(root, "op") || (!after && !before))
		return !is_named_as_event_time(value);
	return (lies_in(value, after) || lies_in(value, before)) &&
		   !value_equals(value_member(value_member(root, "source"), "connector"), "mongodb");
}

static DateTimeValue
read_count(Converter *converter, Source *source, const Value *value)
{
	int unit;
	DateTimeValue datetime = {.clock = epoch_to_timestamp(converter, source, value, &unit)};

	datetime.has_zone =
		unit != UNIT_DAYS && !(converter->type == TIMESTAMPTZOID && source->options->timezone &&
							   is_debezium_clock(source, value));
	return datetime;
}

static DateTimeValue
read_datetime(Converter *converter, Source *source, const Value *value)
{
	DateTimeValue datetime = {0};
	Value instant;

	if (!value_is_text(value) ||
		!datetime_text_parse_iso(value->bytes, (int) value->size, &datetime))
	{
		if (value->kind == VALUE_OBJECT && epoch_from_object(value, LOGICAL_TIMESTAMP, &instant))
			value = &instant;
		if (value->logical == LOGICAL_DATE || value->logical == LOGICAL_TIMESTAMP ||
			value->logical == LOGICAL_LOCAL_TIMESTAMP)
			return (DateTimeValue){.clock = epoch_logical_timestamp(value),
								   .has_zone = value->logical == LOGICAL_TIMESTAMP};
		if (value->logical == LOGICAL_YEAR)
			convert_refuse(converter, value,
						   "Its schema says that it is a year. Use an integer column.");
		if (epoch_is_count(value) && !is_compact_date(converter, value))
			return read_count(converter, source, value);
		datetime = datetime_text_parse(converter, source, value);
	}
	if (datetime.zone == 0 && (value_text_form(value) == TEXT_LOCAL_DATE ||
							   value_text_form(value) == TEXT_LOCAL_TIMESTAMP))
		datetime.has_zone = false;
	return datetime;
}

Datum
datetime_to_date(Converter *converter, Source *source, const Value *value)
{
	DateTimeValue datetime = read_datetime(converter, source, value);

	/* Text names its day; which day an instant falls on depends on a zone. */
	if (datetime.names_day)
		return DateADTGetDatum(datetime.day);
	if (datetime.has_zone && !TIMESTAMP_NOT_FINITE(datetime.clock) &&
		datetime.clock % USECS_PER_DAY != 0 && !epoch_has_utc_day(source, value, datetime.clock))
		convert_refuse(converter, value,
					   epoch_is_count(value)
						   ? "It is not a midnight in UTC. Use a timestamptz column, or check "
							 "\"epoch_unit\" in format_options."
						   : "It is an instant, and not a midnight. Use a timestamptz column.");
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
			convert_refuse(converter, value,
						   "It has no time zone. Set \"timezone\" in format_options to the one it "
						   "is written in.");
		return 0;
	}
	if (pg_get_timezone_offset(source->options->timezone, &offset))
		return (int) -offset;
	if (timestamp2tm(clock, NULL, &tm, &fraction, NULL, NULL) != 0)
		epoch_refuse_range();
	return DetermineTimeZoneOffset(&tm, source->options->timezone);
}

static Timestamp
clock_in_zone(TimestampTz instant, pg_tz *timezone)
{
	struct pg_tm tm;
	fsec_t fraction;
	int zone;

	if (timestamp2tm(instant, &zone, &tm, &fraction, NULL, timezone) != 0)
		epoch_refuse_range();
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
		(value_is_text(value) || !options_is_from_connect(source->options)))
		result = clock_in_zone(result, source->options->timezone);

	if (!IS_VALID_TIMESTAMP(result))
		epoch_refuse_range();
	if (converter->typmod < 0)
		return TimestampGetDatum(result);
	return DirectFunctionCall2(timestamp_scale, TimestampGetDatum(result),
							   Int32GetDatum(converter->typmod));
}

static Datum
count_to_time(Converter *converter, Source *source, const Value *value)
{
	bool has_schema = value->logical == LOGICAL_TIME;
	TimeADT time = has_schema ? epoch_logical_microseconds(value)
							  : epoch_to_microseconds(converter, source, value);

	if (time < 0 || time > USECS_PER_DAY)
		convert_refuse(converter, value,
					   has_schema ? "It is out of range for a time of day. Use an interval column."
								  : "It is out of range for a time of day. Use an interval column, "
									"or check \"epoch_unit\" in format_options.");
	return DirectFunctionCall2(time_scale, TimeADTGetDatum(time), Int32GetDatum(converter->typmod));
}

Datum
datetime_to_time(Converter *converter, Source *source, const Value *value)
{
	const char *hint = "It has no offset from UTC. Use a time column.";
	const char *string;
	const char *colon;

	if (value->logical == LOGICAL_TIME || epoch_is_count(value))
	{
		if (converter->type == TIMETZOID)
			convert_refuse(converter, value, hint);
		return count_to_time(converter, source, value);
	}

	/* The input function would take the session's zone.  A date before the time has hyphens too. */
	string = datetime_text_normalize(converter, source, value);
	colon = strchr(string, ':');
	if (converter->type == TIMETZOID && !strpbrk(colon ? colon : string, "+-Zz"))
		convert_refuse(converter, value, hint);
	return convert_string(converter, string);
}
