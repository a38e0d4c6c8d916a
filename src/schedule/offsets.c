/*
 * offsets.c
 *		Sets of offsets, and the bytes that the ledger stores them as.
 *
 * Records finish out of order, so what is done in a partition is a set of offsets, kept as ranges.
 * If offsets 10 to 14 and 16 are done, the set is [10, 15) and [16, 17), and the next missing
 * offset from 10 is 15.  offsets.h describes the stored form.
 */
#include "schedule/offsets.h"

#include <stdlib.h>

#include "schedule/memory.h"

void
offsets_add(OffsetSet *set, int64_t start, int64_t end)
{
	if (start >= end)
		return;
	if (set->count == set->capacity)
	{
		set->capacity = set->capacity ? 2 * set->capacity : 8;
		set->ranges = memory_resize(set->ranges, set->capacity * sizeof(OffsetRange));
	}
	set->ranges[set->count++] = (OffsetRange){start, end};
}

static int
compare_starts(const void *a, const void *b)
{
	int64_t left = ((const OffsetRange *) a)->start;
	int64_t right = ((const OffsetRange *) b)->start;

	return (left > right) - (left < right);
}

void
offsets_normalize(OffsetSet *set, int64_t floor)
{
	size_t kept = 0;

	/* Sort only if the ranges are out of order. */
	for (size_t i = 1; i < set->count; i++)
	{
		if (set->ranges[i].start < set->ranges[i - 1].start)
		{
			qsort(set->ranges, set->count, sizeof(OffsetRange), compare_starts);
			break;
		}
	}

	for (size_t i = 0; i < set->count; i++)
	{
		OffsetRange range = set->ranges[i];

		if (range.end <= floor)
			continue;
		if (range.start < floor)
			range.start = floor;

		if (kept == 0 || range.start > set->ranges[kept - 1].end)
			set->ranges[kept++] = range;
		else if (range.end > set->ranges[kept - 1].end)
			set->ranges[kept - 1].end = range.end;
	}
	set->count = kept;
}

int64_t
offsets_next_missing(const OffsetSet *set, int64_t offset)
{
	size_t low = 0;
	size_t high = set->count;

	while (low < high)
	{
		size_t middle = low + (high - low) / 2;

		if (offset < set->ranges[middle].start)
			high = middle;
		else if (offset >= set->ranges[middle].end)
			low = middle + 1;
		else
			return set->ranges[middle].end;
	}
	return offset;
}

void
offsets_clear(OffsetSet *set)
{
	free(set->ranges);
	*set = (OffsetSet){0};
}

/* Unsigned LEB128: seven bits in each byte, lowest first, and the top bit set if more follow. */
static void
write_number(OffsetCodec *codec, uint64_t number)
{
	for (; number >= 0x80; number >>= 7)
		*codec->cursor++ = (uint8_t) (number | 0x80);
	*codec->cursor++ = (uint8_t) number;
}

/* Returns false if the number is truncated or too long. */
static bool
read_number(OffsetCodec *codec, uint64_t *number)
{
	*number = 0;
	for (int shift = 0; shift < 64 && codec->cursor < codec->limit; shift += 7)
	{
		uint8_t byte = *codec->cursor++;

		*number |= (uint64_t) (byte & 0x7F) << shift;
		if (byte < 0x80)
			return true;
	}
	return false;
}

void
offsets_write(OffsetCodec *codec, int32_t partition, OffsetRange range)
{
	int64_t distance = range.start - codec->last_end;
	bool moved = partition != codec->last_partition;

	write_number(codec, distance < 0 ? ~((uint64_t) distance << 1) : (uint64_t) distance << 1);
	write_number(codec, (uint64_t) (range.end - range.start) << 1 | moved);
	if (moved)
		write_number(codec, (uint64_t) partition);
	codec->last_end = range.end;
	codec->last_partition = partition;
}

bool
offsets_read(OffsetCodec *codec, int32_t *partition, OffsetRange *range)
{
	OffsetCodec ahead = *codec;
	uint64_t distance;
	uint64_t length;
	uint64_t number = (uint64_t) codec->last_partition;
	uint64_t start;

	if (!read_number(&ahead, &distance) || !read_number(&ahead, &length) ||
		((length & 1) && !read_number(&ahead, &number)))
		return false;

	start = (uint64_t) codec->last_end + (distance & 1 ? ~(distance >> 1) : distance >> 1);
	if (number > INT32_MAX || start > INT64_MAX || start + (length >> 1) > INT64_MAX)
		return false;

	*partition = (int32_t) number;
	*range = (OffsetRange){(int64_t) start, (int64_t) (start + (length >> 1))};
	codec->cursor = ahead.cursor;
	codec->last_end = range->end;
	codec->last_partition = *partition;
	return true;
}
