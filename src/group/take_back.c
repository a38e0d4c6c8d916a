/*
 * take_back.c
 *		Decides how much of the changelog a claimed partition needs, given the state that is here.
 *
 * The state that is here always equals the changelog up to the saved note, plus the journal.  We
 * compare that note with Kafka's:
 *
 *		Kafka has					So
 *		the saved note				nobody has committed since; the journal is still to be sent
 *		the pending note			our last commit arrived, and nobody has committed since
 *		a later note of the lineage	another server has run the partition; we read what it changed
 *		anything else				we restore in full
 *
 * The third case needs an empty journal.  A journal's changes are in the rows but never reached the
 * changelog, so no later record need undo them.  It also needs the other server's deletions, which
 * compaction removes once they are older than delete.retention.ms.
 *
 * An earlier note of the lineage means that Kafka has lost commits, as a lone broker can in a power
 * cut.  Our rows then have changes that the changelog lacks, and would never get.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "group/journal.h"
#include "group/note.h"
#include "group/take_back.h"
#include "kafka/producer.h"
#include "runtime/stall.h"

TakeBack
take_back_choose(int32 stream, const Assignment *assignment, const char *note)
{
	Note saved = note_parse(assignment->note);
	Note found = note_parse(note);

	if (assignment->next_offset < 0)
		return TAKE_BACK_IN_FULL;
	if (note_is_same_commit(note, assignment->note))
		return TAKE_BACK_AS_IS;
	if (note_is_same_commit(note, assignment->pending_note))
		return TAKE_BACK_SETTLED;
	if (saved.lineage != 0 && saved.lineage == found.lineage &&
		saved.changelog_end < found.changelog_end &&
		!journal_has_partitions(stream, list_make1_int(assignment->partition)))
		return TAKE_BACK_PARTIALLY;
	return TAKE_BACK_IN_FULL;
}

int64
take_back_read_retention(const char *server, List *options, const char *changelog)
{
	Failure failure;
	const char *value = producer_topic_setting_once(server, options, changelog,
													"delete.retention.ms", stall_report, &failure);

	return value ? strtoi64(value, NULL, 10) : 0;
}

/* We rely on only half of the time, since the brokers go by other clocks than ours. */
bool
take_back_has_deletions(const Assignment *assignment, int64 retention_ms)
{
	TimestampTz now = GetCurrentTimestamp();

	return !TIMESTAMP_NOT_FINITE(assignment->noted_at) && assignment->noted_at <= now &&
		   (now - assignment->noted_at) / 1000 < retention_ms / 2;
}
