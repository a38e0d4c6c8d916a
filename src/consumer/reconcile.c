/*
 * reconcile.c
 *		Keeps comparing the stream's positions with what the cluster holds.
 *
 * Every few seconds a survey brings the cluster's id and each topic's id, partitions and offsets.
 * From it come new partitions, the lag, and the targets that catch_up() waits for.  No partition is
 * fetched before loss.c has checked its position against a survey.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "consumer/intake.h"
#include "consumer/loss.h"
#include "consumer/outcome.h"
#include "consumer/partitions.h"
#include "consumer/placement.h"
#include "consumer/reconcile.h"
#include "consumer/report.h"
#include "kafka/survey.h"
#include "kafka/topics.h"

#define SURVEY_INTERVAL SECONDS(2)
#define TROUBLE_INTERVAL MILLISECONDS(500)
#define INCOMPLETE_INTERVAL MILLISECONDS(100)
#define LISTING_INTERVAL SECONDS(5)
#define POLL_INTERVAL MILLISECONDS(250)

/* A new topic's partitions have no leader for a moment, which is not worth a word. */
#define LEADER_PATIENCE SECONDS(3)

/* A partition that could not be read is tried again, by a new fetcher, after this long. */
#define BREAK_DELAY SECONDS(3)

#define FIRST_STALL_PATIENCE SECONDS(3)
#define LAST_STALL_PATIENCE SECONDS(60)

typedef enum Step
{
	STEP_IDLE,
	STEP_LISTING, /* the names that a pattern might match */
	STEP_SURVEYING
} Step;

static Surveyor *surveyor;
static MemoryContext names_context;
static List *names = NIL;
static Step step = STEP_IDLE;
static Instant survey_at;
static Instant list_at;
static Instant incomplete_since;
static bool trusted;
static bool settled;
static bool has_trouble;

/* The catch_up() tickets that the survey in progress is for, and that the targets are for. */
static uint64 surveyed_ticket;
static uint64 targeted_ticket;

void
reconcile_load(void)
{
	names_context =
		AllocSetContextCreate(TopMemoryContext, "kafkastream topic names", ALLOCSET_SMALL_SIZES);
	names = topics_parse(consumer.stream->topic);
	placement_load();

	task_lock(LW_SHARED);
	surveyed_ticket = targeted_ticket = consumer.task->catch_up_done;
	task_unlock();
}

static void
complain(const Failure *failure)
{
	report_failure(failure, "is waiting for Kafka");
	has_trouble = true;
}

static void
begin_survey(void)
{
	SurveyRequest request = {
		.topics = names, .with_compaction = loss_needs_compaction(), .time = placement_time()};

	for (int i = 0; i < partitions_count(); i++)
	{
		Partition *partition = partitions_at(i);

		partition->read_at_survey = Max(partition->fetched, partition->position.fingerprint.end);
	}
	survey_start(surveyor, &request);
	step = STEP_SURVEYING;
}

static void
take_listing(const Survey *listing)
{
	MemoryContextReset(names_context);
	names = NIL;

	/* Regular expressions look at the catalog. */
	consumer_begin();
	for (int i = 0; i < listing->topic_count; i++)
	{
		if (topics_match(consumer.stream->topic, listing->topics[i].name))
		{
			MemoryContext before = MemoryContextSwitchTo(names_context);

			names = lappend(names, pstrdup(listing->topics[i].name));
			MemoryContextSwitchTo(before);
		}
	}
	consumer_commit();
	list_at = consumer.now + LISTING_INTERVAL;
}

/* Returns whether every partition that exists was heard from. */
static bool
check_topics(const Survey *survey, bool *all_exist)
{
	bool is_pattern = topics_is_pattern(consumer.stream->topic);
	bool complete = true;
	Failure failure;

	has_trouble = false;
	*all_exist = true;
	for (const SurveyedTopic *topic = survey->topics; topic < survey->topics + survey->topic_count;
		 topic++)
	{
		bool known = !topic->problem || topic->missing;

		for (int number = 0; number < topic->partition_count; number++)
			known &= topic->partitions[number].known;
		if (!known && incomplete_since == 0)
			incomplete_since = consumer.now;
		complete &= known;
		*all_exist &= is_pattern || !topic->missing;

		if (topic->missing ? !is_pattern
						   : !known && consumer.now - incomplete_since > LEADER_PATIENCE)
		{
			survey_explain(surveyor, topic, &failure);
			complain(&failure);
		}
	}
	if (complete)
		incomplete_since = 0;

	if (survey->topic_count == 0)
	{
		failure_set(&failure, ERRCODE_UNDEFINED_OBJECT,
					"Create one, or check the pattern against kafkastream.topics().",
					"no topic on server \"%s\" matches \"%s\"", consumer.stream->server,
					consumer.stream->topic);
		complain(&failure);
	}
	return complete;
}

