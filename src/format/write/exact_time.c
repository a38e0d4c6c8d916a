/*
 * exact_time.c
 *		A value as the date, time or duration that a schema's field holds, without rounding.
 *
 * A row has times of PostgreSQL's own types, and a jsonb has them as strings in ISO 8601.  Either
 * way, we never supply or drop a time zone, since the session's zone would then decide what is
 * sent.
 */
#include "postgres.h"

#include "common/int.h"
#include "utils/datetime.h"

#include "format/convert/datetime_text.h"
#include "format/convert/render.h"
#include "format/write/exact.h"

#define DATE_SIZE 10	  /* 2026-03-04 */
#define DATE_TIME_SIZE 19 /* 2026-03-04T09:30:15 */
#define TEXT_BYTES 64

#define SECONDS_BEFORE_2000 ((int64) (POSTGRES_EPOCH_JDATE - UNIX_EPOCH_JDATE) * SECS_PER_DAY)

typedef struct WrittenTime
{
	Seconds time;
	bool has_zone;
	bool too_fine; /* it has a fraction of a nanosecond */
} WrittenTime;

static const char *
describe(Logical logical)
{
	static const char *const phrases[] = {[LOGICAL_DATE] = "a date",
										  [LOGICAL_TIME] = "a time of day",
										  [LOGICAL_TIMESTAMP] = "a timestamp with time zone",
										  [LOGICAL_LOCAL_TIMESTAMP] =
											  "a timestamp without time zone",
										  [LOGICAL_DURATION] = "an interval"};

	return phrases[logical];
}

static Seconds
from_microseconds(int64 count)
{
	int64 rest = count % USECS_PER_SEC;

	return (Seconds){count / USECS_PER_SEC - (rest < 0),
					 (int32) (rest < 0 ? rest + USECS_PER_SEC : rest) * 1000};
}

/* The readers' parser would round the fraction, so we take that out and read it ourselves. */
static bool
parse_time(Span text, Logical logical, WrittenTime *result)
{
	char buffer[TEXT_BYTES] = "1970-01-01T";
	int start = logical == LOGICAL_TIME ? DATE_SIZE + 1 : 0;
	int size = start + text.size;
	DateTimeValue datetime = {0};
	int32 nanos = 0;

	if (size >= TEXT_BYTES || (logical == LOGICAL_DATE) != (size == DATE_SIZE))
		return false;
	memcpy(buffer + start, text.bytes, text.size);
	buffer[size] = '\0';
	result->too_fine = false;
	if (buffer[DATE_TIME_SIZE] == '.')
	{
		char *digits = buffer + DATE_TIME_SIZE + 1;
		int count = (int) strspn(digits, "0123456789");

		if (count == 0 || digits[count] == '.')
			return false;
		for (int i = 0; i < 9; i++)
			nanos = nanos * 10 + (i < count ? digits[i] - '0' : 0);
		result->too_fine = count > 9 && (int) strspn(digits + 9, "0") < count - 9;
		size -= count + 1;
		memmove(digits - 1, digits + count, size - DATE_TIME_SIZE);
	}
	if (!datetime_text_parse_iso(buffer, size, &datetime))
		return false;
	result->has_zone = datetime.has_zone;
	result->time = (Seconds){datetime.clock / USECS_PER_SEC + SECONDS_BEFORE_2000 +
								 (datetime.has_zone ? datetime.zone : 0),
							 nanos};
	return true;
}

bool
exact_is_rfc3339(Span text, Logical logical)
{
	const char *end = text.bytes + text.size;
	WrittenTime written;

	if (!parse_time(text, logical, &written))
		return false;
	return logical == LOGICAL_DATE ||
		   ((logical == LOGICAL_TIME || text.bytes[DATE_SIZE] == 'T') &&
			(end[-1] == 'Z' || (end[-3] == ':' && (end[-6] == '+' || end[-6] == '-'))));
}

/* Whether some fraction in the text has a digit other than 0 beyond its sixth. */
static bool
has_long_fraction(const char *text)
{
	while ((text = strchr(text, '.')))
	{
		size_t count = strspn(++text, "0123456789");

		if (count > 6 && strspn(text + 6, "0") < count - 6)
			return true;
	}
	return false;
}

