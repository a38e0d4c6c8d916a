/*
 * pipeline.h
 *		Runs records through a stream's stages, in the current transaction.
 */
#ifndef KAFKASTREAM_WORKER_PIPELINE_H
#define KAFKASTREAM_WORKER_PIPELINE_H

#include "format/decoder.h"
#include "stream/progress.h"
#include "stream/stream.h"

typedef struct PipelineResult
{
	int done;		/* the first so many records; all, unless `progress` cut the batch short */
	int duplicates; /* among those */
} PipelineResult;

/* What pipeline_enter() changed. */
typedef struct PipelineSession
{
	Oid user;
	int security;
	int guc_level;
} PipelineSession;

/*
 * The rest must run as the stream's owner, with its search_path and an active snapshot.  Consumers
 * and workers are connected that way; any other session brackets its calls with these two.  An
 * abort leaves too.
 */
extern PipelineSession pipeline_enter(const Stream *stream);
extern void pipeline_leave(const PipelineSession *session);

/* The value for the search_path setting. */
extern char *pipeline_search_path(const Stream *stream);

/* Checks that the owner may use the stream's server. */
extern FormatSettings *pipeline_format(const Stream *stream);

/* Raises an error, with a hint, for whatever would keep every record from running. */
extern void pipeline_check(const Stream *stream);

extern PipelineResult pipeline_run(const Stream *stream, const Record *const *records, int count,
								   Progress *progress);

/* Whether pipeline_run() is somewhere up the stack. */
extern bool pipeline_is_running(void);

#endif