/*
 * librdkafka can fail to find its way back to a broker that has restarted.  An open Kafka
 * transaction looks just the same from here, so we try a new fetcher ever more rarely.
 */
static bool
is_stalled(Partition *partition, const SurveyedPartition *surveyed)
{
	if (partition->paused || partition->fetched >= surveyed->end || !intake_is_hungry() ||
		partition->fetched != partition->stalled_offset)
	{
		if (partition->fetched != partition->stalled_offset)
			partition->stalls = 0;
		partition->stalled_offset = partition->fetched;
		partition->stalled_at = consumer.now;
	}
	if (consumer.now - partition->stalled_at <
		clock_backoff(FIRST_STALL_PATIENCE, partition->stalls + 1, LAST_STALL_PATIENCE))
		return false;
	partition->stalled_at = consumer.now;
	partition->stalls++;
	return true;
}

static void
fetch_what_is_placed(const Survey *survey)
{
	bool start_again = false;
	List *fresh = NIL;

	for (int i = 0; i < partitions_count(); i++)
	{
		Partition *partition = partitions_at(i);
		const SurveyedTopic *topic = survey_find(survey, partition->position.topic);
		const SurveyedPartition *surveyed = placement_find(survey, partition);

		/* Whatever comes from it next could be from another log of that name. */
		if (partition->assigned && (!topic || topic->missing || partition->is_unproven))
			intake_break(partition);

		if (partition->log_check != LOG_UNDOUBTED)
			start_again |= partition->assigned && partition->log_check == LOG_CHECK_AGAIN;
		else if (partition->broken_at && surveyed)
		{
			has_trouble = true;
			start_again |= consumer.now - partition->broken_at > BREAK_DELAY &&
						   partition->fetched >= surveyed->first;
		}
		else if (partition->assigned && surveyed)
			start_again |= is_stalled(partition, surveyed);
		else if (surveyed)
			start_again |= partition->was_dropped;
	}
	if (start_again)
		intake_disconnect();

	for (int i = 0; i < partitions_count(); i++)
	{
		Partition *partition = partitions_at(i);
		const SurveyedPartition *surveyed = placement_find(survey, partition);

		if (partition->assigned || !surveyed || partition->is_unproven ||
			partition->log_check == LOG_CHANGED)
			continue;
		partition->first = surveyed->first;
		partition->log_check = LOG_UNDOUBTED;
		fresh = lappend(fresh, partition);
	}
	if (fresh != NIL)
		intake_assign(fresh);
}

/*
 * A stopped stream reads only one record of a partition: if it is behind, for the time of its first
 * unfinished record, and after a seek, for a fingerprint.
 */
static void
glance_at_what_is_placed(const Survey *survey)
{
	List *wanted = NIL;

	for (int i = 0; i < partitions_count(); i++)
	{
		Partition *partition = partitions_at(i);
		const Position *position = &partition->position;
		const SurveyedPartition *surveyed = placement_find(survey, partition);

		if (!surveyed || position->log_changed || loss_of(survey, partition) != LOSS_NONE)
			continue;
		partition->first = surveyed->first;
		if (position->next_offset < surveyed->end
				? position->unfinished_since == NO_TIMESTAMP
				: consumer.duty_is_new && position->fingerprint.offset < 0 &&
					  position->next_offset > surveyed->first)
			wanted = lappend(wanted, partition);
	}
	if (wanted != NIL)
		intake_glance(wanted);
}

static void
set_targets(const Survey *survey)
{
	for (int i = 0; i < partitions_count(); i++)
	{
		const SurveyedPartition *surveyed = placement_find(survey, partitions_at(i));

		partitions_at(i)->target = surveyed ? surveyed->end : 0;
	}
	targeted_ticket = surveyed_ticket;
}

