/*
 * settings.c
 *		The configuration parameters whose names begin with "kafkastream.".
 */
#include "postgres.h"

#include <limits.h>
#include <unistd.h>

#include "postmaster/postmaster.h"
#include "utils/guc.h"

#include "common/settings.h"

bool settings_enabled = true;
int settings_max_workers = 1024;
int settings_buffer_kilobytes = 64 * 1024;
int settings_outbox_kilobytes = 256 * 1024;
static char *node_name;

static const char *
show_node_name(void)
{
	return settings_node_name();
}

void
settings_define(void)
{
	DefineCustomBoolVariable("kafkastream.enabled", "Runs streams.", NULL, &settings_enabled, true,
							 PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("kafkastream.max_workers", "The most workers of all streams together.",
							"They are taken from max_worker_processes.", &settings_max_workers,
							1024, 1, 262143, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("kafkastream.buffer_size",
							"The memory that one stream may use for fetched records.", NULL,
							&settings_buffer_kilobytes, 64 * 1024, 1024, MAX_KILOBYTES, PGC_SIGHUP,
							GUC_UNIT_KB, NULL, NULL, NULL);
	DefineCustomIntVariable("kafkastream.outbox_limit",
							"The size of a publisher's backlog at which streams wait.", NULL,
							&settings_outbox_kilobytes, 256 * 1024, 64, MAX_KILOBYTES, PGC_SIGHUP,
							GUC_UNIT_KB, NULL, NULL, NULL);
	DefineCustomStringVariable("kafkastream.node_name", "This server's name among several.",
							   "The default is its host and port.", &node_name, "", PGC_SIGHUP, 0,
							   NULL, NULL, show_node_name);
	MarkGUCPrefixReserved("kafkastream");
}

const char *
settings_node_name(void)
{
	static char name[300];
	char host[256] = "";

	if (node_name && node_name[0])
		return node_name;
	(void) gethostname(host, sizeof(host) - 1);
	snprintf(name, sizeof(name), "%s:%d", host, PostPortNumber);
	return name;
}
