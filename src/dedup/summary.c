/*
 * summary.c
 *		Says which closed segments of a shard may have an id.
 *
 * The summary has a mark for each entry of the closed segments: the entry's place and its segment.
 * An index with a row for each mark would cost as much as the packs have saved.  So the marks are
 * kept several hundred to a row, and the rows of a shard form a tree.  The root is for all places,
 * and each of a node's sixteen children is for a sixteenth of the node's places.
 *
 * New marks go to the root.  A node that overflows hands all of its marks to its children, which
 * may overflow in turn.  Each row that is written thus takes dozens of new marks.  To find a place
 * we read the nodes on its one path: three of them for a million ids, and five for a billion.  At
 * a billion, about one new id in a thousand shares its place with an old one, which costs a search.
 *
 * A row is never updated.  A changed node gets a new row with a higher key, and so does its parent,
 * which links to it.  The root is therefore the shard's last row, and a reader never meets the dead
 * rows that an old snapshot keeps.  Only the root says where the summary ends; in other rows the
 * columns end_segment and end_place are 0.
 *
 * A purge leaves the marks of the entries that it deletes.  They are dropped when their node is
 * next written; see merge_marks() and drop_stale_marks().
 *
 * The summary is derived from the entries, and is not dumped.  Without it, all segments are open.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "port/pg_bitutils.h"
#include "storage/bufmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "common/internal.h"
#include "dedup/pack.h"
#include "dedup/summary.h"

#define CHILD_BITS 4
#define CHILDREN (1 << CHILD_BITS)

/* A node holds from this many marks to twice as many, so that siblings do not overflow together. */
#define LEAST_CAPACITY 512

/* How many marks of a full leaf show whether it is worth checking them all. */
#define SAMPLE_MARKS 24

typedef enum Field
{
	FIELD_KEY,
	FIELD_END_SEGMENT,
	FIELD_END_PLACE,
	FIELD_BASE_SEGMENT,
	FIELD_COUNT,
	FIELD_NODE,
	FIELDS
} Field;

/* A node is for the places that differ from `first` only in their lowest `bits` bits. */
typedef struct Range
{
	int64 first;
	int bits;
} Range;

#define ALL_PLACES ((Range){0, DEDUP_PLACE_BITS})

/*
 * A node, as read from its row.  The column `node` holds two bytes, for the number of links and the
 * width of a segment.  Then come the links, the marks' places less range.first, and their segments
 * less base_segment.  A mark typically takes five or six bytes.
 */
typedef struct TreeNode
{
	int count;
	int link_count; /* 0 or CHILDREN */
	DedupLink links[CHILDREN];
	int place_width;
	int segment_width;
	int64 base_segment;
	const uint8 *places;
	const uint8 *segments;
} TreeNode;

#define NODE_HEADER 2

typedef struct Writer
{
	DedupSummary *summary;
	CatalogIndexState indexes;
	DedupMark end;
	int64 last_key;
	int64 oldest_segment; /* that has any entry */
} Writer;

/* Where this process last found each shard's root. */
static ItemPointerData root_hints[DEDUP_SHARDS];

static inline int
compare_marks(const DedupMark *a, const DedupMark *b)
{
	if (a->place != b->place)
		return a->place > b->place ? 1 : -1;
	return (a->segment > b->segment) - (a->segment < b->segment);
}

#define ST_SORT sort_marks
#define ST_ELEMENT_TYPE DedupMark
#define ST_COMPARE(a, b) compare_marks(a, b)
#define ST_SCOPE static
#define ST_DEFINE
#include "lib/sort_template.h"

Oid
dedup_summary_table(void)
{
	return get_relname_relid("dedup_summary", internal_schema());
}

/*
 * A trigger discards the summary when entries come by SQL.  If that trigger has been disabled, the
 * summary may lack them.  We can tell afterwards too, since ENABLE TRIGGER does not restore ALWAYS.
 */
bool
dedup_summary_is_suspect(const DedupShard *shard)
{
	const TriggerDesc *triggers = shard->table->trigdesc;

	for (int i = 0; triggers && i < triggers->numtriggers; i++)
	{
		if (triggers->triggers[i].tgenabled != TRIGGER_FIRES_ALWAYS &&
			strcmp(triggers->triggers[i].tgname, "discard_summary") == 0)
			return true;
	}
	return false;
}

