/*
 * log_cursor.c
 *		Follows what is fetched from one partition, and checks that the log is still the same log.
 *
 * Say that the last record read was at offset 41, and that the next one wanted is 43, because 42 is
 * a transaction marker.  After a start, a reconnect or a change of leader we fetch from 41:
 *
 *		the same record comes			the log is the same, and reading goes on at 43
 *		another record comes at 41		the log has changed
 *		a record comes at 42			the log has changed, since there was none
 *		nothing stands at 41			the log has changed, unless it may have been compacted
 *
 * For a compacted log, the broker can still say whether the record's leader epoch reached its
 * offset.  That needs librdkafka 2.1.
 *
 * A position that was set by a seek has no fingerprint.  We then start a few offsets early and drop
 * those records, and the last of them becomes the fingerprint.
 */
#include "postgres.h"

#include "kafka/log_cursor.h"

/* Enough to get behind the markers of a few transactions that ended together. */
#define LOOK_BACK 8

static int64
look_back_from(const LogCursor *cursor)
{
	return Min(cursor->next, Max(cursor->next - LOOK_BACK, cursor->first));
}

void
log_cursor_restart(LogCursor *cursor)
{
	bool has_fingerprint = cursor->fingerprint->offset >= 0;

	cursor->phase = has_fingerprint ? CURSOR_CHECKING : CURSOR_READING;
	cursor->fetch_from = has_fingerprint ? cursor->fingerprint->offset : look_back_from(cursor);
	cursor->follows_fingerprint = has_fingerprint;
}

/*
 * The check has passed, so go on to `next`.  We must seek back if records up to the fingerprint are
 * still unfinished, and forward if another server of a group has read far beyond it.  Otherwise
 * returns CURSOR_DROP, and fetching continues where it is.
 */
static CursorStep
begin_reading(LogCursor *cursor)
{
	cursor->phase = CURSOR_READING;
	if (cursor->next <= cursor->fingerprint->offset)
		cursor->fetch_from = cursor->next;
	else if (look_back_from(cursor) > cursor->fingerprint->end)
	{
		cursor->fetch_from = look_back_from(cursor);
		cursor->follows_fingerprint = false;
	}
	else
		return CURSOR_DROP;
	return CURSOR_SEEK;
}

/*
 * Decides what to do when a record or the log's end arrives beyond the fingerprint, whose own
 * record never came.  CURSOR_DROP means that the check has passed, and that the caller should
 * handle the message as usual.
 */
static CursorStep
pass_missing_record(LogCursor *cursor)
{
	if (!cursor->may_be_compacted)
		return CURSOR_MISSING;
	if (cursor->phase == CURSOR_VALIDATING || cursor->fingerprint->leader_epoch < 0)
		return begin_reading(cursor);
	cursor->phase = CURSOR_VALIDATING;
	cursor->fetch_from = cursor->fingerprint->offset + 1;
	return CURSOR_SEEK;
}

CursorStep
log_cursor_on_record(LogCursor *cursor, int64 offset, const RecordBytes *record)
{
	const Fingerprint *fingerprint = cursor->fingerprint;

	if (unlikely(cursor->phase != CURSOR_READING))
	{
		CursorStep step;

		if (offset < fingerprint->offset)
			return CURSOR_DROP;
		if (offset == fingerprint->offset)
			return fingerprint_checksum(record) == fingerprint->checksum ? begin_reading(cursor)
																		 : CURSOR_CHANGED;
		step = pass_missing_record(cursor);
		if (step != CURSOR_DROP)
			return step;
	}

	if (offset > fingerprint->offset && offset < fingerprint->end)
		return CURSOR_CHANGED;
	cursor->follows_fingerprint |= offset >= fingerprint->offset;
	if (offset < cursor->next)
		return CURSOR_DROP;
	cursor->next = offset + 1;
	return CURSOR_DELIVER;
}

CursorStep
log_cursor_on_end(LogCursor *cursor, int64 offset)
{
	Fingerprint *fingerprint = cursor->fingerprint;

	if (cursor->phase != CURSOR_READING)
	{
		/* A new leader's end can briefly lag behind the old leader's, so keep waiting. */
		CursorStep step = offset <= fingerprint->offset ? CURSOR_DROP : pass_missing_record(cursor);

		if (cursor->phase != CURSOR_READING || step != CURSOR_DROP)
			return step;
	}

	if (cursor->follows_fingerprint && fingerprint->offset >= 0)
		fingerprint->end = Max(fingerprint->end, offset);
	cursor->next = Max(cursor->next, offset);
	return CURSOR_DELIVER;
}

CursorStep
log_cursor_on_unreadable(LogCursor *cursor, int64 offset)
{
	if (offset >= cursor->next || cursor->fetch_from == cursor->next)
		return CURSOR_DELIVER;
	cursor->fetch_from = cursor->next;
	cursor->follows_fingerprint = false;
	return CURSOR_SEEK;
}
