/*
 * init.c
 *		What happens when the library is loaded.
 *
 * The library is normally in shared_preload_libraries.  Without that there is no shared memory and
 * no launcher, so no stream runs, but a dump can still be restored, and feed() still works.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"

#include "common/compat.h"
#include "common/settings.h"
#include "dedup/lookup.h"
#include "dedup/purger.h"
#include "output/outbox.h"
#include "output/publisher_state.h"
#include "runtime/crash.h"
#include "runtime/ddl.h"
#include "runtime/discovery.h"
#include "runtime/launcher.h"
#include "runtime/server_log.h"
#include "runtime/slot.h"
#include "runtime/task.h"
#include "runtime/wakeup.h"
#include "schedule/memory.h"

extern KS_EXPORT const Pg_magic_struct *PG_MAGIC_FUNCTION_NAME(void);
extern KS_EXPORT void _PG_init(void);

PG_MODULE_MAGIC;

static shmem_request_hook_type next_request_hook;
static shmem_startup_hook_type next_startup_hook;

static void
request_shared_memory(void)
{
	if (next_request_hook)
		next_request_hook();
	task_request_memory();
	slot_request_memory();
}

static void
attach_shared_memory(void)
{
	if (next_startup_hook)
		next_startup_hook();
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	task_attach_memory();
	slot_attach_memory();
	LWLockRelease(AddinShmemInitLock);
	crash_watch();
}

static List *
list_publishers(void)
{
	return publisher_state_list(NULL);
}

void
_PG_init(void)
{
	settings_define();
	wakeup_install();
	outbox_install();
	dedup_lookup_install_hook();
	if (!process_shared_preload_libraries_in_progress || IsBinaryUpgrade)
		return;

	next_request_hook = shmem_request_hook;
	shmem_request_hook = request_shared_memory;
	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_shared_memory;
	ddl_install_hook();
	server_log_install_hook();
	discovery_register(TASK_PUBLISHER, list_publishers);
	discovery_register(TASK_PURGER, purger_list_tasks);
	launcher_register();
}

/*
 * The allocator of src/schedule/, which is plain C.  It uses malloc, because records outlive
 * transactions and are freed in any order, which suits no memory context.
 */
void *
memory_resize(void *memory, size_t size)
{
	void *resized = realloc(memory, size);

	if (!resized)
		ereport(ERROR, errcode(ERRCODE_OUT_OF_MEMORY), errmsg("out of memory"),
				errdetail("Failed on a request of %zu bytes.", size));
	return resized;
}
