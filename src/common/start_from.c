/*
 * start_from.c
 *		Where to start reading: 'earliest', 'latest', an ISO 8601 time, or 'group:NAME'.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/json.h"
#include "utils/timestamp.h"

#include "common/record.h"
#include "common/start_from.h"

#define GROUP_PREFIX "group:"

static TimestampTz
parse_time(const char *setting)
{
	/* Require a leading year.  Other forms depend on DateStyle or, like 'today', on the clock. */
	if (strspn(setting, "0123456789") != 4 || setting[4] != '-')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for \"start_from\": \"%s\"", setting),
				errhint("Give 'earliest', 'latest', a time such as '2026-03-02T09:30:00Z', or "
						"'group:NAME' for a consumer group's offsets."));
	return DatumGetTimestampTz(DirectFunctionCall3(
		timestamptz_in, CStringGetDatum(setting), ObjectIdGetDatum(InvalidOid), Int32GetDatum(-1)));
}

StartFrom
start_from_parse(const char *setting)
{
	int64 time;

	if (strcmp(setting, "earliest") == 0)
		return (StartFrom){START_AT_EARLIEST};
	if (strcmp(setting, "latest") == 0)
		return (StartFrom){START_AT_LATEST};
	if (strncmp(setting, GROUP_PREFIX, strlen(GROUP_PREFIX)) == 0 &&
		setting[strlen(GROUP_PREFIX)] != '\0')
		return (StartFrom){START_AT_GROUP, .group = setting + strlen(GROUP_PREFIX)};

	/* Round up to Kafka's milliseconds.  To Kafka, a negative time means "earliest" or "latest". */
	time = (parse_time(setting) + RECORD_EPOCH_SHIFT + 999) / 1000;
	return (StartFrom){START_AT_TIME, Max(time, 0)};
}

char *
start_from_time(TimestampTz time)
{
	const TimestampTz year_10000 = INT64CONST(2921940) * USECS_PER_DAY;
	const int utc = 0;

	if (time < -RECORD_EPOCH_SHIFT)
		return pstrdup("earliest");
	if (time >= year_10000)
		return pstrdup("latest");
	return JsonEncodeDateTime(NULL, TimestampTzGetDatum(time), TIMESTAMPTZOID, &utc);
}

char *
start_from_normalize(const char *setting)
{
	return start_from_parse(setting).kind == START_AT_TIME ? start_from_time(parse_time(setting))
														   : pstrdup(setting);
}
