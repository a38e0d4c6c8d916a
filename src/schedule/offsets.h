/*
 * offsets.h
 *		Sets of offsets, and the bytes that the ledger stores them as.
 */
#ifndef KAFKASTREAM_OFFSETS_H
#define KAFKASTREAM_OFFSETS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct OffsetRange
{
	int64_t start;
	int64_t end; /* excluded */
} OffsetRange;

/* All zeroes is the empty set. */
typedef struct OffsetSet
{
	OffsetRange *ranges;
	size_t count;
	size_t capacity;
} OffsetSet;

/* Ranges can be added in any order, but offsets_normalize() must come before the next look-up. */
extern void offsets_add(OffsetSet *set, int64_t start, int64_t end);

/* Sorts and merges the ranges, and forgets everything below `floor`. */
extern void offsets_normalize(OffsetSet *set, int64_t floor);

/* The lowest offset at or above `offset` that is not in the set. */
extern int64_t offsets_next_missing(const OffsetSet *set, int64_t offset);

/* Frees the set's memory, and leaves it empty. */
extern void offsets_clear(OffsetSet *set);

/*
 * The stored form is a list of ranges, each in a numbered partition, in any order.  A range is two
 * or three unsigned LEB128 numbers: the zigzag-coded distance from the end of the range before it
 * (from 0, for the first) to its start; twice its length, plus one if its partition differs from
 * the one before (from 0, for the first); and in that case the partition.
 *
 * For example, [10, 15) and [16, 17) in partition 0 are the four bytes 20, 10, 2, 2.
 *
 * Records that wait for their keys scatter a batch's offsets, so a batch can have as many ranges as
 * records.  This form takes two or three bytes for each range, where an int8multirange takes 24 and
 * has to be sorted.
 */
#define OFFSETS_MAX_RANGE_BYTES 25

/* A place in the stored form.  Set `cursor`, and `limit` for reading, and leave the rest zero. */
typedef struct OffsetCodec
{
	uint8_t *cursor;
	const uint8_t *limit; /* for reading */
	int64_t last_end;
	int32_t last_partition;
} OffsetCodec;

/* Appends a range.  There must be room for OFFSETS_MAX_RANGE_BYTES at the cursor. */
extern void offsets_write(OffsetCodec *codec, int32_t partition, OffsetRange range);

/* Returns false at the end, or with codec->cursor short of codec->limit if the bytes are bad. */
extern bool offsets_read(OffsetCodec *codec, int32_t *partition, OffsetRange *range);

#endif
