/*
 * paths.h
 *		Finds the values at several paths of a document, in one walk.
 */
#ifndef KAFKASTREAM_FORMAT_CONVERT_PATHS_H
#define KAFKASTREAM_FORMAT_CONVERT_PATHS_H

#include "format/value.h"

typedef struct Paths Paths;

/* Two fields of one name on the way to `column`. */
typedef struct PathRivals
{
	int column;
	const Value *first;
	const Value *second;
} PathRivals;

extern Paths *paths_create(void);

/* `path` is an array of field names and array positions. */
extern void paths_add(Paths *paths, const Value *path, int column);

/*
 * Sets found[column] for each path that leads to a value, or to a null on the way, and leaves the
 * others alone.  Returns false if it meets rivals.
 */
extern bool paths_follow(Paths *paths, const Value *root, const Value **found, PathRivals *rivals);

#endif
