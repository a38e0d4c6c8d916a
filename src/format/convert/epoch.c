/*
 * epoch.c
 *		Numbers that count time: from 1970, from midnight, or as a duration.
 *
 * A number does not say what it counts, so its unit comes from a schema or from `epoch_unit`.  A
 * schema is trusted.  The option can be wrong, and then we would store nonsense without a sign, so
 * we refuse the two results that give a mistake away.  With "epoch_unit": "ms":
 *
 *		1772616615000		2026-03-04 09:30:15
 *		1772616615000000	refused: it lands in the year 58141, so it counts microseconds
 *		20260304093015		refused: it lands in the year 2612, and its digits spell a date
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/int.h"
#include "utils/builtins.h"
#include "utils/date.h"
#include "utils/datetime.h"
#include "utils/json.h"
#include "utils/timestamp.h"

#include "common/record.h"
#include "format/convert/datetime_text.h"
#include "format/convert/epoch.h"
#include "format/convert/number.h"
#include "format/convert/render.h"

/* Days from 1970.  The last is in the year 10000, where 9999-12-31 ends in the western zones. */
#define FIRST_DAY (-UNIX_EPOCH_JDATE)
#define DAY_OF_1971 365
#define DAY_OF_2200 84006
#define LAST_DAY 2932897

void
epoch_refuse_range(void)
{
	ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
			errmsg("the date or time is out of range"));
}

static _Noreturn void
refuse_unit(void)
{
	ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE),
			errmsg("the date or time is out of range"),
			errhint("The number is too large for its unit. Set \"epoch_unit\" in format_options to "
					"what it counts."));
}

/* Returns false on overflow. */
static bool
scale_count(int64 count, int unit, int64 *microseconds)
{
	int64 factor = unit == UNIT_DAYS ? USECS_PER_DAY
				   : unit == 0		 ? USECS_PER_SEC
				   : unit == 3		 ? 1000
									 : 1;

	if (unit != 9)
		return !pg_mul_s64_overflow(count, factor, microseconds);
	*microseconds = count / 1000 + (count % 1000 >= 500) - (count % 1000 < -500);
	return true;
}

static int64
to_microseconds(int64 count, int unit)
{
	int64 result;

	if (!scale_count(count, unit, &result))
		epoch_refuse_range();
	return result;
}

int64
epoch_logical_microseconds(const Value *value)
{
	return to_microseconds(value->integer, value->scale);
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

Timestamp
epoch_logical_timestamp(const Value *value)
{
	int unit = value->logical == LOGICAL_DATE ? UNIT_DAYS : value->scale;
	Timestamp result;

	if (is_debezium_infinity(value->integer, unit, &result))
		return result;
	if (pg_sub_s64_overflow(to_microseconds(value->integer, unit), RECORD_EPOCH_SHIFT, &result) ||
		!IS_VALID_TIMESTAMP(result))
		epoch_refuse_range();
	return result;
}

/* Protobuf's Timestamp and Duration have this form, and so do Java's when Gson writes them. */
bool
epoch_from_object(const Value *object, Logical logical, Value *result)
{
	const Value *nanos = value_member(object, "nanos");
	int64_t seconds;
	int64_t fraction = 0;
	int64 microseconds;

	if (!value_to_integer(value_member(object, "seconds"), &seconds) ||
		object->size != (nanos ? 2 : 1) || (nanos && !value_to_integer(nanos, &fraction)) ||
		fraction <= -1000000000 || fraction >= 1000000000)
		return false;
	if (pg_add_s64_overflow(to_microseconds(seconds, 0), to_microseconds(fraction, 9),
							&microseconds))
		epoch_refuse_range();
	*result =
		(Value){.kind = VALUE_INTEGER, .logical = logical, .scale = 6, .integer = microseconds};
	return true;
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

/* MySQL's TIME also holds durations, such as 25:00:00 and -01:30:00. */
static char *
render_time(int64 microseconds)
{
	uint64 magnitude = microseconds < 0 ? 0 - (uint64) microseconds : (uint64) microseconds;
	const char *past_hour =
		JsonEncodeDateTime(NULL, TimeADTGetDatum(magnitude % USECS_PER_HOUR), TIMEOID, NULL);

	return psprintf("%s%02llu%s", microseconds < 0 ? "-" : "",
					(unsigned long long) (magnitude / USECS_PER_HOUR), strchr(past_hour, ':'));
}

char *
epoch_render(const Value *value)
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
			return psprintf("P%s", render_duration(epoch_logical_microseconds(value)));
		case LOGICAL_TIME:
			return render_time(epoch_logical_microseconds(value));
		default:
			break;
	}

	timestamp = epoch_logical_timestamp(value);
	if (value->logical == LOGICAL_DATE)
		return JsonEncodeDateTime(
			NULL, DirectFunctionCall1(timestamp_date, TimestampGetDatum(timestamp)), DATEOID, NULL);
	return JsonEncodeDateTime(NULL, TimestampGetDatum(timestamp),
							  value->logical == LOGICAL_TIMESTAMP ? TIMESTAMPTZOID : TIMESTAMPOID,
							  &utc);
}