DedupSummary
dedup_summary_open(DedupShard *shard, LOCKMODE mode)
{
	DedupSummary summary = {.shard = shard, .mode = mode};

	if (dedup_summary_is_suspect(shard))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("dedup ids may have been restored with triggers disabled"),
				errhint("Once the restore has ended, have a superuser run "
						"TRUNCATE kafkastream_internal.dedup_summary. It will be rebuilt."));
	summary.table = table_open(dedup_summary_table(), mode);
	summary.index = index_open(get_relname_relid("dedup_summary_pkey", internal_schema()), mode);
	summary.row = table_slot_create(summary.table, NULL);
	return summary;
}

void
dedup_summary_close(DedupSummary *summary)
{
	ExecDropSingleTupleTableSlot(summary->row);
	index_close(summary->index, summary->mode);
	table_close(summary->table, summary->mode == AccessShareLock ? AccessShareLock : NoLock);
}

/* Fetches the last row with a key from `low` to `high` into summary->row, if there is one. */
static bool
fetch_last_row(DedupSummary *summary, int64 low, int64 high)
{
	IndexScanDesc scan =
		compat_index_beginscan(summary->table, summary->index, summary->snapshot, 2);
	ScanKeyData keys[2];
	bool found;

	ScanKeyInit(&keys[0], 1, BTGreaterEqualStrategyNumber, F_INT8GE, Int64GetDatum(low));
	ScanKeyInit(&keys[1], 1, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(high));
	index_rescan(scan, keys, 2, NULL, 0);
	found = index_getnext_slot(scan, BackwardScanDirection, summary->row);
	index_endscan(scan);
	return found;
}

static Datum
field(const DedupSummary *summary, Field which)
{
	slot_getallattrs(summary->row);
	return summary->row->tts_values[which];
}

/* Fetches whatever row is at the hint into summary->row, if there is one. */
static bool
fetch_hinted_row(DedupSummary *summary, ItemPointerData hint)
{
	return ItemPointerIsValid(&hint) && ItemPointerGetBlockNumber(&hint) < summary->pages &&
		   table_tuple_fetch_row_version(summary->table, &hint, summary->snapshot, summary->row);
}

void
dedup_summary_read(DedupSummary *summary, Snapshot snapshot)
{
	int number = summary->shard->number;
	int64 low = DEDUP_HASH(number, 0);

	summary->snapshot = snapshot;
	summary->pages = RelationGetNumberOfBlocks(summary->table);

	/* A snapshot sees at most one root of a shard. */
	if (!(fetch_hinted_row(summary, root_hints[number]) &&
		  DEDUP_SHARD_OF(DatumGetInt64(field(summary, FIELD_KEY))) == number &&
		  DatumGetInt64(field(summary, FIELD_END_SEGMENT)) > 0) &&
		!fetch_last_row(summary, low, low + ((INT64CONST(1) << DEDUP_SHARD_SHIFT) - 1)))
		return;
	root_hints[number] = summary->row->tts_tid;
	summary->root = (DedupLink){DatumGetInt64(field(summary, FIELD_KEY)), summary->row->tts_tid};
	summary->end = (DedupMark){DatumGetInt64(field(summary, FIELD_END_PLACE)),
							   DatumGetInt64(field(summary, FIELD_END_SEGMENT))};
}

static void
report_damage(void)
{
	ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("a row of the dedup summary is missing or damaged"),
			errhint("Truncate kafkastream_internal.dedup_summary, and it will be rebuilt."));
}

static int
bytes_for(int bits)
{
	return (bits + BITS_PER_BYTE - 1) / BITS_PER_BYTE;
}

static size_t
node_size(const TreeNode *node)
{
	return NODE_HEADER + node->link_count * sizeof(DedupLink) +
		   (size_t) node->count * (node->place_width + node->segment_width);
}

/* Reads a node into summary->row.  Its marks last until the next is read; its links are copies. */
static void
read_node(DedupSummary *summary, DedupLink link, Range range, TreeNode *node)
{
	const bytea *stored;
	const uint8 *at;

	if (!(fetch_hinted_row(summary, link.hint) &&
		  DatumGetInt64(field(summary, FIELD_KEY)) == link.key) &&
		!fetch_last_row(summary, link.key, link.key))
		report_damage();

	stored = DatumGetByteaPP(field(summary, FIELD_NODE));
	at = (const uint8 *) VARDATA_ANY(stored);
	if (VARSIZE_ANY_EXHDR(stored) < NODE_HEADER)
		report_damage();
	node->link_count = *at++;
	node->segment_width = *at++;
	node->place_width = bytes_for(range.bits);
	node->count = DatumGetInt32(field(summary, FIELD_COUNT));
	node->base_segment = DatumGetInt64(field(summary, FIELD_BASE_SEGMENT));
	if (node->count < 0 || node->link_count > CHILDREN ||
		node_size(node) > VARSIZE_ANY_EXHDR(stored))
		report_damage();

	memcpy(node->links, at, node->link_count * sizeof(DedupLink));
	node->places = at + node->link_count * sizeof(DedupLink);
	node->segments = node->places + (size_t) node->count * node->place_width;
}

