/*
 * failure.c
 *		An error, flattened so that it can cross processes and be stored, and sorted by kind.
 *
 * An error in a worker has to reach the consumer, the status view and perhaps a dead letter.
 * ErrorData is full of pointers, so we copy it into a Failure, which has a fixed size.  The error's
 * fields become one string:
 *
 *		message\nDETAIL: detail\nHINT: hint\nCONTEXT: context
 *
 * The SQLSTATE decides the failure's kind, and so what the stream does next.  A division by zero is
 * the record's fault, and counts an attempt against it.  A missing table or a full disk would fail
 * any record, so the stream retries for ever and sets nothing aside.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "utils/timestamp.h"

#include "common/failure.h"
#include "common/record.h"

/* Each field is truncated to this, so that a long value quoted in it leaves room for the hint. */
#define FIELD_SIZE 600

/* Decides who is to blame for an error: first by its exact code, and then by its class. */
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
		case ERRCODE_KS_MUST_EVOLVE:
		case ERRCODE_KS_ASK_AGAIN:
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
			/*
			 * Unlike the rest of its class, this can come from bad input to tsvector or jsonpath.
			 */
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

/*
 * Replaces each byte that is invalid in the database's encoding with '?'.  Messages quote records
 * and brokers, so they can hold any bytes, and truncation can split a character.
 */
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
append_field(Failure *failure, const char *label, const char *field, int most)
{
	size_t used = strlen(failure->message);

	if (field)
		snprintf(failure->message + used, sizeof(failure->message) - used, "%s%.*s%s", label, most,
				 field, strlen(field) > (size_t) most ? "..." : "");
}

static void
init_failure(Failure *failure, FailureKind kind, int sqlstate)
{
	memset(failure, 0, sizeof(Failure));
	failure->kind = kind;
	failure->sqlstate = sqlstate;
	failure->at = GetCurrentTimestamp();
}

void
failure_from_error(Failure *failure, const ErrorData *error)
{
	init_failure(failure, classify(error), error->sqlerrcode);
	append_field(failure, "", error->message, FIELD_SIZE);
	append_field(failure, "\nDETAIL: ", error->detail, FIELD_SIZE);
	append_field(failure, "\nHINT: ", error->hint, FIELD_SIZE);
	append_field(failure, "\nCONTEXT: ", error->context, FIELD_SIZE);
	make_valid(failure->message);
}

void
failure_set(Failure *failure, int sqlstate, const char *hint, const char *format, ...)
{
	va_list arguments;

	init_failure(failure, FAILURE_ENVIRONMENT, sqlstate);
	va_start(arguments, format);
	vsnprintf(failure->message, FAILURE_MESSAGE_SIZE / 2, format, arguments);
	va_end(arguments);
	append_field(failure, "\nHINT: ", hint, FAILURE_MESSAGE_SIZE);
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

/* Ends the message at that label, and returns what followed it, or NULL if it is not there. */
static char *
split_field(char *message, const char *label)
{
	char *field = strstr(message, label);

	if (!field)
		return NULL;
	*field = '\0';
	return field + strlen(label);
}

void
failure_raise(const Failure *failure, const char *prefix)
{
	const RecordAddress *record = &failure->record;
	char *message = pstrdup(failure->message);
	char *context = split_field(message, "\nCONTEXT: ");
	char *hint = split_field(message, "\nHINT: ");
	char *detail = split_field(message, "\nDETAIL: ");

	ereport(ERROR, errcode(failure->sqlstate),
			errmsg_internal("%s%s", prefix ? prefix : "", message),
			detail ? errdetail_internal("%s", detail) : 0, hint ? errhint("%s", hint) : 0,
			context ? errcontext("%s", context) : 0,
			failure->has_record && record->partition >= 0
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
			failure->has_record && record->partition >= 0
				? errdetail("The record is in topic \"%s\", partition %d, at offset %lld.",
							record->topic, record->partition, (long long) record->offset)
				: 0);
}
