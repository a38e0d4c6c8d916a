/*
 * release.c
 *		Queues the timers and the watermark calls that time has made due.
 *
 * The consumer keeps no timers in memory, only the earliest time at which each clock may have one.
 * When the committed watermark or the wall clock passes that time, we walk through the table's
 * index from there, and queue an item for each key that we meet.  The item says no more than "fire
 * this key's timers before 10:05", so a stale item does nothing.  A walk pauses while many items
 * are unfinished, which bounds our memory however many timers are due.
 *
 * With every answer, a worker tells us the earliest timer that it has written.  If the walk has
 * passed that time already, the next walk starts there.  Other sessions write timers only under the
 * fence, so a new consumer follows, whose first walk starts at the beginning.
 *
 * A watermark call is an item too.  It has no key, and there is one at a time.  It waits for the
 * event timers in its stretch of time, so that it sees what on_timer has done in that time.  It
 * does not wait for timers before its start, or records that keep setting those could hold it up
 * for ever.
 *
 * Each timeline has its own walks and calls.  In a group, its items belong to its partition.
 */
#include "postgres.h"

#include "lib/ilist.h"
#include "utils/hsearch.h"
#include "utils/timestamp.h"

#include "consumer/dispatch.h"
#include "consumer/placement.h"
#include "consumer/release.h"
#include "consumer/retry.h"
#include "time/watermark_call.h"

/* Unfinished items take at most a quarter of the buffer. */
#define MAX_ITEMS 32768
#define BYTES_PER_ITEM 256

/* Wall timers that come due this close together share a walk. */
#define WALL_INTERVAL MILLISECONDS(5)

/* feed() can give a stage work without our knowing, so its Advance.next counts only this long. */
#define NEXT_CALL_LIFE SECONDS(60)

/* What follows the WorkItem of a key.  That of a watermark call has nothing behind it. */
typedef struct KeyItem
{
	dlist_node node;
	DueKey key;
	TimestampTz awaited; /* its first timer that a call must wait for, or DT_NOEND */
	bool is_waiting;	 /* it has not been sent yet, and is in its clock's table */
} KeyItem;

typedef struct WaitingKey
{
	uint64 hash;
	KeyItem *item;
} WaitingKey;

typedef struct Clock
{
	DueWalk walk;
	TimestampTz
		next; /* no timer is before this, but for those that have an item or are walked to */
	TimestampTz goal;
	HTAB *waiting; /* of WaitingKey, so that a key with many timers gets one item */
} Clock;

typedef struct Release
{
	int item_count; /* in all timelines */
	bool makes_calls;
	bool calls_for_each_record;
} Release;

typedef struct ReleaseLine
{
	Clock clocks[TIMER_CLOCKS];
	dlist_head items; /* of KeyItem, the oldest first */
	int item_count;
	Instant wall_walk_at;

	const WorkItem *call; /* unfinished, or NULL */
	TimestampTz called_to;
	TimestampTz asked_to;	 /* where the unfinished or the next call ends, if above called_to */
	TimestampTz next_call;	 /* no call is needed before the watermark gets there */
	int64 committed_at_call; /* unless records have been committed since */
	Instant called_at;
} ReleaseLine;

Release *
release_create(const Consumer *consumer)
{
	const Stream *stream = consumer->stream;
	Release *release;

	if (!stream->on_timer && !pipeline_follows_watermark(stream))
		return NULL;
	release = consumer_allocate(sizeof(Release));
	release->makes_calls = pipeline_follows_watermark(stream);
	return release;
}