bool
epoch_is_count(const Value *value)
{
	Span text;
	int points = 0;

	if (!value_is_text(value))
		return render_is_number(value) && value->logical != LOGICAL_YEAR;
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
	int64 microseconds;
	Span text;
	Datum product;

	if (unit == OPTION_UNSET)
		convert_refuse(converter, value,
					   "Set \"epoch_unit\" in format_options to what the number counts: \"s\", "
					   "\"ms\", \"us\", \"ns\" or \"days\". A date or timestamp is counted from "
					   "1970, which a spreadsheet's serial number is not. If \"epoch_unit\" is an "
					   "object, its key is the column's name, or \"event_time\" for that setting.");
	if (value_to_integer(value, &count))
	{
		if (!scale_count(count, unit, &microseconds))
			refuse_unit();
		return microseconds;
	}

	text = render_scalar(value);
	product = DirectFunctionCall2(
		numeric_mul, number_parse(source, convert_trim(text.bytes, text.size), -1),
		NumericGetDatum(int64_div_fast_to_numeric(to_microseconds(1000, unit), 3)));
	return DatumGetInt64(DirectFunctionCall1(numeric_int8, product));
}

int64
epoch_to_microseconds(Converter *converter, Source *source, const Value *value)
{
	return count_to_microseconds(converter, source, value, converter->column.epoch_unit);
}

/*
 * Connect and Debezium send a date as days, while `epoch_unit` is often set for all columns, for
 * the sake of the timestamps.  Oracle's DATE, however, arrives in milliseconds.  So a date column
 * takes a number as days if that gives a date, and otherwise by the option.
 */
static bool
counts_connect_days(Converter *converter, Source *source, const Value *value)
{
	Timestamp infinity;
	int64_t count;

	if (converter->type != DATEOID || !options_is_from_connect(source->options))
		return false;
	if (converter->column.epoch_unit == OPTION_UNSET)
		return true;
	return value_to_integer(value, &count) && ((count >= FIRST_DAY && count <= LAST_DAY) ||
											   is_debezium_infinity(count, UNIT_DAYS, &infinity));
}

static bool
is_likely_day(int64 day)
{
	return day >= DAY_OF_1971 && day < DAY_OF_2200;
}

static bool
spells_date(const Value *value)
{
	Span text = render_scalar(value);

	return datetime_text_spells_date(convert_trim(text.bytes, text.size));
}

/*
 * Many true counts spell a date by chance: 1901011200 seconds is a time in 2030.  So we suspect
 * only a count that lands in 1970 or from 2200 on, where digits such as 20260304 or 20260304093015
 * land in any unit.  A number from Connect is always a count.
 */
static bool
may_be_date(Source *source, const Value *value, int64 day)
{
	if (is_likely_day(day) || (options_is_from_connect(source->options) && !value_is_text(value)))
		return false;
	return spells_date(value);
}

bool
epoch_has_utc_day(Source *source, const Value *value, Timestamp time)
{
	pg_tz *zone = source->options->timezone;
	long offset;

	return zone && pg_get_timezone_offset(zone, &offset) && offset == 0 && epoch_is_count(value) &&
		   is_likely_day(time / USECS_PER_DAY + POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) &&
		   !spells_date(value);
}

Timestamp
epoch_to_timestamp(Converter *converter, Source *source, const Value *value, int *unit)
{
	Timestamp infinity;
	int64_t count;
	int64 microseconds;
	int64 day;

	*unit =
		counts_connect_days(converter, source, value) ? UNIT_DAYS : converter->column.epoch_unit;
	if (options_is_from_connect(source->options) && value_to_integer(value, &count) &&
		is_debezium_infinity(count, *unit, &infinity))
		return infinity;

	microseconds = count_to_microseconds(converter, source, value, *unit);
	day = microseconds / USECS_PER_DAY;

	/* A date column has its own message for a count that is not a midnight. */
	if ((converter->type != DATEOID || microseconds % USECS_PER_DAY == 0) &&
		may_be_date(source, value, day))
		convert_refuse(converter, value,
					   "Its digits also spell a date. Send a date as a string such as "
					   "\"20260304093015\", and set no \"epoch_unit\" for its column.");
	if (day > LAST_DAY || microseconds < MIN_TIMESTAMP + RECORD_EPOCH_SHIFT)
		refuse_unit();
	return microseconds - RECORD_EPOCH_SHIFT;
}
