/*
 * failure.h
 *		An error, flattened so that it can cross processes and be stored, and sorted by kind.
 */
#ifndef KAFKASTREAM_COMMON_FAILURE_H
#define KAFKASTREAM_COMMON_FAILURE_H

#include "datatype/timestamp.h"

/* Kafka's limit on a topic's name, and the terminator. */
#define TOPIC_NAME_SIZE 250
#define FAILURE_MESSAGE_SIZE 2048

/* The record needs a new table or column.  Its worker makes that, and runs the record again. */
#define ERRCODE_KS_MUST_EVOLVE MAKE_SQLSTATE('K', 'S', '0', '0', '5')

/* The records that reached the processor are not those that `request` had.  They start afresh. */
#define ERRCODE_KS_ASK_AGAIN MAKE_SQLSTATE('K', 'S', '0', '0', '7')

typedef enum FailureKind
{
	FAILURE_NONE,
	FAILURE_CONTENTION,	 /* run again; counts no attempt */
	FAILURE_ENVIRONMENT, /* not the record's fault; retry for ever */
	FAILURE_RECORD,		 /* retry up to max_attempts, then follow on_error */
	FAILURE_FINAL		 /* follow on_error at once */
} FailureKind;

typedef struct RecordAddress
{
	char topic[TOPIC_NAME_SIZE];
	int32 partition;
	int64 offset;
} RecordAddress;

/* Work that is no record has one of these as its partition.  A timer's offset is its key's hash. */
#define ADDRESS_EVENT_TIMER (-1)
#define ADDRESS_WALL_TIMER (-2)
#define ADDRESS_WATERMARK_CALL (-3)

typedef struct Failure
{
	FailureKind kind;
	int sqlstate;
	int attempts;
	TimestampTz at;
	bool has_record;
	RecordAddress record;
	char message[FAILURE_MESSAGE_SIZE]; /* with detail and hint, valid in the database's encoding */
} Failure;

/* Copies the error into `failure`, and chooses the kind from its SQLSTATE. */
extern void failure_from_error(Failure *failure, const ErrorData *error);

/* For trouble that we find ourselves; its kind is FAILURE_ENVIRONMENT.  `hint` may be NULL. */
extern void failure_set(Failure *failure, int sqlstate, const char *hint, const char *format, ...)
	pg_attribute_printf(4, 5);

/* Says which record the failure is about. */
extern void failure_name_record(Failure *failure, const char *topic, int32 partition, int64 offset);

/* Raises the failure as an error, with `prefix` before its message unless that is NULL. */
extern _Noreturn void failure_raise(const Failure *failure, const char *prefix);

/* Writes the failure to the server log.  `outcome` completes "stream x ...", as in "will retry". */
extern void failure_log(const Failure *failure, const char *stream, const char *outcome);

#endif
