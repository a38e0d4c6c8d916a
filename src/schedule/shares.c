/*
 * shares.c
 *		Divides worker slots fairly among streams.
 */
#include "schedule/shares.h"

static int
used_at_level(const int *wanted, int count, int level)
{
	int used = 0;

	for (int i = 0; i < count; i++)
		used += wanted[i] < level ? wanted[i] : level;
	return used;
}

void
shares_divide(const int *wanted, int count, int slots, int *given)
{
	int level = 0;
	int too_high = slots + 1;
	int left;

	/* Find the highest level up to which every stream can have what it wants. */
	while (too_high - level > 1)
	{
		int middle = (level + too_high) / 2;

		if (used_at_level(wanted, count, middle) <= slots)
			level = middle;
		else
			too_high = middle;
	}

	left = slots - used_at_level(wanted, count, level);
	for (int i = 0; i < count; i++)
		given[i] = wanted[i] <= level ? wanted[i] : level + (left-- > 0);
}
