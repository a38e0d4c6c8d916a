/*
 * support.h
 *		Checks and seeded random numbers for the unit tests.
 */
#ifndef KAFKASTREAM_TEST_SUPPORT_H
#define KAFKASTREAM_TEST_SUPPORT_H

#include <stdint.h>

#define CHECK(condition) ((condition) ? (void) 0 : check_failed(#condition, __FILE__, __LINE__))
#define RUN(test) (test(), check_passed(#test))

extern _Noreturn void check_failed(const char *condition, const char *file, int line);
extern void check_passed(const char *name);

extern void random_seed(uint64_t seed);

/* From 0 to bound - 1. */
extern int random_below(int bound);

#endif