/* Reads what interval's input function reads, but raises no error. */
static bool
parse_interval(char *text, Interval *result)
{
	char buffer[TEXT_BYTES * 4];
	char *fields[MAXDATEFIELDS];
	int types[MAXDATEFIELDS];
	struct pg_itm_in parts = {0};
	int count;
	int kind = 0;

	if (text[0] == 'P'
			? DecodeISO8601Interval(text, &kind, &parts) != 0
			: ParseDateTime(text, buffer, sizeof(buffer), fields, types, MAXDATEFIELDS, &count) !=
					  0 ||
				  DecodeInterval(fields, types, count, INTERVAL_FULL_RANGE, &kind, &parts) != 0)
		return false;
	return kind == DTK_DELTA && itmin2interval(&parts, result) == 0;
}

bool
exact_interval(Encoder *encoder, const Value *value, Interval *result)
{
	char *text = value->kind == VALUE_STRING ? pnstrdup(value->bytes, value->size) : NULL;

	if (!text || strlen(text) != value->size || !parse_interval(text, result))
		return encoder_mismatch(encoder, value, describe(LOGICAL_DURATION));
	return !has_long_fraction(text) ||
		   encoder_refuse(encoder, value, "it has a fraction of a microsecond");
}

static bool
to_duration(Encoder *encoder, const Value *value, Seconds *result)
{
	Interval interval = {0};

	if (!exact_interval(encoder, value, &interval))
		return false;
	if (interval.month != 0)
		return encoder_refuse(encoder, value, "it has months, which have no length in seconds");
	*result = from_microseconds(interval.time);
	result->seconds += (int64) interval.day * SECS_PER_DAY;
	return true;
}

bool
exact_seconds(Encoder *encoder, const Value *value, Logical logical, Seconds *result)
{
	bool is_timestamp =
		value->logical == LOGICAL_TIMESTAMP || value->logical == LOGICAL_LOCAL_TIMESTAMP;
	WrittenTime written;

	if (logical == LOGICAL_DURATION)
		return to_duration(encoder, value, result);
	if (value->logical == logical)
	{
		*result = logical == LOGICAL_DATE ? (Seconds){value->integer * SECS_PER_DAY}
										  : from_microseconds(value->integer);
		return logical != LOGICAL_TIME || value->integer < USECS_PER_DAY ||
			   encoder_refuse(encoder, value, "the schema's times of day end before 24:00");
	}
	if (value->kind != VALUE_STRING || !parse_time(span_of_value(value), logical, &written) ||
		written.has_zone != (logical == LOGICAL_TIMESTAMP))
	{
		encoder_mismatch(encoder, value, describe(logical));
		if (is_timestamp && logical >= LOGICAL_TIMESTAMP)
			encoder_hint(encoder, "Convert it with AT TIME ZONE.");
		return false;
	}
	*result = written.time;
	return !written.too_fine || encoder_refuse(encoder, value, "it has a fraction of a nanosecond");
}

bool
exact_count(Encoder *encoder, const Value *value, Logical logical, int scale, int64 *result)
{
	int64 per_second = scale == 3 ? 1000 : scale == 6 ? USECS_PER_SEC : NANOS_PER_SECOND;
	int32 unit = (int32) (NANOS_PER_SECOND / per_second);
	Seconds time;

	if (render_is_number(value))
		return exact_integer(encoder, value, 64, true, result) &&
			   (logical != LOGICAL_TIME || (*result >= 0 && *result < per_second * SECS_PER_DAY) ||
				encoder_refuse(encoder, value, "it is out of range for a time of day"));
	if (!exact_seconds(encoder, value, logical, &time))
		return false;
	if (logical == LOGICAL_DATE)
	{
		*result = time.seconds / SECS_PER_DAY;
		return true;
	}
	if (time.nanos % unit != 0)
	{
		const char *name = scale == 3 ? "milliseconds" : "microseconds";

		encoder_refuse(encoder, value, "it is more precise than the schema's %s", name);
		return encoder_hint(encoder, psprintf("To cut it, use date_trunc('%s', ...).", name));
	}
	return (!pg_mul_s64_overflow(time.seconds, per_second, result) &&
			!pg_add_s64_overflow(*result, time.nanos / unit, result)) ||
		   encoder_refuse(encoder, value, "it is out of range for the schema's unit of time");
}
