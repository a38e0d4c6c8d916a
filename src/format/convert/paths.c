/*
 * paths.c
 *		Finds the values at several paths of a document, in one walk.
 *
 * The paths form a tree, so a container that many of them lead through is read once.  For
 * example, ["page", "url"] and ["page", "title"] share the branch "page", which has two branches.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/pg_list.h"

#include "format/convert/paths.h"

/* A node of the tree.  The root has no step. */
struct Paths
{
	const Value *step; /* that leads here */
	int64_t position;  /* what the step means in an array, or -1 */
	int first_column;  /* the first column whose path leads through here */
	List *columns;	   /* whose paths end here */
	List *branches;
	const Value *member; /* that the step names, during a walk */

	/* The branch that matched next in the last object.  Producers keep to one order of fields. */
	Paths *successor;
};

Paths *
paths_create(void)
{
	return palloc0(sizeof(Paths));
}

static bool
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
paths_add(Paths *paths, const Value *path, int column)
{
	value_foreach (step, path)
		paths = branch_for(paths, step, column);
	paths->columns = lappend_int(paths->columns, column);
}

static Paths *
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

/* Sets `member` in each branch that names a field of the object.  Returns false for rivals. */
static bool
match_object(const Paths *paths, const Value *object, PathRivals *rivals)
{
	Paths *previous = NULL;

	value_foreach (member, object)
	{
		Paths *branch = branch_named(paths, previous ? previous->successor : NULL, member);

		if (!branch)
			continue;
		if (branch->member)
		{
			*rivals = (PathRivals){branch->first_column, branch->member, member};
			return false;
		}
		branch->member = member;
		if (previous)
			previous->successor = branch;
		previous = branch;
	}
	return true;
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

static bool
walk(const Paths *paths, const Value *value, const Value **found, PathRivals *rivals)
{
	ListCell *cell;

	check_stack_depth();
	foreach (cell, paths->branches)
	{
		Paths *branch = lfirst(cell);

		branch->member = value->kind == VALUE_ARRAY	 ? element_at(value, branch->position)
						 : value->kind == VALUE_NULL ? value
													 : NULL;
	}
	if (value->kind == VALUE_OBJECT && !match_object(paths, value, rivals))
		return false;

	foreach (cell, paths->branches)
	{
		const Paths *branch = lfirst(cell);

		if (!branch->member)
			continue;
		arrive(branch, branch->member, found);
		if (branch->branches != NIL && !walk(branch, branch->member, found, rivals))
			return false;
	}
	return true;
}

bool
paths_follow(Paths *paths, const Value *root, const Value **found, PathRivals *rivals)
{
	arrive(paths, root, found);
	return root->kind == VALUE_NULL || walk(paths, root, found, rivals);
}
