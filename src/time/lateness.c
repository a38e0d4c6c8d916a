/*
 * lateness.c
 *		Whether a record is late, and what its dead letter then says.
 *
 * A record is late if its event time is below its cutoff.  Fixed windows are more lenient, because
 * a record does no harm in any window that ends after its cutoff.  Take windows of 10 s that hop by
 * 5 s, and a record at 0:07, which belongs to those that end at 0:10 and 0:15:
 *
 *		cutoff 0:09		it counts in both, and is not late
 *		cutoff 0:12		it misses one, so it counts in status.late, but it goes on to the other
 *		cutoff 0:15		it misses both, and follows on_late
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/json.h"
#include "utils/timestamp.h"

#include "time/fixed_window.h"
#include "time/lateness.h"

bool
lateness_is_counted(const Stream *stream, const Record *record)
{
	return record->event_time < record->late_before &&
		   (stream->window_size == 0 ||
			fixed_window_first_end(stream, record->event_time) <= record->late_before);
}

bool
lateness_drops(const Stream *stream, const Record *record)
{
	return record->event_time < record->late_before && stream->on_late != ON_LATE_PROCESS &&
		   (stream->window_size == 0 ||
			fixed_window_last_end(stream, record->event_time) <= record->late_before);
}

static char *
format_time(TimestampTz time)
{
	const int utc = 0;

	return JsonEncodeDateTime(NULL, TimestampTzGetDatum(time), TIMESTAMPTZOID, &utc);
}

static char *
describe(const Record *record)
{
	return psprintf("the record is late: its event time is %s, and its cutoff is %s",
					format_time(record->event_time), format_time(record->late_before));
}

DeadLetterReason *
lateness_reason(const Record *record)
{
	DeadLetterReason *reason = palloc(sizeof(DeadLetterReason));

	*reason = (DeadLetterReason){ERRCODE_KS_LATE, 1,
								 psprintf("%s\nHINT: To accept such records in the future, raise "
										  "\"max_delay\".",
										  describe(record))};
	return reason;
}

void
lateness_raise(const Record *record)
{
	ereport(ERROR, errcode(ERRCODE_KS_LATE), errmsg("%s", describe(record)),
			errdetail("A dead letter that is retried has the stream's watermark as its cutoff."),
			errhint("Correct its time with retry_dead_letter(), or delete it with "
					"discard_dead_letters()."));
}
