/*
 * prepared.h
 *		Keeps what was built from the catalog, until the catalog changes.
 */
#ifndef KAFKASTREAM_COMMON_PREPARED_H
#define KAFKASTREAM_COMMON_PREPARED_H

/* Start from zeros and `parent`, which must last as long as this struct is used. */
typedef struct Prepared
{
	MemoryContext parent;
	MemoryContext context; /* holds `value` */
	uint64 version;		   /* of the catalog, when building began */
	void *value;
} Prepared;

typedef void *(*PreparedBuilder)(const void *argument);

/*
 * Returns the value, calling `build` first if it is missing or out of date.  `build` runs in an
 * empty memory context of its own.  The result is good until the next call.
 *
 * Only the invalidations that this process has accepted count.  So a caller whose value describes a
 * table must lock that table first.
 */
extern void *prepared_get(Prepared *prepared, PreparedBuilder build, const void *argument);

/* Frees the value.  Call it when an error may have left the value half changed. */
extern void prepared_discard(Prepared *prepared);

/* A number that changes whenever a Prepared value becomes out of date.  It is never 0. */
extern uint64 prepared_catalog_version(void);

/* For a change that the catalog does not show, such as a cache of ours being emptied. */
extern void prepared_invalidate_all(void);

#endif
