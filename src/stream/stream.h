/*
 * stream.h
 *		Reads and writes stream definitions.
 */
#ifndef KAFKASTREAM_STREAM_STREAM_H
#define KAFKASTREAM_STREAM_STREAM_H

#include "access/htup.h"
#include "access/tupdesc.h"
#include "nodes/pg_list.h"
#include "utils/jsonb.h"

#include "common/failure.h"

typedef enum Ordering
{
	ORDERING_KEY,
	ORDERING_PARTITION,
	ORDERING_NONE
} Ordering;

typedef enum OnError
{
	ON_ERROR_STOP,
	ON_ERROR_DEAD_LETTER,
	ON_ERROR_HOLD_KEY
} OnError;

typedef enum OnLate
{
	ON_LATE_PROCESS,
	ON_LATE_DEAD_LETTER,
	ON_LATE_SKIP
} OnLate;

/* Settings that are not set are NULL or 0.  Durations are in microseconds. */
typedef struct Stream
{
	int32 id;
	char *name;
	Oid owner;
	char *search_path;

	char *server;
	char *topic;
	char *start_from;

	char *processor; /* schema-qualified */
	char *target;	 /* a schema-qualified table, or a quoted schema followed by ".*" */
	char *mode;
	char *forward_to;
	char *forward_server; /* NULL for `server` */
	char *dedup_by;
	int64 dedup_ttl;

	char *group_id;
	List *state_tables; /* of String, schema-qualified */
	char *upstream;

	int workers;
	Ordering ordering;
	char *order_by; /* NULL when it is the record's key */
	int batch_size;
	double rate_limit;

	OnError on_error;
	int max_attempts;
	int64 retry_delay;
	int64 timeout;

	char *format;
	char *key_format;
	char *envelope;
	Jsonb *format_options;

	char *filter;
	char *route_by;
	Jsonb *target_options;

	char *event_time; /* NULL exactly if the stream uses no time */
	int64 max_delay;
	int64 idle_after;
	OnLate on_late;
	char *on_watermark;
	char *on_timer;

	char *request; /* schema-qualified */
	char *request_server;
	int in_flight;
	int64 request_timeout;

	char *query;	/* set exactly if the stream is a window */
	char *row_type; /* schema-qualified */
	char *pre_aggregate;
	char *forward_format; /* as serialize() takes it; NULL for plain JSON */
	int64 gap;			  /* set for sessions */
	List *session_by;	  /* of String */

	/* Both are set for a stream of fixed windows, which has its own rule of lateness. */
	int64 window_size;
	int64 window_step;

	/* What the names of the processor and the tables meant when they were set; see accepted.c. */
	char *processor_signature;
	List *accepted_objects; /* of Oid */
	List *accepted_owners;	/* of String */
	bool accepts_any;		/* restored from a 0.1.0 dump, which has no such lists */
} Stream;

/* A definition as a row of its table, which is how the control calls change it. */
typedef struct StreamRow
{
	TupleDesc desc;
	Datum *values;
	bool *nulls;
} StreamRow;

/*
 * These return NULL when there is no such stream.  `lock` holds off other control calls, and adopts
 * a definition that is fresh from a dump or a template; see adopt_stream() in SQL.
 */
extern StreamRow *stream_row_by_name(const char *name, bool lock);
extern Stream *stream_by_id(int32 id);

/* The name of a stream, other than `except`, with that state table or in that group; or NULL. */
extern char *stream_keeping_table(const char *table, int32 except);
extern char *stream_in_group(const char *server, const char *group_id, int32 except);

/* A row of defaults, with no id yet. */
extern StreamRow *stream_row_defaults(void);

/* The column's index, or -1. */
extern int stream_row_column(const StreamRow *row, const char *name);

/* Sets a text column.  `value` may be NULL. */
extern void stream_row_set_text(StreamRow *row, const char *name, const char *value);

/* Sets a column to its default. */
extern void stream_row_reset(StreamRow *row, int column);

/* Stores the accepted objects (a list of Oid) and their owners' names (a list of String). */
extern void stream_row_set_accepted(StreamRow *row, List *objects, List *owners);

/* Raises an error for a setting that is out of its range. */
extern Stream *stream_from_row(const StreamRow *row);

/* Gives a new row an id that no stream has had, and returns it. */
extern int32 stream_reserve_id(StreamRow *row);

/* Returns the new id, or 0 if the name is taken. */
extern int32 stream_insert(StreamRow *row);
extern void stream_update(const StreamRow *row);
extern void stream_delete(int32 id);

/* Deletes what the stream's processes stored.  Call it under the fence. */
extern void stream_delete_state(int32 id);

/* Whether each partition has its own watermark, timers and windows, which then move with it. */
extern bool stream_keeps_time_apart(const Stream *stream);

/* A name for the stream that is the same on every server that runs it. */
extern const char *stream_shared_name(const Stream *stream);

/* The settings for the stream's decoders.  Raises an error unless the owner may use the server. */
extern struct FormatSettings *stream_format(const Stream *stream);

/* An interval in microseconds, with months of 30 days, and clamped to 1,000 years. */
extern int64 stream_duration(const Interval *interval);

static inline const char *
stream_forward_server(const Stream *stream)
{
	return stream->forward_server ? stream->forward_server : stream->server;
}

#endif
