/*
 * support.c
 *		Checks and seeded random numbers for the unit tests.
 */
#include "support.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "schedule/memory.h"

static uint64_t current_seed;
static uint64_t state;

void *
memory_resize(void *memory, size_t size)
{
	void *resized = realloc(memory, size);

	CHECK(resized != NULL);
	return resized;
}

void
check_failed(const char *condition, const char *file, int line)
{
	printf("FAILED %s:%d with seed %" PRIu64 ": %s\n", file, line, current_seed, condition);
	(void) fflush(stdout);
	abort();
}

void
check_passed(const char *name)
{
	printf("ok %s\n", name);
}

void
random_seed(uint64_t seed)
{
	current_seed = seed;
	state = seed;
}

int
random_below(int bound)
{
	state = state * 6364136223846793005U + 1442695040888963407U;
	return (int) ((state >> 33) % (uint64_t) bound);
}
