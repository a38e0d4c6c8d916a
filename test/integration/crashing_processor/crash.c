/*
 * crash.c
 *		A function that ends its process as a bad pointer would.
 */
#include "postgres.h"

#include <signal.h>
#include <sys/resource.h>

#include "fmgr.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(crash_on_13);

Datum
crash_on_13(PG_FUNCTION_ARGS)
{
	if (PG_GETARG_INT32(0) == 13)
	{
		(void) setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
		(void) raise(SIGSEGV);
	}
	PG_RETURN_VOID();
}
