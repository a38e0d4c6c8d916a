/*
 * test_shares.c
 *		The division of worker slots.
 */
#include "schedule/shares.h"
#include "support.h"

static void
slots_are_all_used_and_nobody_is_two_behind(void)
{
	for (uint64_t seed = 1; seed <= 2000; seed++)
	{
		int wanted[6];
		int given[6];
		int total_wanted = 0;
		int total_given = 0;
		int count;
		int slots;

		random_seed(seed);
		count = 1 + random_below(6);
		slots = random_below(30);
		for (int i = 0; i < count; i++)
			total_wanted += wanted[i] = random_below(12);
		shares_divide(wanted, count, slots, given);
		for (int i = 0; i < count; i++)
			total_given += given[i];

		CHECK(total_given == (total_wanted < slots ? total_wanted : slots));
		for (int i = 0; i < count; i++)
		{
			CHECK(given[i] <= wanted[i]);
			for (int j = 0; j < count; j++)
				CHECK(given[i] == wanted[i] || given[j] <= given[i] + (j < i));
		}
	}
}

int
main(void)
{
	RUN(slots_are_all_used_and_nobody_is_two_behind);
	return 0;
}