void
release_open(const Consumer *consumer, Timeline *timeline)
{
	const Stream *stream = consumer->stream;
	HASHCTL table = {.keysize = sizeof(uint64), .entrysize = sizeof(WaitingKey)};
	ReleaseLine *line;

	if (!consumer->release)
		return;
	if (!timeline->release)
		timeline->release = consumer_allocate(sizeof(ReleaseLine));
	line = timeline->release;
	*line = (ReleaseLine){.next_call = DT_NOBEGIN};
	dlist_init(&line->items);
	for (TimerClock clock = 0; clock < TIMER_CLOCKS; clock++)
	{
		line->clocks[clock].next = stream->on_timer ? DT_NOBEGIN : DT_NOEND;
		line->clocks[clock].goal = DT_NOBEGIN;
		if (stream->on_timer)
			line->clocks[clock].waiting =
				hash_create("kafkastream due keys", 64, &table, HASH_ELEM | HASH_BLOBS);
	}
	line->asked_to = line->called_to = watermark_call_reached(stream->id, timeline->partition);
}

void
release_close(const Consumer *consumer, Timeline *timeline)
{
	if (!consumer->release)
		return;
	consumer->release->item_count -= timeline->release->item_count;
	for (TimerClock clock = 0; clock < TIMER_CLOCKS; clock++)
		hash_destroy(timeline->release->clocks[clock].waiting);
}

static KeyItem *
key_item_of(const WorkItem *item)
{
	Assert(item->offset == ITEM_NO_OFFSET && item->key != ITEM_UNORDERED);
	return (KeyItem *) (item + 1);
}

static WorkItem *
submit(Consumer *consumer, const Timeline *timeline, uint64 key, size_t payload)
{
	WorkItem *item = scheduler_allocate(consumer->scheduler, payload);

	item->key = key;
	item->offset = ITEM_NO_OFFSET;
	item->partition = timeline->partition == WHOLE_STREAM ? ITEM_NO_PARTITION : timeline->partition;
	item->alone = key == ITEM_UNORDERED;
	scheduler_track(consumer->scheduler, item);
	scheduler_submit(consumer->scheduler, item);
	return item;
}

/* `awaited` is for a key whose first timer is too early to be awaited, while a later one is not. */
static void
queue_key(Consumer *consumer, const Timeline *timeline, const DueKey *key, TimestampTz awaited)
{
	ReleaseLine *line = timeline->release;
	bool found;
	WaitingKey *waiting =
		hash_search(line->clocks[key->clock].waiting, &key->hash, HASH_ENTER, &found);

	if (key->from >= (line->call ? line->asked_to : line->called_to))
		awaited = key->from;
	if (found)
	{
		waiting->item->key.from = Min(waiting->item->key.from, key->from);
		waiting->item->key.until = Max(waiting->item->key.until, key->until);
		waiting->item->awaited = Min(waiting->item->awaited, awaited);
		return;
	}
	waiting->item = key_item_of(submit(consumer, timeline, key->hash, sizeof(KeyItem)));
	*waiting->item = (KeyItem){.key = *key, .awaited = awaited, .is_waiting = true};
	dlist_push_tail(&line->items, &waiting->item->node);
	line->item_count++;
	consumer->release->item_count++;
}

/* Starts a walk if the clock has passed a timer, and takes a step if there is room for that. */
static void
walk_clock(Consumer *consumer, const Timeline *timeline, TimerClock which, TimestampTz now)
{
	ReleaseLine *line = timeline->release;
	Clock *clock = &line->clocks[which];
	int most = (int) Min(consumer_queue_bytes() / 4 / BYTES_PER_ITEM, MAX_ITEMS);
	int step = Max(most / 8, 1);
	DueKey *keys;
	int count;

	if (due_walk_has_ended(&clock->walk))
	{
		if (clock->next >= now)
			return;
		clock->walk = DUE_WALK(which, clock->next, now);
		clock->next = DT_NOEND;
	}

	/* Room comes when a batch ends, which starts another round. */
	if (consumer->release->item_count + step > most)
		return;
	keys = palloc(step * sizeof(DueKey));
	consumer_begin(consumer);
	count = timer_table_walk(consumer->stream->id, timeline->partition, &clock->walk, keys, step);
	consumer_commit(consumer);

	for (int i = 0; i < count; i++)
		queue_key(consumer, timeline, &keys[i], DT_NOEND);
	if (due_walk_has_ended(&clock->walk))
		clock->next = Min(clock->next, clock->walk.at);
	consumer_wake_by(consumer, consumer->now);
}