static inline int64
place_at(const TreeNode *node, Range range, int position)
{
	return range.first + dedup_get_number(node->places, position, node->place_width);
}

static inline int64
segment_at(const TreeNode *node, int position)
{
	return node->base_segment + dedup_get_number(node->segments, position, node->segment_width);
}

static Range
child_range(Range range, int child)
{
	return (Range){range.first + ((int64) child << (range.bits - CHILD_BITS)),
				   range.bits - CHILD_BITS};
}

static int
child_for(Range range, int64 place)
{
	return (int) ((place - range.first) >> (range.bits - CHILD_BITS));
}

typedef struct Finder
{
	DedupSummary *summary;
	const int64 *places;
	DedupMarkCallback callback;
	void *argument;
} Finder;

/* Looks for the places from position `from` until `until`, in a node and its descendants. */
static void
find_below(const Finder *finder, DedupLink link, Range range, int from, int until)
{
	TreeNode node;

	if (link.key == 0)
		return;
	read_node(finder->summary, link, range, &node);
	for (int i = from; i < until; i++)
	{
		int64 place = finder->places[i];

		/* Places are evenly spread, so a guess touches less memory than a binary search. */
		int at = (int) ((place - range.first) * node.count >> range.bits);

		while (at < node.count && place_at(&node, range, at) < place)
			at++;
		while (at > 0 && place_at(&node, range, at - 1) >= place)
			at--;
		for (; at < node.count && place_at(&node, range, at) == place; at++)
			finder->callback(i, segment_at(&node, at), finder->argument);
	}

	for (int next = from; node.link_count > 0 && from < until; from = next)
	{
		int child = child_for(range, finder->places[from]);

		while (next < until && child_for(range, finder->places[next]) == child)
			next++;
		find_below(finder, node.links[child], child_range(range, child), from, next);
	}
}

void
dedup_summary_find(DedupSummary *summary, const int64 *places, int count,
				   DedupMarkCallback callback, void *argument)
{
	find_below(&(Finder){summary, places, callback, argument}, summary->root, ALL_PLACES, 0, count);
}

/* Whether the index shows that the mark's entry is gone. */
static bool
is_stale(const Writer *writer, DedupMark mark)
{
	int64 place;

	dedup_shard_seek(writer->summary->shard, mark.segment, mark.place,
					 DEDUP_HOLDS_PACKS(mark.segment) ? DEDUP_LAST_PLACE : mark.place);
	return !dedup_shard_next(writer->summary->shard, &place);
}

/*
 * Merges a node's marks with fresh ones, and returns how many `merged` has.  Entries are mostly
 * purged oldest first, and their marks go here at no cost.  We also check a mark whose place has
 * come again, or an id that keeps expiring and returning would gather marks.
 */
static int
merge_marks(const Writer *writer, const TreeNode *node, Range range, const DedupMark *fresh,
			int fresh_count, DedupMark *merged)
{
	int count = 0;
	int next = 0;

	for (int i = 0; i < node->count; i++)
	{
		DedupMark old = {place_at(node, range, i), segment_at(node, i)};

		while (next < fresh_count && fresh[next].place < old.place)
			merged[count++] = fresh[next++];
		if (old.segment >= writer->oldest_segment &&
			!(next < fresh_count && fresh[next].place == old.place && is_stale(writer, old)))
			merged[count++] = old;
	}
	while (next < fresh_count)
		merged[count++] = fresh[next++];
	return count;
}

/*
 * Makes room in a full leaf, if a third of its marks are stale.  That happens when short-lived
 * entries are stored among long-lived ones.  Returns how many marks are left.
 */
static int
drop_stale_marks(const Writer *writer, DedupMark *marks, int count)
{
	int stale = 0;
	int kept = 0;

	for (int i = 0; i < SAMPLE_MARKS; i++)
		stale += is_stale(writer, marks[(size_t) i * (count / SAMPLE_MARKS)]);
	if (stale < SAMPLE_MARKS / 3)
		return count;

	for (int i = 0; i < count; i++)
	{
		if (!is_stale(writer, marks[i]))
			marks[kept++] = marks[i];
	}
	return kept;
}

/* Sets the node's base_segment and widths, so that the marks take as few bytes as they can. */
static void
choose_widths(TreeNode *node, Range range, const DedupMark *marks)
{
	int64 lowest = node->count > 0 ? marks->segment : 0;
	int64 highest = lowest;

	for (int i = 0; i < node->count; i++)
	{
		lowest = Min(lowest, marks[i].segment);
		highest = Max(highest, marks[i].segment);
	}
	node->base_segment = lowest;
	node->segment_width = bytes_for(pg_leftmost_one_pos64((highest - lowest) | 1) + 1);
	node->place_width = bytes_for(range.bits);
}

