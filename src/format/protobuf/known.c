/*
 * known.c
 *		The Protobuf messages that stand for a time or a decimal, as values with a logical type.
 *
 * A Timestamp of {"seconds": 1, "nanos": 500000000} becomes 1500000 microseconds from 1970, which
 * is what Avro's timestamp-micros gives.  Nanoseconds are rounded, as they are from any format.
 *
 * A message whose fields are out of range stays an object.  A Date may rightly lack its year, for
 * example.  A date column then refuses it, while a jsonb column takes it, and a record whose table
 * does not use the field still loads.
 */
#include "format/protobuf/known.h"

#define MICROS_PER_SECOND 1000000
#define LAST_NANO 999999999
#define SECONDS_PER_DAY 86400

Logical
known_logical(ProtobufKnown known)
{
	switch (known)
	{
		case KNOWN_TIMESTAMP:
			return LOGICAL_TIMESTAMP;
		case KNOWN_DURATION:
			return LOGICAL_DURATION;
		case KNOWN_DATE:
			return LOGICAL_DATE;
		case KNOWN_TIME:
			return LOGICAL_TIME;
		case KNOWN_DECIMAL:
		case KNOWN_SCALED_DECIMAL:
			return LOGICAL_DECIMAL;
		default:
			return LOGICAL_NONE;
	}
}

static bool
is_within(const Value *field, int64_t low, int64_t high)
{
	return field->integer >= low && field->integer <= high;
}

/* Returns true, so that it can end a chain of checks. */
static bool
set_count(Value *object, ProtobufKnown known, int64_t count)
{
	object->kind = VALUE_INTEGER;
	object->logical = known_logical(known);
	object->scale = known == KNOWN_DATE ? 0 : 6;
	object->size = 0;
	object->span = 1;
	object->integer = count;
	return true;
}

static int64_t
to_microseconds(int64_t seconds, int64_t nanos)
{
	return seconds * MICROS_PER_SECOND + (nanos + (nanos < 0 ? -500 : 500)) / 1000;
}

/* The days from the first of January of the year 1 to that of this year. */
static int64_t
days_before_year(int64_t year)
{
	return (year - 1) * 365 + (year - 1) / 4 - (year - 1) / 100 + (year - 1) / 400;
}

static bool
collapse_date(Value *object, const Value *fields)
{
	static const int before_month[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
	int64_t year = fields[0].integer;
	int64_t month = fields[1].integer;
	int64_t leap_day = days_before_year(year + 1) - days_before_year(year) - 365;
	int64_t start;

	if (!is_within(&fields[0], 1, 9999) || !is_within(&fields[1], 1, 12))
		return false;
	start = before_month[month - 1] + (month > 2 ? leap_day : 0);
	return is_within(&fields[2], 1, before_month[month] + (month >= 2 ? leap_day : 0) - start) &&
		   set_count(object, KNOWN_DATE,
					 days_before_year(year) - days_before_year(1970) + start + fields[2].integer -
						 1);
}

static bool
collapse_time(Value *object, const Value *fields)
{
	int64_t time;

	if (!is_within(&fields[0], 0, 24) || !is_within(&fields[1], 0, 59) ||
		!is_within(&fields[2], 0, 60) || !is_within(&fields[3], 0, LAST_NANO))
		return false;
	time = to_microseconds(fields[0].integer * 3600 + fields[1].integer * 60 + fields[2].integer,
						   fields[3].integer);
	return time <= (int64_t) SECONDS_PER_DAY * MICROS_PER_SECOND &&
		   set_count(object, KNOWN_TIME, time);
}

/* Zero may be sent as no bytes at all. */
static bool
collapse_decimal(Value *object, const Value *digits, const Value *scale)
{
	if (digits->kind != VALUE_BYTES || scale->kind != VALUE_INTEGER ||
		!is_within(scale, -VALUE_MAX_SCALE, VALUE_MAX_SCALE))
		return false;
	object->kind = VALUE_BYTES;
	object->logical = LOGICAL_DECIMAL;
	object->scale = (int16_t) scale->integer;
	object->size = digits->size > 0 ? digits->size : 1;
	object->span = 1;
	object->bytes = digits->size > 0 ? digits->bytes : "";
	return true;
}

bool
known_collapse(ProtobufKnown known, Value *object)
{
	const Value *fields = object + 1;

	switch (known)
	{
		case KNOWN_TIMESTAMP:
			return is_within(&fields[0], FIRST_SECOND, LAST_SECOND) &&
				   is_within(&fields[1], 0, LAST_NANO) &&
				   set_count(object, known, to_microseconds(fields[0].integer, fields[1].integer));
		case KNOWN_DURATION:
			return is_within(&fields[0], -LONGEST_DURATION, LONGEST_DURATION) &&
				   is_within(&fields[1], -LAST_NANO, LAST_NANO) &&
				   set_count(object, known, to_microseconds(fields[0].integer, fields[1].integer));
		case KNOWN_DATE:
			return collapse_date(object, fields);
		case KNOWN_TIME:
			return collapse_time(object, fields);
		case KNOWN_DECIMAL:
			return collapse_decimal(object, &fields[0], &fields[2]);
		case KNOWN_SCALED_DECIMAL:
			return collapse_decimal(object, &fields[1], &fields[0]);
		default:
			return false;
	}
}
