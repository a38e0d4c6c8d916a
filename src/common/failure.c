/*
 * failure.c
 *		An error, flattened so that it can cross processes and be stored, and sorted by kind.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/timestamp.h"

#include "common/failure.h"
#include "common/record.h"

/* Any one part is cut to this, so that a long value quoted in it leaves room for the hint. */
#define PART_SIZE 600

static FailureKind
classify(const ErrorData *error)
{
	switch (error->sqlerrcode)
	{
		case ERRCODE_T_R_DEADLOCK_DETECTED:
		case ERRCODE_T_R_SERIALIZATION_FAILURE:
		case ERRCODE_LOCK_NOT_AVAILABLE:
			return FAILURE_CONTENTION;

		case ERRCODE_KS_BAD_RECORD:
			return FAILURE_FINAL;

		case ERRCODE_KS_RETRY_FOREVER:
		case ERRCODE_READ_ONLY_SQL_TRANSACTION:
		case ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE:
		case ERRCODE_OBJECT_IN_USE:
		case ERRCODE_SEQUENCE_GENERATOR_LIMIT_EXCEEDED:
		case ERRCODE_DATA_CORRUPTED:
		case ERRCODE_INDEX_CORRUPTED:
			return FAILURE_ENVIRONMENT;

		case ERRCODE_CHECK_VIOLATION:
			/* A missing table partition has no code of its own, and its message is translated. */
			if (error->funcname && strcmp(error->funcname, "ExecFindPartition") == 0)
				return FAILURE_ENVIRONMENT;
			return FAILURE_RECORD;

		case ERRCODE_SYNTAX_ERROR:
			/* Also raised by the input functions of tsvector, jsonpath and others. */
			return FAILURE_RECORD;

		default:
			break;
	}

	switch (ERRCODE_TO_CATEGORY(error->sqlerrcode))
	{
		case ERRCODE_CONNECTION_EXCEPTION:
		case ERRCODE_INVALID_AUTHORIZATION_SPECIFICATION:
		case ERRCODE_INVALID_CATALOG_NAME:
		case ERRCODE_INVALID_SCHEMA_NAME:
		case ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION:
		case ERRCODE_INSUFFICIENT_RESOURCES:
		case ERRCODE_OPERATOR_INTERVENTION:
		case ERRCODE_SYSTEM_ERROR:
		case ERRCODE_CONFIG_FILE_ERROR:
		case ERRCODE_FDW_ERROR:
			return FAILURE_ENVIRONMENT;
		default:
			return FAILURE_RECORD;
	}
}

/* Messages quote records and brokers, so they can hold any bytes, and cutting splits characters. */
static void
make_valid(char *message)
{
	int left = (int) strlen(message);

	for (;;)
	{
		int valid = pg_encoding_verifymbstr(GetDatabaseEncoding(), message, left);

		if (valid == left)
			return;
		message[valid] = '?';
		message += valid + 1;
		left -= valid + 1;
	}
}

static void
append_part(Failure *failure, const char *label, const char *part, int most)
{
	size_t used = strlen(failure->message);

	if (part)
		snprintf(failure->message + used, sizeof(failure->message) - used, "%s%.*s%s", label, most,
				 part, strlen(part) > (size_t) most ? "..." : "");
}

static void
begin(Failure *failure, FailureKind kind, int sqlstate)
{
	memset(failure, 0, sizeof(Failure));
	failure->kind = kind;
	failure->sqlstate = sqlstate;
	failure->at = GetCurrentTimestamp();
}

void
failure_from_error(Failure *failure, const ErrorData *error)
{
	begin(failure, classify(error), error->sqlerrcode);
	append_part(failure, "", error->message, PART_SIZE);
	append_part(failure, "\nDETAIL: ", error->detail, PART_SIZE);
	append_part(failure, "\nHINT: ", error->hint, PART_SIZE);
	append_part(failure, "\nCONTEXT: ", error->context, PART_SIZE);
	make_valid(failure->message);
}

void
failure_set(Failure *failure, int sqlstate, const char *hint, const char *format, ...)
{
	va_list arguments;

	begin(failure, FAILURE_ENVIRONMENT, sqlstate);
	va_start(arguments, format);
	vsnprintf(failure->message, FAILURE_MESSAGE_SIZE / 2, format, arguments);
	va_end(arguments);
	append_part(failure, "\nHINT: ", hint, FAILURE_MESSAGE_SIZE);
	make_valid(failure->message);
}

void
failure_name_record(Failure *failure, const char *topic, int32 partition, int64 offset)
{
	failure->has_record = true;
	strlcpy(failure->record.topic, topic, sizeof(failure->record.topic));
	failure->record.partition = partition;
	failure->record.offset = offset;
}

/* Cuts the part with that label off the end of the message. */
static char *
split_part(char *message, const char *label)
{
	char *part = strstr(message, label);

	if (!part)
		return NULL;
	*part = '\0';
	return part + strlen(label);
}

void
failure_raise(const Failure *failure, const char *prefix)
{
	const RecordAddress *record = &failure->record;
	char *message = pstrdup(failure->message);
	char *context = split_part(message, "\nCONTEXT: ");
	char *hint = split_part(message, "\nHINT: ");
	char *detail = split_part(message, "\nDETAIL: ");

	ereport(ERROR, errcode(failure->sqlstate),
			errmsg_internal("%s%s", prefix ? prefix : "", message),
			detail ? errdetail_internal("%s", detail) : 0, hint ? errhint("%s", hint) : 0,
			context ? errcontext("%s", context) : 0,
			failure->has_record
				? errcontext("record in topic \"%s\", partition %d, at offset %lld", record->topic,
							 record->partition, (long long) record->offset)
				: 0);
}

void
failure_log(const Failure *failure, const char *stream, const char *outcome)
{
	const RecordAddress *record = &failure->record;

	ereport(LOG, errcode(failure->sqlstate),
			errmsg("kafkastream stream \"%s\" %s: %s", stream, outcome, failure->message),
			failure->has_record
				? errdetail("The record is in topic \"%s\", partition %d, at offset %lld.",
							record->topic, record->partition, (long long) record->offset)
				: 0);
}
