/*
 * paths.h
 *		Finds the values at several paths of a document, in one walk.
 */
#ifndef KAFKASTREAM_FORMAT_CONVERT_PATHS_H
#define KAFKASTREAM_FORMAT_CONVERT_PATHS_H

#include "format/convert/convert.h"

typedef struct Paths Paths;

/* Field names and array positions, one after another. */
typedef struct Steps
{
	const Value *first;
	int count;
} Steps;

/* What a walk is given, and what it finds. */
typedef struct Walk
{
	Source *source;
	const Value **found; /* an element for each column */
	bool parses_strings; /* a path that leads into a string reads the string as JSON */
	List *parsed_strings;

	/* After a failure: two fields that match one step on the way to `column`. */
	int column;
	const Value *rivals[2];
} Walk;

/* The steps of a path as the user wrote it. */
static inline Steps
paths_steps(const Value *path)
{
	return (Steps) {path + 1, (int) path->size};
}

extern Paths *paths_create(void);

extern void paths_add(Paths *paths, Steps steps, int column, bool is_exact);

/*
 * Sets found[column] for each path that leads to a value, or to a null on the way, and leaves the
 * others alone.  Returns false if it meets rivals.
 */
extern bool paths_follow(Paths *paths, const Value *root, Walk *walk);

/* Follows a single path by the same rules.  Returns NULL if it leads nowhere; refuses rivals. */
extern const Value *paths_find(Source *source, const Value *root, Steps steps, bool parses_strings);

/* Whether a path starts with a step that a field of this name would match. */
extern bool paths_start_with(const Paths *paths, Span name);

/* Whether a path starts with a position, and so expects the root to be an array. */
extern bool paths_start_in_array(const Paths *paths);

#endif