static void
walk_wall_clock(Consumer *consumer, const Timeline *timeline)
{
	ReleaseLine *line = timeline->release;
	const Clock *clock = &line->clocks[TIMER_WALL];
	TimestampTz now = GetCurrentTimestamp();

	if (due_walk_has_ended(&clock->walk))
	{
		/* The wall clock can be set, so we look at it again within a second. */
		if (clock->next >= now)
		{
			if (clock->next != DT_NOEND)
				consumer_wake_by(consumer, consumer->now + Min(clock->next - now + 1, SECONDS(1)));
			return;
		}
		if (!consumer_is_due(consumer, line->wall_walk_at))
			return;
		line->wall_walk_at = consumer->now + WALL_INTERVAL;
	}
	walk_clock(consumer, timeline, TIMER_WALL, now);
}

/* Whether the timers before `until` are done: all of them, or those that a call waits for. */
static bool
have_fired(ReleaseLine *line, TimerClock which, TimestampTz until, bool for_call)
{
	const Clock *clock = &line->clocks[which];
	dlist_iter each;

	if (clock->next < until || (!due_walk_has_ended(&clock->walk) && clock->walk.at < until))
		return false;
	dlist_foreach (each, &line->items)
	{
		const KeyItem *item = dlist_container(KeyItem, node, each.cur);

		if (item->key.clock == which && (for_call ? item->awaited : item->key.from) < until)
			return false;
	}
	return true;
}

static bool
needs_call(const Consumer *consumer, const Timeline *timeline)
{
	const ReleaseLine *line = timeline->release;

	if (!consumer->release->makes_calls || line->call || timeline->watermark <= line->called_to)
		return false;
	return timeline->watermark >= line->next_call ||
		   dispatch_state(consumer).committed != line->committed_at_call ||
		   consumer->now - line->called_at > NEXT_CALL_LIFE;
}

static void
run_timeline(Consumer *consumer, const Timeline *timeline)
{
	ReleaseLine *line = timeline->release;

	if (consumer->stream->on_timer)
	{
		walk_clock(consumer, timeline, TIMER_EVENT, timeline->watermark);
		walk_wall_clock(consumer, timeline);
	}
	if (!needs_call(consumer, timeline))
		return;

	/* The call's end stays put while it waits, or a moving watermark could hold it up for ever. */
	if (line->asked_to <= line->called_to)
		line->asked_to = timeline->watermark;
	if (have_fired(line, TIMER_EVENT, line->asked_to, true))
		line->call = submit(consumer, timeline, ITEM_UNORDERED, 0);
}

void
release_run(Consumer *consumer)
{
	ListCell *cell;

	/*
	 * A seek may be about to drop the timers, and to take the watermark back.  In a group it
	 * cannot, and it may wait for ever, if its partition has moved to another server.
	 */
	if (!consumer->release || (consumer->whole_timeline && placement_has_seeks(consumer)))
		return;
	foreach (cell, consumer->timelines)
		run_timeline(consumer, lfirst(cell));
}