static void
take_survey(const Survey *survey)
{
	bool all_exist;
	bool complete = check_topics(survey, &all_exist);
	bool placed = placement_apply(survey, complete);
	Failure failure;
	LossVerdict verdict = placed ? loss_judge(survey, &failure) : LOSS_ABSENT;

	if (placed && consumer.watching)
		glance_at_what_is_placed(survey);
	else if (verdict == LOSS_CERTAIN)
	{
		trusted = false;
		outcome_stop(&failure);
		return;
	}
	else if (placed)
	{
		if (verdict == LOSS_SUSPECTED)
			complain(&failure);
		fetch_what_is_placed(survey);
		trusted = true;
		if (complete && all_exist && verdict == LOSS_ABSENT && targeted_ticket != surveyed_ticket)
			set_targets(survey);
	}

	settled |= (placed && complete) || has_trouble;
	if (has_trouble)
		survey_at = consumer.now + TROUBLE_INTERVAL;
	else if (!complete || loss_needs_compaction())
		survey_at = consumer.now + INCOMPLETE_INTERVAL;
	else
		survey_at = placed ? consumer.now + SURVEY_INTERVAL : consumer.now;
}

static void
poll_survey(void)
{
	static const Survey nothing = {0};
	const Survey *survey = NULL;
	Failure failure;
	SurveyState state = survey_poll(surveyor, &survey, &failure);

	if (state == SURVEY_OVERDUE || state == SURVEY_FAILED)
	{
		complain(&failure);
		intake_disconnect();
		trusted = false;
		settled = true;
	}
	if (state == SURVEY_PENDING || state == SURVEY_OVERDUE)
		return;

	survey_at = consumer.now + TROUBLE_INTERVAL;
	if (state == SURVEY_DONE && step == STEP_LISTING)
	{
		take_listing(survey);
		if (names != NIL)
		{
			begin_survey();
			return;
		}
		survey = &nothing;
	}
	step = STEP_IDLE;
	if (state == SURVEY_DONE)
		take_survey(survey);
}

static void
start_if_due(void)
{
	/* A stale read only delays a caller until its next wake-up. */
	uint64 asked = *(volatile uint64 *) &consumer.task->catch_up_asked;
	bool is_asked = asked != surveyed_ticket && targeted_ticket == consumer.task->catch_up_done;

	if (!is_asked && !consumer_is_due(survey_at))
		return;
	if (is_asked)
		surveyed_ticket = asked;

	if (!surveyor)
	{
		MemoryContext before = MemoryContextSwitchTo(TopMemoryContext);

		surveyor = survey_open(consumer.stream->server, consumer.server_options);
		MemoryContextSwitchTo(before);
	}
	if (topics_is_pattern(consumer.stream->topic) &&
		(surveyed_ticket != targeted_ticket || names == NIL || consumer.now >= list_at))
	{
		survey_start(surveyor, &(SurveyRequest){.names_only = true, .time = SURVEY_NO_TIME});
		step = STEP_LISTING;
	}
	else
		begin_survey();
}

static void
answer_catch_up(void)
{
	static Instant check_at = 0;
	int64 left = 0;

	if (targeted_ticket == consumer.task->catch_up_done || !consumer_is_due(check_at))
		return;
	check_at = consumer.now + MILLISECONDS(1) + partitions_count() * 10;

	for (int i = 0; i < partitions_count(); i++)
		left += Max(partitions_at(i)->target - Max(partitions_next_offset(partitions_at(i)), 0), 0);
	if (left == 0)
	{
		partitions_fold(true);
		report_now();
		consumer_wake_by(consumer.now);
	}

	task_lock(LW_EXCLUSIVE);
	consumer.task->catch_up_left = left > 0 ? left : -1;
	if (left == 0)
		consumer.task->catch_up_done = targeted_ticket;
	task_unlock();
}

void
reconcile_run(void)
{
	if (outcome_is_stopping())
		return;
	if (step != STEP_IDLE)
		poll_survey();
	if (step == STEP_IDLE)
		start_if_due();
	if (step != STEP_IDLE)
		consumer_wake_by(consumer.now + POLL_INTERVAL);
	answer_catch_up();
}

void
reconcile_soon(void)
{
	/* One that is under way may have been answered before whatever has happened. */
	step = STEP_IDLE;
	survey_at = 0;
	consumer_wake_by(consumer.now);
}

bool
reconcile_trusts_cluster(void)
{
	return trusted;
}

bool
reconcile_has_settled(void)
{
	return settled;
}

bool
reconcile_has_trouble(void)
{
	return has_trouble;
}
