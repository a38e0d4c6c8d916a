/*
 * completion.c
 *		The records that announce completed hierarchies.
 *
 * Each completed root yields one JSON VerificationRecord, keyed by its id.  The SQL function
 * publish_completions() sends the records in the same transaction as the batch.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/json.h"

#include "book.h"
#include "completion.h"
#include "database.h"

/* Caches the last time that was formatted, since most times in a batch are the same. */
typedef struct TimeCache
{
	TimestampTz time;
	char text[64];
} TimeCache;

static const char *
iso_8601(TimeCache *cache, TimestampTz time)
{
	struct pg_tm tm;
	fsec_t microseconds;

	if (cache->text[0] != '\0' && cache->time == time)
		return cache->text;
	if (TIMESTAMP_NOT_FINITE(time) || timestamp2tm(time, NULL, &tm, &microseconds, NULL, NULL) != 0)
		elog(ERROR, "a stored order has no valid time of first processing");
	snprintf(cache->text, sizeof(cache->text), "%04d-%02d-%02dT%02d:%02d:%02d.%06dZ", tm.tm_year,
			 tm.tm_mon, tm.tm_mday, tm.tm_hour, tm.tm_min, tm.tm_sec, microseconds);
	cache->time = time;
	return cache->text;
}

void
completion_publish(List *roots)
{
	static Statement publish = {"SELECT " SCHEMA ".publish_completions($1, $2)"};
	Column keys = column_create(TEXTOID, list_length(roots));
	Column bodies = column_create(TEXTOID, list_length(roots));
	TimeCache first = {0};
	TimeCache last = {0};
	StringInfoData pod;
	StringInfoData body;
	ListCell *cell;

	initStringInfo(&pod);
	initStringInfo(&body);
	escape_json(&pod, GetConfigOptionByName("kafkastream.node_name", NULL, false));
	foreach (cell, roots)
	{
		const Order *root = lfirst(cell);

		resetStringInfo(&body);
		appendStringInfoString(&body, "{\"VerificationRecord\":{\"hierarchyKey\":");
		escape_json(&body, text_to_cstring(root->root_id));
		appendStringInfoString(&body, ",\"podId\":");
		appendStringInfoString(&body, pod.data);
		appendStringInfoString(&body, ",\"firstProcessedAt\":\"");
		appendStringInfoString(&body, iso_8601(&first, root->first_processed_at));
		appendStringInfoString(&body, "\",\"completedAt\":\"");
		appendStringInfoString(&body, iso_8601(&last, root->completed_at));
		appendStringInfoString(&body, "\"}}");
		column_add(&keys, PointerGetDatum(root->root_id));
		column_add(&bodies, PointerGetDatum(cstring_to_text_with_len(body.data, body.len)));
	}
	(void) statement_run(&publish, (Argument[]){column_array(&keys), column_array(&bodies)}, 2);
}
