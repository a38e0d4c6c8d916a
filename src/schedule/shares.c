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

int
shares_allowance(const int *wanted, int count, int index, int slots)
{
	int level = 0;
	int too_high = slots + 1;
	int left;

	while (too_high - level > 1)
	{
		int middle = (level + too_high) / 2;

		if (used_at_level(wanted, count, middle) <= slots)
			level = middle;
		else
			too_high = middle;
	}
	if (wanted[index] <= level)
		return wanted[index];

	/* What does not divide evenly goes to the first that want it. */
	left = slots - used_at_level(wanted, count, level);
	for (int i = 0; i < index; i++)
		left -= wanted[i] > level;
	return left > 0 ? level + 1 : level;
}
