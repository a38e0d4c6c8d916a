/*
 * sample.h
 *		A topic's sampled records, and the stream settings that have been worked out from them.
 */
#ifndef KAFKASTREAM_API_INFER_SAMPLE_H
#define KAFKASTREAM_API_INFER_SAMPLE_H

#include "common/failure.h"
#include "format/options.h"

/* Strings are in the database's encoding. */
typedef struct Sample
{
	List *records; /* Record */
	List *values;  /* the records that have a value */
	List *keys;	   /* the records that have a key */
	int partition_count;
	List *server_options;

	const char *format;		/* NULL if no format reads the values */
	const char *key_format; /* NULL if no format reads all keys */
	const char *envelope;
	StringInfoData options; /* the members of format_options, without the braces */
	StringInfoData notes;	/* SQL comments that explain the guesses */
} Sample;

/* Adds a comment.  Whatever the arguments hold, it stays a comment. */
extern void sample_note(Sample *sample, const char *format, ...) pg_attribute_printf(2, 3);

extern void sample_add_option(Sample *sample, const char *name, const char *json);

/* UTF-8 as a JSON string in the database's encoding, or NULL if jsonb could not hold it. */
extern char *sample_json_string(const char *bytes, int size);

/* The options of a stream with these settings, and with no format_options if `is_bare`. */
extern FormatOptions *sample_options(const Sample *sample, const char *format, const char *envelope,
									 bool is_bare);

typedef void (*SampleWork)(void *argument, const Record *record);

/*
 * Calls `work` for each record, in a memory context that is reset afterwards.  Returns how many
 * calls raised an error about the record, and puts the first in `failure` unless that is NULL.  It
 * gives up after more than `tolerated` of them.  Other errors, such as a registry that is down, are
 * raised again.
 */
extern int sample_try_each(List *records, SampleWork work, void *argument, int tolerated,
						   Failure *failure);

#endif
