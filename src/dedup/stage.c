/*
 * stage.c
 *		The `dedup_by` stage: drops the records whose id the stream's store has seen.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"

#include "dedup/dedup.h"
#include "dedup/stage.h"
#include "dedup/store.h"
#include "group/changelog.h"
#include "stream/expression.h"
#include "stream/ledger.h"

static Expression *
compile(const Stream *stream, const FormatSettings *format)
{
	Expression *expression = expression_compile(stream, DEPENDENCY_DEDUP_BY, format);

	expression_prepare_bytes(expression);
	return expression;
}

void
dedup_stage_check(const Stream *stream, const FormatSettings *format)
{
	(void) compile(stream, format);
}

/* A seek finds the entries to forget by this. */
static int32
ordinal_of(const Stream *stream, const Record *record)
{
	if (record->has_ordinal)
		return record->ordinal;
	return record->offset < 0 ? -1
							  : ledger_find_ordinal(stream->id, text_to_cstring(record->topic),
													record->partition, NULL);
}

Deduplicated
dedup_stage_run(const Stream *stream, const FormatSettings *format, const Record *const *records,
				int count, Progress *progress)
{
	Deduplicated result = {.records = palloc(count * sizeof(Record *)),
						   .places = palloc(count * sizeof(int)),
						   .ids = palloc(count * sizeof(bytea *))};
	DedupClaim *claims = palloc(count * sizeof(DedupClaim));
	Expression *expression;
	int claim_count = 0;

	progress->preparing = true;
	expression = compile(stream, format);
	result.store = dedup_store_open(stream->name, true);
	progress->preparing = false;

	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		progress->culprit = records[i];
		result.ids[i] = expression_bytes(expression, records[i]);
		if (result.ids[i])
			claims[claim_count++] =
				(DedupClaim){result.ids[i], ordinal_of(stream, records[i]), records[i]->offset};
	}
	progress->culprit = NULL;
	if (claim_count > 0)
		dedup_claim(result.store, claims, claim_count, stream->dedup_ttl);
	changelog_note_claims(stream->name, claims, claim_count);

	for (int i = 0; i < count; i++)
	{
		if (result.ids[i] && !(claims++)->is_new)
			continue;
		result.records[result.count] = records[i];
		result.places[result.count] = i;
		result.ids[result.count++] = result.ids[i];
	}
	return result;
}

void
dedup_stage_take_back(const Stream *stream, const Deduplicated *result, int done)
{
	for (int i = done; i < result->count; i++)
	{
		if (result->ids[i] && dedup_forget(result->store, result->ids[i]))
			changelog_note_forgetting(stream->name, result->ids[i]);
	}
}
