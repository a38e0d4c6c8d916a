/*
 * paths.c
 *		Finds the values at several paths of a document, in one walk.
 *
 * The paths form a tree, so a container that many of them lead through is read once.  For
 * example, ["page", "url"] and ["page", "title"] share the branch "page", which has two branches.
 *
 * A step matches a field as a column does: by its exact name, or else by a name that is alike.
 * A path that is added as exact matches only exact names.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/pg_list.h"

#include "format/convert/paths.h"
#include "format/embedded.h"
#include "format/names.h"
#include "format/placeholder.h"

/* A node of the tree.  The root has no step. */
struct Paths
{
	const Value *step; /* that leads here */
	int64_t position;  /* what the step means in an array, or -1 */
	int first_column;  /* the first column whose path leads through here */
	List *columns;	   /* whose paths end here */
	List *branches;
	bool takes_alike;	 /* some path through here is not exact */
	const Value *member; /* that the step names, during a walk */

	/* The branch that matched next in the last object.  Producers keep to one order of fields. */
	Paths *successor;
};

Paths *
paths_create(void)
{
	return palloc0(sizeof(Paths));
}

static inline bool
is_named(const Value *step, const char *name, uint32 size)
{
	return step->size == size && step->kind == VALUE_STRING &&
		   value_bytes_equal(step->bytes, name, size);
}

/* Finds or adds the branch for one step of a column's path. */
static Paths *
branch_for(Paths *paths, const Value *step, int column)
{
	Paths *branch;
	ListCell *cell;
	int64_t position = -1;

	if (!value_to_integer(step, &position))
		position = -1;
	foreach (cell, paths->branches)
	{
		branch = lfirst(cell);
		if (step->kind == VALUE_STRING
				? is_named(branch->step, step->bytes, step->size)
				: branch->step->kind != VALUE_STRING && branch->position == position)
			return branch;
	}
	branch = palloc(sizeof(Paths));
	*branch = (Paths){step, position, column};
	paths->branches = lappend(paths->branches, branch);
	return branch;
}

void
paths_add(Paths *paths, Steps steps, int column, bool is_exact)
{
	for (int i = 0; i < steps.count; i++)
	{
		paths = branch_for(paths, &steps.first[i], column);
		paths->takes_alike |= !is_exact;
	}
	paths->columns = lappend_int(paths->columns, column);
}

static bool
is_alike(const Paths *branch, Span name)
{
	if (!branch->takes_alike)
		return is_named(branch->step, name.bytes, name.size);
	return branch->step->kind == VALUE_STRING && names_alike(span_of_value(branch->step), name);
}

bool
paths_start_with(const Paths *paths, Span name)
{
	ListCell *cell;

	foreach (cell, paths->branches)
	{
		if (is_alike(lfirst(cell), name))
			return true;
	}
	return false;
}

bool
paths_start_in_array(const Paths *paths)
{
	ListCell *cell;

	foreach (cell, paths->branches)
	{
		if (((Paths *) lfirst(cell))->position >= 0)
			return true;
	}
	return false;
}

static inline Paths *
branch_named(const Paths *paths, Paths *guess, const Value *member)
{
	ListCell *cell;

	if (guess && is_named(guess->step, member->name, member->name_size))
		return guess;
	foreach (cell, paths->branches)
	{
		if (is_named(((Paths *) lfirst(cell))->step, member->name, member->name_size))
			return lfirst(cell);
	}
	return NULL;
}

static bool
claim(Paths *branch, const Value *member, Walk *walk)
{
	if (branch->member)
	{
		walk->column = branch->first_column;
		walk->rivals[0] = branch->member;
		walk->rivals[1] = member;
		return false;
	}
	branch->member = member;
	return true;
}

/* For the branches that no field has the exact name of.  A field that has one is already taken. */
static bool
match_alike(const Paths *paths, const Value *object, Walk *walk)
{
	ListCell *cell;

	foreach (cell, paths->branches)
	{
		Paths *branch = lfirst(cell);

		if (branch->member || !branch->takes_alike)
			continue;
		CHECK_FOR_INTERRUPTS();
		value_foreach (member, object)
		{
			if (is_alike(branch, names_of_field(member)) && !branch_named(paths, NULL, member) &&
				!claim(branch, member, walk))
				return false;
		}
	}
	return true;
}

