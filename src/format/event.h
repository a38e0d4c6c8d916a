/*
 * event.h
 *		A parsed value as change events, whichever tool captured the changes.
 */
#ifndef KAFKASTREAM_FORMAT_EVENT_H
#define KAFKASTREAM_FORMAT_EVENT_H

#include "format/convert/convert.h"

typedef enum EventKind
{
	EVENT_WRITE, /* an insert, an update, or a row of a snapshot */
	EVENT_DELETE,
	EVENT_TRUNCATE,
	EVENT_NONE /* a heartbeat, DDL, or the marker of a transaction or a snapshot */
} EventKind;

/* What it means that a row has no field for a column. */
typedef enum Omission
{
	OMISSION_UNKNOWN,	/* the source may have no such column */
	OMISSION_UNCHANGED, /* the row holds only the fields that an update changed */
	OMISSION_REMOVED	/* the row is a whole document, which no longer has the field */
} Omission;

/* One change to one row.  The rows are objects, or NULL if the event does not have them. */
typedef struct Event
{
	EventKind kind;
	const Value *whole; /* the value that holds the event */
	const Value *before;
	const Value *after;
	Omission before_omits;
	Omission after_omits;
	bool is_mongodb;
	bool is_insert; /* the event says that the row is new, or that it is from a snapshot */

	/* Fields of `before` outside the source's key may be zeros that stand for unknown values. */
	bool before_may_be_padded;

	/* For a value that lists several rows: how many follow this event, and where they start. */
	uint32 remaining;
	const Value *next_row;
	const Value *next_old;
} Event;

/*
 * Returns the first event in a value of the source's document, by the stream's envelope.  Raises an
 * error if the value is not in that envelope.
 *
 * The document may be rewritten, so the caller must use `whole` from then on, and not `value`.  The
 * events point into the current memory context.
 */
extern Event event_first(Source *source, const Record *record, const Value *value);

/* Moves on to the value's next event.  Returns false after the last. */
extern bool event_next(Event *event);

/* Whether the envelope, and not the source, added this field to a row. */
extern bool event_is_metadata(const FormatOptions *options, const Value *field);

/* Whether a field of this name can be the sign of an envelope, for event_recognize(). */
extern bool event_is_sign(const char *name, size_t size);

/* An envelope that was found around a value. */
typedef struct Recognized
{
	const char *what;		/* for a message, or NULL if the value is a plain row */
	const char *envelope;	/* the setting that reads it, or NULL if none does */
	const Value *fields[2]; /* the fields that hold its rows or mark a delete; NULL if absent */
	const Value *payload;	/* if a Connect schema is around it all */
} Recognized;

/* Looks for a well-known envelope around an object that the stream takes for a row. */
extern Recognized event_recognize(const Value *object);

#endif