static bytea *
encode_node(TreeNode *node, Range range, const DedupMark *marks)
{
	bytea *stored;
	uint8 *places;
	uint8 *segments;

	choose_widths(node, range, marks);
	stored = palloc(VARHDRSZ + node_size(node));
	SET_VARSIZE(stored, VARHDRSZ + node_size(node));
	places = (uint8 *) VARDATA(stored);
	*places++ = (uint8) node->link_count;
	*places++ = (uint8) node->segment_width;
	memcpy(places, node->links, node->link_count * sizeof(DedupLink));
	places += node->link_count * sizeof(DedupLink);
	segments = places + (size_t) node->count * node->place_width;
	for (int i = 0; i < node->count; i++)
	{
		dedup_put_number(places, i, node->place_width, marks[i].place - range.first);
		dedup_put_number(segments, i, node->segment_width, marks[i].segment - node->base_segment);
	}
	return stored;
}

/* Inserts a row with the node's links and node->count marks. */
static DedupLink
write_node(Writer *writer, TreeNode *node, Range range, const DedupMark *marks)
{
	bytea *stored = encode_node(node, range, marks);
	DedupLink link = {++writer->last_key};
	DedupMark end = range.bits == DEDUP_PLACE_BITS ? writer->end : (DedupMark){0};
	Datum values[FIELDS] = {[FIELD_KEY] = Int64GetDatum(link.key),
							[FIELD_END_SEGMENT] = Int64GetDatum(end.segment),
							[FIELD_END_PLACE] = Int64GetDatum(end.place),
							[FIELD_BASE_SEGMENT] = Int64GetDatum(node->base_segment),
							[FIELD_COUNT] = Int32GetDatum(node->count),
							[FIELD_NODE] = PointerGetDatum(stored)};
	bool nulls[FIELDS] = {false};
	HeapTuple tuple = heap_form_tuple(RelationGetDescr(writer->summary->table), values, nulls);

	CatalogTupleInsertWithInfo(writer->summary->table, tuple, writer->indexes);
	link.hint = tuple->t_self;
	heap_freetuple(tuple);
	pfree(stored);
	return link;
}

static int
capacity_of(const Writer *writer, Range range)
{
	uint32 seed =
		(uint32) (range.first >> range.bits) * DEDUP_SHARDS + writer->summary->shard->number;

	/* A node for a single place cannot have children. */
	return range.bits == 0 ? INT_MAX : LEAST_CAPACITY + (int) (murmurhash32(seed) % LEAST_CAPACITY);
}

/* Adds sorted marks to a node, or creates it.  Returns the link to its new row. */
static DedupLink
add_below(Writer *writer, DedupLink link, Range range, const DedupMark *fresh, int fresh_count)
{
	int capacity = capacity_of(writer, range);
	TreeNode node = {0};
	DedupMark *marks;
	int count;

	if (link.key != 0)
		read_node(writer->summary, link, range, &node);
	marks = palloc((node.count + fresh_count) * sizeof(DedupMark));
	count = merge_marks(writer, &node, range, fresh, fresh_count, marks);
	if (link.key != 0)
		simple_heap_delete(writer->summary->table, &writer->summary->row->tts_tid);
	if (count > capacity && node.link_count == 0)
		count = drop_stale_marks(writer, marks, count);

	node.count = count > capacity ? 0 : count;
	for (int from = node.count, next = from; from < count; from = next)
	{
		int child = child_for(range, marks[from].place);

		while (next < count && child_for(range, marks[next].place) == child)
			next++;
		node.link_count = CHILDREN;
		node.links[child] = add_below(writer, node.links[child], child_range(range, child),
									  marks + from, next - from);
	}
	link = write_node(writer, &node, range, marks);
	pfree(marks);
	return link;
}

void
dedup_summary_add(DedupSummary *summary, DedupMark *marks, int count, DedupMark end)
{
	Writer writer = {.summary = summary,
					 .indexes = CatalogOpenIndexes(summary->table),
					 .end = end,
					 .last_key = Max(summary->root.key, DEDUP_HASH(summary->shard->number, 0)),
					 .oldest_segment = dedup_shard_next_segment(summary->shard, 0)};

	sort_marks(marks, count);
	summary->root = add_below(&writer, summary->root, ALL_PLACES, marks, count);
	summary->end = end;
	CatalogCloseIndexes(writer.indexes);
}
