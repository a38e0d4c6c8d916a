/*
 * test_offsets.c
 *		Sets of offsets, and their stored form.
 */
#include <string.h>

#include "schedule/offsets.h"
#include "support.h"

static void
a_set_agrees_with_a_bitmap(void)
{
	for (uint64_t seed = 1; seed <= 500; seed++)
	{
		bool member[230] = {false};
		OffsetSet set = {0};
		int floor;

		random_seed(seed);
		floor = random_below(100);
		for (int n = random_below(40); n > 0; n--)
		{
			int start = random_below(200);
			int end = start + random_below(12);

			offsets_add(&set, start, end);
			while (start < end--)
				member[end] = end >= floor;
		}
		offsets_normalize(&set, floor);
		for (int offset = 0; offset < 220; offset++)
		{
			int missing = offset;

			while (member[missing])
				missing++;
			CHECK(offsets_next_missing(&set, offset) == missing);
		}
		offsets_clear(&set);
	}
}

/* Stored ledgers depend on these bytes. */
static void
the_stored_form_is_fixed(void)
{
	static const uint8_t expected[] = {0xD8, 0x04, 0x06, 0xD3, 0x04, 0x03, 0x07};
	uint8_t bytes[2 * OFFSETS_MAX_RANGE_BYTES];
	OffsetCodec codec = {.cursor = bytes};

	offsets_write(&codec, 0, (OffsetRange){300, 303});
	offsets_write(&codec, 7, (OffsetRange){5, 6});
	CHECK(codec.cursor == bytes + sizeof(expected));
	CHECK(memcmp(bytes, expected, sizeof(expected)) == 0);
}

static void
extreme_ranges_read_back_and_cut_bytes_do_not(void)
{
	static const OffsetRange ranges[] = {{INT64_MAX - 1, INT64_MAX}, {0, INT64_MAX}, {0, 1}};
	uint8_t bytes[3 * OFFSETS_MAX_RANGE_BYTES];
	OffsetCodec writer = {.cursor = bytes};
	OffsetCodec reader = {.cursor = bytes};
	OffsetRange range;
	int32_t partition;

	for (int i = 0; i < 3; i++)
		offsets_write(&writer, INT32_MAX - i, ranges[i]);
	reader.limit = writer.cursor;
	for (int i = 0; i < 3; i++)
	{
		CHECK(offsets_read(&reader, &partition, &range) && partition == INT32_MAX - i);
		CHECK(range.start == ranges[i].start && range.end == ranges[i].end);
	}
	CHECK(!offsets_read(&reader, &partition, &range) && reader.cursor == reader.limit);

	reader = (OffsetCodec){.cursor = bytes, .limit = bytes + 4};
	CHECK(!offsets_read(&reader, &partition, &range) && reader.cursor < reader.limit);
}

int
main(void)
{
	RUN(a_set_agrees_with_a_bitmap);
	RUN(the_stored_form_is_fixed);
	RUN(extreme_ranges_read_back_and_cut_bytes_do_not);
	return 0;
}
