/*
 * catch_up.c
 *		The part of catch_up() that waits for the other servers of a group.
 *
 * State and output commit with the group's offsets, so those are all that we need to ask Kafka for.
 */
#include "postgres.h"

#include "common/server.h"
#include "group/assignment.h"
#include "group/catch_up.h"
#include "group/journal.h"
#include "kafka/commits.h"
#include "kafka/metadata.h"
#include "runtime/task.h"

#define ASK_INTERVAL MILLISECONDS(25)

struct GroupWait
{
	const Stream *stream;
	MetadataClient *metadata_client;
	const TopicMetadata *topic; /* NULL until its ends are known */
	CommitReader *reader;
	bool is_asking;
	Instant ask_at;
	int64 left;
	int64 last_unit;
};

GroupWait *
catch_up_group_begin(const Stream *stream)
{
	GroupWait *wait;
	List *options;

	if (!stream->group_id)
		return NULL;
	wait = palloc0(sizeof(GroupWait));
	options = server_options(stream->server, stream->owner);
	wait->stream = stream;
	wait->metadata_client = metadata_open(stream->server, options);
	wait->reader = commits_open(stream->server, options, stream->group_id);
	wait->left = -1;
	wait->last_unit = journal_last_unit();
	return wait;
}

static void
ask(GroupWait *wait)
{
	List *partitions = NIL;

	wait->is_asking = true;
	wait->ask_at = clock_now() + ASK_INTERVAL;
	if (!wait->topic)
	{
		metadata_start(wait->metadata_client,
					   &(MetadataRequest){.topics = list_make1(wait->stream->topic),
										  .time = METADATA_NO_TIME});
		return;
	}
	for (int number = 0; number < wait->topic->partition_count; number++)
		partitions = lappend_int(partitions, number);
	commits_ask(wait->reader, wait->stream->topic, partitions);
}

/* Any trouble is the stream's too, and its status tells of it. */
static void
hear_of_ends(GroupWait *wait)
{
	const Metadata *metadata = NULL;
	Failure failure;
	MetadataState state = metadata_poll(wait->metadata_client, &metadata, &failure);
	bool known = state == METADATA_DONE && !metadata->topics->problem;

	wait->is_asking = state == METADATA_PENDING || state == METADATA_OVERDUE;
	for (int number = 0; known && number < metadata->topics->partition_count; number++)
		known = metadata->topics->partitions[number].known;
	if (known)
	{
		wait->topic = metadata->topics;
		wait->ask_at = 0;
	}
}

static void
hear_of_commits(GroupWait *wait)
{
	Commit *commits;
	Failure failure;
	CommitsState state = commits_poll(wait->reader, &commits, &failure);

	wait->is_asking = state == COMMITS_PENDING;
	if (state != COMMITS_DONE)
		return;

	/* One with no offset has had no owner yet, so it counts even if it is empty. */
	wait->left = 0;
	for (int i = 0; i < wait->topic->partition_count; i++)
		wait->left += Max(wait->topic->partitions[commits[i].partition].end - commits[i].offset, 0);
}

static bool
is_settled_here(const GroupWait *wait)
{
	const Task *member;
	bool settled;
	ListCell *cell;

	task_lock(LW_SHARED);
	member = task_find(task_key(TASK_MEMBER, wait->stream->id));
	settled = member && member->assignment_is_valid && member->status.state == TASK_RUNNING;
	task_unlock();

	foreach (cell, assignment_list(wait->stream->id))
		settled &= ((const Assignment *) lfirst(cell))->state == ASSIGNMENT_RUNNING;
	return settled && journal_first_unit(wait->stream->id) > wait->last_unit;
}

bool
catch_up_group_is_done(GroupWait *wait, int64 *left)
{
	if (wait->is_asking && wait->topic)
		hear_of_commits(wait);
	else if (wait->is_asking)
		hear_of_ends(wait);
	if (!wait->is_asking && wait->left != 0 && clock_now() >= wait->ask_at)
		ask(wait);
	*left = wait->left;
	return wait->left == 0 && is_settled_here(wait);
}
