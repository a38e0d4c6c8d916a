/*
 * prepared.c
 *		Keeps what was built from the catalog, until the catalog changes.
 *
 * A worker prepares a stream's expressions, decoders and statements once, and uses them for batch
 * after batch.  DDL, a GRANT or a new server option must still take effect in the next batch.
 *
 * We do not track which objects a value depends on.  Any change to any table, function, type, role
 * or server makes every value out of date.  Building again takes well under a millisecond, and even
 * a busy database changes its catalog far less often than a worker runs a batch.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "common/prepared.h"

/* A value that has grown beyond this, as buffers do for one huge record, is not kept. */
#define MAX_KEPT_BYTES ((Size) 16 * 1024 * 1024)

static uint64 catalog_version = 0;

static void
on_relation_change(Datum unused, Oid relation)
{
	catalog_version++;
}

static void
on_catalog_change(Datum unused, int cache, uint32 hash)
{
	catalog_version++;
}

uint64
prepared_catalog_version(void)
{
	static const int caches[] = {AUTHMEMROLEMEM,   AUTHOID,		 CASTSOURCETARGET,
								 COLLOID,		   DATABASEOID,	 FOREIGNDATAWRAPPEROID,
								 FOREIGNSERVEROID, NAMESPACEOID, OPEROID,
								 PROCOID,		   TYPEOID,		 USERMAPPINGOID};

	if (catalog_version == 0)
	{
		catalog_version = 1;
		CacheRegisterRelcacheCallback(on_relation_change, 0);
		for (size_t i = 0; i < lengthof(caches); i++)
			CacheRegisterSyscacheCallback(caches[i], on_catalog_change, 0);
	}
	return catalog_version;
}

void
prepared_invalidate_all(void)
{
	catalog_version = prepared_catalog_version() + 1;
}

void
prepared_discard(Prepared *prepared)
{
	prepared->value = NULL;
	if (prepared->context)
		MemoryContextReset(prepared->context);
}

void *
prepared_get(Prepared *prepared, PreparedBuilder build, const void *argument)
{
	MemoryContext caller;

	Assert(IsTransactionState());
	if (prepared->value && prepared->version == prepared_catalog_version() &&
		MemoryContextMemAllocated(prepared->context, true) <= MAX_KEPT_BYTES)
		return prepared->value;

	prepared_discard(prepared);
	if (!prepared->context)
		prepared->context = AllocSetContextCreate(prepared->parent, "kafkastream prepared",
												  ALLOCSET_START_SMALL_SIZES);

	/* Building takes locks, and so can accept invalidations for what it has read already. */
	prepared->version = prepared_catalog_version();
	caller = MemoryContextSwitchTo(prepared->context);
	prepared->value = build(argument);
	MemoryContextSwitchTo(caller);
	return prepared->value;
}