void
release_pack(Consumer *consumer, int32 partition, WorkItem *first, int count, DueBatch *batch)
{
	const Timeline *timeline = timeline_of(consumer, partition);
	ReleaseLine *line = timeline->release;
	const SetAside *set_aside = count > 0 ? retry_set_aside_for(first) : NULL;
	WorkItem *item = first;

	batch->count = count;
	batch->partition = timeline->partition;
	batch->is_call = count > 0 && first->key == ITEM_UNORDERED;
	batch->sets_aside = set_aside != NULL;
	if (set_aside)
		batch->set_aside = *set_aside;
	if (batch->is_call)
	{
		batch->advance.to = line->asked_to;
		line->committed_at_call = dispatch_state(consumer).committed;
		line->called_at = consumer->now;
		return;
	}

	for (int i = 0; i < count; i++, item = item->next)
	{
		KeyItem *queued = key_item_of(item);

		if (queued->is_waiting && timeline->is_open)
			(void) hash_search(line->clocks[queued->key.clock].waiting, &item->key, HASH_REMOVE,
							   NULL);
		queued->is_waiting = false;

		/* The key's records may have set earlier timers since the walk met it. */
		batch->keys[i] = queued->key;
		batch->keys[i].from = DT_NOBEGIN;
		batch->keys[i].may_be_held = item->held;
	}
}

void
release_take_answer(Consumer *consumer, WorkItem *first, const DueBatch *batch)
{
	const Timeline *timeline = timeline_of(consumer, batch->partition);
	ReleaseLine *line = timeline->release;
	WorkItem *item = first;

	consumer->release->calls_for_each_record |= batch->calls_for_each_record;
	if (!timeline->is_open)
		return;
	for (TimerClock clock = 0; clock < TIMER_CLOCKS; clock++)
		line->clocks[clock].next = Min(line->clocks[clock].next, batch->earliest[clock]);

	if (batch->is_call && batch->done > 0)
	{
		line->call = NULL;
		line->called_to = batch->advance.to;
		line->next_call = batch->advance.to < line->asked_to ? DT_NOBEGIN : batch->advance.next;
		return;
	}

	/* A key with more timers gets a new item, so that its records and other keys have a turn. */
	for (int i = 0; i < batch->done; i++, item = item->next)
	{
		KeyItem *queued = key_item_of(item);
		DueKey rest = batch->keys[i];

		dlist_delete(&queued->node);
		line->item_count--;
		consumer->release->item_count--;
		if (rest.from == DT_NOBEGIN)
			rest.from = queued->key.from;
		if (rest.from < rest.until)
			queue_key(consumer, timeline, &rest, queued->awaited);
	}
}

bool
release_calls_for_each_record(const Consumer *consumer)
{
	return consumer->release->calls_for_each_record;
}

void
release_name_item(const WorkItem *item, Failure *failure)
{
	int32 kind = ADDRESS_WATERMARK_CALL;

	if (item->key != ITEM_UNORDERED)
		kind =
			key_item_of(item)->key.clock == TIMER_WALL ? ADDRESS_WALL_TIMER : ADDRESS_EVENT_TIMER;
	failure_name_record(failure, "", kind, (int64) item->key);
}

void
release_set_goal(Consumer *consumer)
{
	ListCell *cell;

	if (!consumer->release)
		return;
	foreach (cell, consumer->timelines)
	{
		const Timeline *timeline = lfirst(cell);

		timeline->release->clocks[TIMER_EVENT].goal = timeline->watermark;
		timeline->release->clocks[TIMER_WALL].goal = GetCurrentTimestamp();
	}
	consumer_wake_by(consumer, consumer->now);
}

static bool
has_reached_goal(const Consumer *consumer, const Timeline *timeline)
{
	ReleaseLine *line = timeline->release;

	if (line->called_to < line->clocks[TIMER_EVENT].goal &&
		(line->call || needs_call(consumer, timeline)))
		return false;
	return have_fired(line, TIMER_EVENT, line->clocks[TIMER_EVENT].goal, false) &&
		   have_fired(line, TIMER_WALL, line->clocks[TIMER_WALL].goal, false);
}

bool
release_has_reached_goal(const Consumer *consumer)
{
	ListCell *cell;

	foreach (cell, consumer->release ? consumer->timelines : NIL)
	{
		if (!has_reached_goal(consumer, lfirst(cell)))
			return false;
	}
	return true;
}
