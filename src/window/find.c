/*
 * find.c
 *		Works out from the stored chunks which windows there are, and reads their rows.
 *
 * No table lists the open windows, since every batch would have to update it.
 *
 * A fixed window exists if some chunk's range of window ends includes its end.
 *
 * A session is a chain of one key's chunks, each of which touches or overlaps the next.  Take a gap
 * of 10, and records at 0, 7, 15 and 40 that came in four batches.  Their chunks cover 0 to 10,
 * 7 to 17, 15 to 25 and 40 to 50, so the sessions are 0 to 25 and 40 to 50.  When the watermark
 * passes a chunk's end, we look once at whether another chunk carries the session on.  If none
 * does, as at 25, we follow the chain back to its start.  So a session that stays open for months
 * costs no more for each chunk than a short one.
 */
#include "postgres.h"

#include "common/int.h"
#include "utils/datum.h"

#include "time/fixed_window.h"
#include "window/find.h"

/* Adds a duration that is not negative, and gives infinity in place of an overflow. */
static TimestampTz
later(TimestampTz time, int64 duration)
{
	TimestampTz sum;

	return pg_add_s64_overflow(time, duration, &sum) ? DT_NOEND : sum;
}

/* The highest last_at that a chunk of the fixed window can have. */
static TimestampTz
highest_last_at(TimestampTz end, int64 size)
{
	return later(end, size - 1);
}

bool
find_fixed_window(Store *store, const Stream *stream, TimestampTz after, TimestampTz until,
				  Window *window)
{
	ChunkScan *scan = store_scan_by_time(store, later(after, 1), DT_NOEND);
	const Chunk *chunk = store_next(scan, ForwardScanDirection);
	TimestampTz lowest_end;

	if (!chunk)
		return false;

	/* This is asked whenever the watermark moves, and a day's window can have a million chunks. */
	lowest_end =
		fixed_window_first_end(stream, Max(after, chunk->extent.last_at - stream->window_size));
	if (lowest_end > until)
	{
		*window = (Window){.end = lowest_end};
		return true;
	}

	/* Each chunk offers the first of its windows that is still open, and the lowest offer wins. */
	*window = (Window){.end = DT_NOEND, .key = store_no_key()};
	for (; chunk && chunk->extent.last_at <= highest_last_at(window->end, stream->window_size);
		 chunk = store_next(scan, ForwardScanDirection))
	{
		TimestampTz end = Max(chunk->extent.first_at, lowest_end);

		if (end < window->end)
		{
			window->end = end;
			window->row_count = 0;
		}
		if (end == window->end)
			window->row_count += chunk->row_count;
	}
	window->start = window->end - stream->window_size;
	return true;
}

bool
find_ends_session(Store *store, const Stream *stream, const Chunk *chunk)
{
	/* A chunk's records are less than a gap apart, so it covers less than two gaps. */
	TimestampTz end = chunk->extent.last_at;
	ChunkScan *scan = store_scan_by_key(store, chunk->extent.key, end, later(end, 2 * stream->gap));
	const Chunk *other;

	while ((other = store_next(scan, ForwardScanDirection)))
	{
		if (other->extent.last_at == end ? other->id > chunk->id : other->extent.first_at <= end)
			return false;
	}
	return true;
}

Window
find_session(Store *store, const Stream *stream, const Chunk *last, bool delete_chunks)
{
	Datum key = datumCopy(PointerGetDatum(last->extent.key), false, -1);
	Window session = {last->extent.first_at, last->extent.last_at,
					  (const bytea *) DatumGetPointer(key)};
	TimestampTz high = session.end;

	/*
	 * Each scan goes back a little further than the session is known to.  A scan with no lower
	 * bound would go on through the dead index entries of all of the key's earlier sessions.
	 */
	for (int64 reach = stream->gap; high >= session.start; reach = session.end - high)
	{
		TimestampTz low = Max(session.start, MIN_TIMESTAMP + reach) - reach;
		ChunkScan *scan = store_scan_by_key(store, session.key, low, high);
		const Chunk *chunk;

		while ((chunk = store_next(scan, BackwardScanDirection)))
		{
			if (chunk->extent.last_at < session.start)
				break;
			session.start = Min(session.start, chunk->extent.first_at);
			session.row_count += chunk->row_count;
			if (delete_chunks)
				store_delete(scan);
		}
		high = low - 1;
	}
	return session;
}

void
find_rows(Store *store, const Window *window, Unpacker *unpacker, Tuplestorestate *rows)
{
	ChunkScan *scan =
		store_is_session_key(window->key)
			? store_scan_by_key(store, window->key, window->start, window->end)
			: store_scan_by_key(store, window->key, window->end,
								highest_last_at(window->end, window->end - window->start));
	const Chunk *chunk;

	while ((chunk = store_next(scan, ForwardScanDirection)))
	{
		if (chunk->extent.first_at <= window->end)
			store_unpack(scan, unpacker, rows);
	}
}