/* Sets `member` in each branch that names a field of the object.  Returns false for rivals. */
static bool
match_object(const Paths *paths, const Value *object, Walk *walk)
{
	Paths *previous = NULL;
	int matched = 0;

	value_foreach (member, object)
	{
		Paths *branch = branch_named(paths, previous ? previous->successor : NULL, member);

		if (!branch)
			continue;
		if (!claim(branch, member, walk))
			return false;
		matched++;
		if (previous)
			previous->successor = branch;
		previous = branch;
	}
	return matched == list_length(paths->branches) || matched == (int) object->size ||
		   match_alike(paths, object, walk);
}

static const Value *
element_at(const Value *array, int64_t position)
{
	if (position < 0 || position >= array->size)
		return NULL;
	value_foreach (element, array)
	{
		if (position-- == 0)
			return element;
	}
	return NULL;
}

/* Gives the value to the columns whose paths end at this node. */
static inline void
arrive(const Paths *paths, const Value *value, const Value **found)
{
	ListCell *cell;

	foreach (cell, paths->columns)
		found[lfirst_int(cell)] = value;
}

/* What a string holds, for a path that leads into it. */
static const Value *
enter_string(const Value *string, Walk *walk)
{
	static const Value null = {.kind = VALUE_NULL, .span = 1};
	const char *spelled_null = walk->source->options->json_null;

	walk->parsed_strings = lappend(walk->parsed_strings, (Value *) string);
	if (spelled_null && value_equals(string, spelled_null))
		return &null;
	return embedded_parse(walk->source, string);
}

/* If Debezium has not sent a column of JSON, it has not sent the fields inside it either. */
static bool
is_unsent(const FormatOptions *options, const Value *string)
{
	return (options_is_from_connect(options) || options->unavailable_value_stated) &&
		   placeholder_matches(options, string);
}

static bool
descend(const Paths *paths, const Value *value, Walk *walk)
{
	bool holds_json =
		value_is_text(value) && (walk->parses_strings || value->logical == LOGICAL_JSON);
	bool unsent = holds_json && is_unsent(walk->source->options, value);
	ListCell *cell;

	check_stack_depth();
	if (holds_json && !unsent)
		value = enter_string(value, walk);
	foreach (cell, paths->branches)
	{
		Paths *branch = lfirst(cell);

		branch->member = value->kind == VALUE_ARRAY			   ? element_at(value, branch->position)
						 : value->kind == VALUE_NULL || unsent ? value
															   : NULL;
	}
	if (value->kind == VALUE_OBJECT && !match_object(paths, value, walk))
		return false;

	foreach (cell, paths->branches)
	{
		const Paths *branch = lfirst(cell);

		if (!branch->member)
			continue;
		arrive(branch, branch->member, walk->found);
		if (branch->branches != NIL && !descend(branch, branch->member, walk))
			return false;
	}
	return true;
}

bool
paths_follow(Paths *paths, const Value *root, Walk *walk)
{
	arrive(paths, root, walk->found);
	return root->kind == VALUE_NULL || paths->branches == NIL || descend(paths, root, walk);
}

const Value *
paths_find(Source *source, const Value *root, Steps steps, bool parses_strings)
{
	const Value *found = NULL;
	Walk walk = {source, &found, parses_strings};
	Paths *paths;

	if (steps.count == 0 || root->kind == VALUE_NULL)
		return root;
	paths = paths_create();
	paths_add(paths, steps, 0, false);
	if (!paths_follow(paths, root, &walk))
		ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION),
				errmsg("fields \"%s\" and \"%s\" both match one step of a path",
					   convert_printable(walk.rivals[0]->name, walk.rivals[0]->name_size),
					   convert_printable(walk.rivals[1]->name, walk.rivals[1]->name_size)),
				errhint("Send only one of them, or write the exact name in the path."));
	return found;
}
