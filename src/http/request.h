/*
 * request.h
 *		An http_request from a user's function, checked and made ready to send.
 */
#ifndef KAFKASTREAM_HTTP_REQUEST_H
#define KAFKASTREAM_HTTP_REQUEST_H

#include "common/record.h"
#include "http/service.h"

typedef struct HttpRequest
{
	const HttpService *service;
	char *method;
	char *url;
	List *headers;	   /* of lines in libcurl's form, the service's included */
	const bytea *body; /* or NULL */
} HttpRequest;

/*
 * `given` is an http_request for these records of the named stream.  Raises ERRCODE_KS_BAD_RECORD
 * for one that could leave the service's url or add a header.
 */
extern HttpRequest *http_request_read(Datum given, const HttpService *service, const char *stream,
									  const Record *const *records, int count);

#endif
