/*
 * answer.h
 *		What a call has given its records, as bytes that can go to a worker, and as an
 * http_response.
 */
#ifndef KAFKASTREAM_HTTP_ANSWER_H
#define KAFKASTREAM_HTTP_ANSWER_H

#include "common/record.h"
#include "format/options.h"

/* The status of an answer for which the request function returned NULL. */
#define ANSWER_NO_CALL 0

typedef struct Answer
{
	int status;
	int records; /* that the request function was given */
	uint32 headers_size;
	uint32 body_size;
	char bytes[FLEXIBLE_ARRAY_MEMBER]; /* the header lines as they came, and then the body */
} Answer;

static inline size_t
answer_size(const Answer *answer)
{
	return offsetof(Answer, bytes) + answer->headers_size + answer->body_size;
}

/* What answer_to_datum() needs from the catalog.  Good until the catalog changes. */
typedef struct AnswerType AnswerType;

extern AnswerType *answer_type(const FormatOptions *options);

/* The answer as an http_response, which is null if no call was made. */
extern Datum answer_to_datum(const AnswerType *type, const Answer *answer, bool *isnull);

/* The answer that an http_response stands for.  Its json is the body if it has no other. */
extern Answer *answer_from_datum(Datum response);

#endif
