/*
 * version.c
 *		Keeps the library away from tables that another version of it laid out.
 *
 * A restart changes the library, and ALTER EXTENSION UPDATE changes one database's tables, so for a
 * while their versions differ.  We form and deform some of those tables' rows directly, which is
 * unsafe with another version's columns.  So all access to the tables first calls
 * version_require().
 *
 * A change to pg_extension sends no invalidation, so each transaction reads the version once.  To
 * keep the version from changing afterwards, it first locks the table of streams, which an update
 * locks exclusively.  A lock on the extension itself would be slower, as only locks on relations
 * take the fast path.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "catalog/pg_extension.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "common/internal.h"
#include "common/version.h"

static bool is_checked = false; /* in this transaction */

/* NULL if the extension is not installed. */
static char *
installed_version(void)
{
	Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
	char *version = NULL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum("kafkastream"));
	scan = systable_beginscan(catalog, ExtensionNameIndexId, true, NULL, 1, &key);
	tuple = systable_getnext(scan);
	if (tuple)
		version = TextDatumGetCString(
			heap_getattr(tuple, Anum_pg_extension_extversion, RelationGetDescr(catalog), &isnull));
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return version;
}

bool
version_differs(Failure *failure)
{
	const char *installed = installed_version();

	if (!installed || strcmp(installed, KAFKASTREAM_VERSION) == 0)
		return false;
	failure_set(failure, ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
				"If the library is the newer, run ALTER EXTENSION kafkastream UPDATE in this "
				"database. Otherwise install the extension's version and restart the server.",
				"extension \"kafkastream\" is at version %s, but the loaded library is version %s",
				installed, KAFKASTREAM_VERSION);
	return true;
}

static void
lock_streams(LOCKMODE mode)
{
	Oid table = get_relname_relid("stream", get_namespace_oid(INTERNAL_SCHEMA, true));

	if (OidIsValid(table))
		LockRelationOid(table, mode);
}

static void
at_transaction_end(XactEvent event, void *unused)
{
	is_checked = false;
}

/* An abort releases the lock, if the subtransaction took it. */
static void
at_subtransaction_end(SubXactEvent event, SubTransactionId id, SubTransactionId parent,
					  void *unused)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		is_checked = false;
}

void
version_require(void)
{
	static bool watching = false;
	Failure failure;

	Assert(IsTransactionState());
	if (is_checked)
		return;
	if (!watching)
	{
		RegisterXactCallback(at_transaction_end, NULL);
		RegisterSubXactCallback(at_subtransaction_end, NULL);
		watching = true;
	}

	lock_streams(AccessShareLock);
	if (version_differs(&failure))
		failure_raise(&failure, NULL);
	is_checked = true;
}

void
version_prepare_update(void)
{
	lock_streams(AccessExclusiveLock);
	is_checked = false;
}
